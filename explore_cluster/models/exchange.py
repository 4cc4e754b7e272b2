"""One request to a provider, and what came of it."""

import contextlib
import email.utils
import json
import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal
from urllib.parse import urlsplit

import httpx2

from explore_cluster.models.completion import Completion
from explore_cluster.models.connection import client_for, headers_for, proxy_variable
from explore_cluster.models.errors import ContextOverflow, ModelError, ModelUnavailable
from explore_cluster.models.prompt import Prompt
from explore_cluster.models.table import Hosted
from explore_cluster.runs.caps import Tokens

_MAX_REPLY_MIB = 256
_CONNECT_SECONDS = 10
# A gateway gave up waiting, so the model behind it may have finished and been paid.
_GAVE_UP = (408, 504, 524)
_OVERFLOW = re.compile(
    r"context[ _](length|size|window|limit)|(prompt|input) (is )?too long"
    r"|maximum (model|prompt) length|input token count.{0,40} exceeds|exceeded model token limit"
    r"|reduce the length of the messages",
    re.I,
)
_BAD_KEY = re.compile(r"API key not valid|pass a valid API key", re.I)  # Gemini's, with a 400
_OLLAMA_PORT, _OLLAMA_FINGERPRINT = 11434, "fp_ollama"
_SMALLEST_CONTEXT = 512
_NO_CREDIT = re.compile(r"your credit balance is too low", re.I)  # Anthropic says so with a 400.


@dataclass(frozen=True)
class RequestFailure:
    """Why a request failed, and which error the caller gets if no retry succeeds."""

    kind: type[ModelError]
    what: str
    retry_after: float | None = None
    lasting: bool = False
    """The key or the account was refused, so every call will be until its owner acts."""
    was_sent: bool = True

    @property
    def is_providers(self) -> bool:
        """Whether the provider failed, and not the request or its sender."""
        return self.was_sent and self.kind is ModelUnavailable


@dataclass(frozen=True)
class Exchange:
    """What came of one request. `ending` is how its reservation is to be settled."""

    ending: Literal["answered", "refused", "lost"]
    completion: Completion = field(default_factory=Completion)
    failure: RequestFailure | None = None


class ProviderRequest:
    """A request to a model's provider, with the most tokens that it can come to."""

    def __init__(
        self, table: Hosted, body: dict[str, Any], most: Tokens, *, hour_cache: bool
    ) -> None:
        self.table, self.most, self.hour_cache = table, most, hour_cache
        self._body, self._key = body, table.endpoint.key()
        self.path, self.headers = "chat/completions", dict[str, str]()
        self.read: Callable[[bytes], Completion] = Completion.read

    @property
    def may_repeat(self) -> bool:
        return True

    def send(self) -> Exchange:
        try:
            response, body = self._fetch()
        except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError) as error:
            what = f"cannot connect to {self.table.base_url} ({self._quote(error)})"
            return Exchange(
                "refused", failure=RequestFailure(ModelUnavailable, what + self._route())
            )
        except (httpx2.TimeoutException, TimeoutError):
            what = f"no reply within timeout_seconds = {self.table.timeout_seconds:g}"
            return Exchange("lost", failure=RequestFailure(ModelUnavailable, what + self._route()))
        except httpx2.HTTPError as error:
            what = f"the connection broke ({self._quote(error)})"
            return Exchange("lost", failure=RequestFailure(ModelUnavailable, what + self._route()))
        if response.is_success:
            return self._understand(self.read(body))
        status = response.status_code
        failure = self._failure(status, _error_in(body), _retry_after(response.headers))
        return Exchange("lost" if status in _GAVE_UP else "refused", failure=failure)

    def _fetch(self) -> tuple[httpx2.Response, bytes]:
        """Send the request under one overall deadline.

        The library's timeout is for each read, so keep-alive bytes would stop it from ever firing.
        """
        seconds, body = self.table.timeout_seconds, bytearray()
        give_up = time.monotonic() + seconds
        with client_for(self.table.base_url).stream(
            "POST",
            f"{self.table.base_url}/{self.path}",
            json=self._body,
            headers={"accept": "application/json"}
            | headers_for(self.table.endpoint)
            | self.headers,
            timeout=httpx2.Timeout(seconds, connect=min(seconds, _CONNECT_SECONDS)),
        ) as response:
            for piece in response.iter_bytes():
                if time.monotonic() > give_up:
                    raise TimeoutError
                body += piece
                if len(body) > _MAX_REPLY_MIB * 2**20:
                    raise httpx2.ReadError(f"the reply passed {_MAX_REPLY_MIB} MiB")
                self._on_piece(response, piece)
        return response, bytes(body)

    def _on_piece(self, response: httpx2.Response, piece: bytes) -> None:
        """Called with each piece of a reply, as it comes."""

    def _fewest_tokens(self) -> int:
        return 0

    def _route(self) -> str:
        proxy = proxy_variable(self.table.base_url)
        return f" (through the proxy in {proxy}; no_proxy exempts a host)" if proxy else ""

    def _understand(self, completion: Completion) -> Exchange:
        if completion.error or completion.finish_reason == "error":
            code = completion.error.get("code") if isinstance(completion.error, dict) else None
            code = 400 if code in ("context_length_exceeded", "invalid_prompt") else code
            failure = self._failure(code if isinstance(code, int) else 500, completion.error)
        elif completion.finish_reason is None:
            failure = RequestFailure(ModelUnavailable, "the reply ended before its finish_reason")
        elif self._prompt_was_cut(completion):
            what = f"Ollama cut the prompt to {completion.usage.prompt_tokens} tokens"
            remedy = "raise OLLAMA_CONTEXT_LENGTH on its server"
            failure = RequestFailure(
                ContextOverflow, f"the context is too small, and {what}; {remedy}"
            )
        else:
            return Exchange("answered", completion)
        # Usage in the middle of a stream is only the count so far.
        if completion.finish_reason and completion.usage.tokens():
            return Exchange("answered", completion, failure)
        return Exchange("lost", failure=failure)

    def _prompt_was_cut(self, completion: Completion) -> bool:
        """Ollama drops what does not fit and answers 200. Only its count of tokens shows that."""
        is_ollama = (
            completion.system_fingerprint == _OLLAMA_FINGERPRINT
            or urlsplit(self.table.base_url).port == _OLLAMA_PORT
        )
        counted = completion.usage.prompt_tokens or 0
        return is_ollama and _SMALLEST_CONTEXT <= counted < self._fewest_tokens()

    def _failure(
        self, status: int, body: object, retry_after: float | None = None
    ) -> RequestFailure:
        said = self._quote(body.get("message", body) if isinstance(body, dict) else body)
        said = f"the provider said {status}: {said}".removesuffix(": ") + self._route()
        if status == 401 or (status == 400 and _BAD_KEY.search(said)):
            variable = self.table.api_key_env
            remedy = f"check the key in {variable}" if variable else "set api_key_env"
            return RequestFailure(ModelError, f"{remedy}; {said}", lasting=True)
        if _is_out_of_credit(status, body, retry_after):
            return RequestFailure(
                ModelError, f"add credit or raise the key's limit; {said}", lasting=True
            )
        if status in (402, 408, 429) or status >= 500:
            return RequestFailure(ModelUnavailable, said, retry_after)
        if status == 413 or _OVERFLOW.search(str(body)):
            remedy = "shorten the prompt or lower max_output_tokens"
            return RequestFailure(ContextOverflow, f"the context is too small; {remedy}; {said}")
        if status == 404 or status < 400:
            said = f"check base_url and model; {said}"
        return RequestFailure(ModelError, said)

    def _quote(self, said: object) -> str:
        """A provider's text, shortened and with the API key hidden, as refusals may repeat the
        key."""
        text = str(said or "")
        return " ".join((text.replace(self._key, "[key]") if self._key else text).split())[:400]


class ChatRequest(ProviderRequest):
    def __init__(self, table: Hosted, prompt: Prompt) -> None:
        fields = request_fields(table)
        body = fields.pop("extra_body") | fields | prompt.fields
        most = Tokens(input=prompt.most_tokens(table), output=table.most_output_tokens)
        super().__init__(table, body, most, hour_cache=prompt.asks_for_hour_cache)
        self._prompt = prompt

    def _fewest_tokens(self) -> int:
        return self._prompt.fewest_tokens()


def _is_out_of_credit(status: int, body: object, retry_after: float | None) -> bool:
    if status == 402:  # With Retry-After, OpenRouter is only waiting for open calls to settle.
        return retry_after is None
    error = body if isinstance(body, dict) else {}
    if "insufficient_quota" in (error.get("type"), error.get("code")):  # OpenAI's, with a 429
        return True
    return status == 400 and bool(_NO_CREDIT.match(str(error.get("message"))))


def _error_in(body: bytes) -> object:
    text = body.decode(errors="replace")
    try:
        document = json.loads(text)
    except (ValueError, RecursionError):
        return text
    if isinstance(document, list) and document:  # Gemini puts its error in a list.
        document = document[0]
    return document.get("error", document) if isinstance(document, dict) else document


def request_fields(table: Hosted) -> dict[str, Any]:
    host = urlsplit(table.base_url).hostname or ""
    newer = host.endswith(("api.openai.com", ".azure.com"))
    limit = table.output_limit_field or ("max_completion_tokens" if newer else "max_tokens")
    body: dict[str, Any] = {limit: table.max_output_tokens}
    if table.temperature is not None:
        body["temperature"] = table.temperature
    if table.reasoning_effort and host.endswith("openrouter.ai"):
        body["reasoning"] = {"effort": table.reasoning_effort}
    elif table.reasoning_effort:
        body["reasoning_effort"] = table.reasoning_effort
    streaming = {"stream": True, "stream_options": {"include_usage": True}} if table.stream else {}
    return {"model": table.model, "extra_body": body | table.extra_body, **streaming}


def _retry_after(headers: Mapping[str, str]) -> float | None:
    """The header holds seconds or a date."""
    given = headers.get("retry-after", "")
    with contextlib.suppress(ValueError):
        return max(0, float(given))
    with contextlib.suppress(ValueError):
        return max(0, email.utils.parsedate_to_datetime(given).timestamp() - time.time())
    return None
