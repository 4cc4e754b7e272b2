"""Reading the body of a Chat Completions response, streamed or not."""

import json
from collections.abc import Iterator
from decimal import Decimal
from typing import Annotated, Any, Self

from pydantic import (
    AliasChoices,
    AliasPath,
    BaseModel,
    Field,
    JsonValue,
    NonNegativeInt,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
)

from explore_cluster.models.reply import ToolCall, tool_call
from explore_cluster.runs.caps import Tokens


# An unreadable field counts as absent. Rejecting the reply would only mean paying for it again.
def _or_none(value: object, validate: ValidatorFunctionWrapHandler) -> object:
    try:
        return validate(value)
    except ValidationError:
        return None


_Count = Annotated[NonNegativeInt | None, WrapValidator(_or_none)]
_Money = Annotated[Annotated[Decimal, Field(ge=0)] | None, WrapValidator(_or_none)]
_Text = Annotated[str | None, WrapValidator(_or_none)]

_TICKS_A_DOLLAR = 10**10
_FINISH_REASONS = {
    **dict.fromkeys(("max_tokens", "model_length", "model_context_window_exceeded"), "length"),
    **dict.fromkeys(("abort", "insufficient_system_resource"), "error"),
}
"""Other servers' words for the finish reasons `length` and `error`."""


def _found_at(*paths: str) -> Any:
    """A field that providers keep in different places."""
    choices = (AliasPath(*path.split(".")) for path in paths)
    return Field(default=None, validation_alias=AliasChoices(*choices))


class Usage(BaseModel):
    prompt_tokens: _Count = None
    completion_tokens: _Count = None
    total_tokens: _Count = None
    reasoning_tokens: _Count = _found_at("completion_tokens_details.reasoning_tokens")
    cache_read: _Count = _found_at("prompt_tokens_details.cached_tokens", "cache_read_input_tokens")
    cache_write: _Count = _found_at(
        "prompt_tokens_details.cache_write_tokens",
        "cache_creation_input_tokens",
        "prompt_tokens_details.cache_creation_tokens",
    )
    cost: _Money = _found_at("cost.total_cost", "cost")
    cost_in_usd_ticks: _Money = None
    is_byok: bool | None = None
    upstream_cost: _Money = _found_at("cost_details.upstream_inference_cost")

    def tokens(self) -> Tokens | None:
        """The tokens used, or None if the server did not count them. A prompt of 0 means that
        too."""
        prompt, output = self.prompt_tokens, self.completion_tokens
        if not prompt or output is None:
            return None
        # xAI and Gemini count reasoning apart from the completion, but have it in the total.
        if self.reasoning_tokens and self.reasoning_tokens > output and not self.total_tokens:
            output += self.reasoning_tokens
        read = min(self.cache_read or 0, prompt)
        return Tokens(
            input=prompt,
            output=max(output, (self.total_tokens or 0) - prompt),
            cache_read=read,
            cache_write=min(self.cache_write or 0, prompt - read),
        )

    def billed(self) -> Decimal | None:
        """The cost that the provider reported, if any.

        With the user's own key behind OpenRouter, `cost` is only OpenRouter's fee.
        """
        if self.is_byok:
            return None if self.upstream_cost is None else self.upstream_cost + (self.cost or 0)
        if self.cost is None and self.cost_in_usd_ticks:  # xAI's
            return self.cost_in_usd_ticks / _TICKS_A_DOLLAR
        return self.cost


class _Content(BaseModel):
    content: Any = None
    refusal: _Text = None
    tool_calls: Annotated[list[dict[str, Any]] | None, WrapValidator(_or_none)] = None

    def text(self) -> str:
        """Content is text, or parts, of which those of other types hold reasoning or images."""
        parts = self.content if isinstance(self.content, list) else [self.content]
        return "".join(map(_text_of, parts)) or self.refusal or ""


def _text_of(part: object) -> str:
    if isinstance(part, dict) and not part.get("thought"):
        kind = part.get("type", "text")
        is_answer = kind in ("text", "output_text", "refusal")
        part = part.get("text", part.get("refusal")) if is_answer else None
    return part if isinstance(part, str) else ""


class _Choice(BaseModel):
    message: _Content | None = None
    delta: _Content | None = None
    finish_reason: str | None = None
    error: JsonValue = None


class _Piece(BaseModel):
    """A whole response, or one event of a stream."""

    id: _Text = None
    service_tier: _Text = None
    system_fingerprint: _Text = None
    choices: list[_Choice] | None = None
    usage: Usage | None = None
    error: JsonValue = None


class Completion(BaseModel):
    text: str = ""
    tool_calls: list[ToolCall] = []
    finish_reason: str | None = None
    """A stream that was cut has none, even if it ended cleanly."""
    response_id: str | None = None
    service_tier: str | None = None
    system_fingerprint: str | None = None
    usage: Usage = Usage()
    error: JsonValue = None

    @classmethod
    def read(cls, body: bytes) -> Self:
        """As much of the body as can be read. A server may stream or not, whatever it was asked."""
        whole, texts, calls = cls(), [], []
        for event in events_in(body):
            try:
                piece = _Piece.model_validate(event)
            except (ValueError, RecursionError):
                break
            choice = piece.choices[0] if piece.choices else _Choice()
            said = choice.message or choice.delta or _Content()
            texts.append(said.text())
            calls += said.tool_calls or []
            if reason := choice.finish_reason:
                whole.finish_reason = _FINISH_REASONS.get(reason.lower(), reason)
            whole.service_tier = piece.service_tier or whole.service_tier
            whole.system_fingerprint = piece.system_fingerprint or whole.system_fingerprint
            whole.response_id = piece.id or whole.response_id
            whole.usage = piece.usage or whole.usage
            whole.error = piece.error or choice.error or whole.error
        # Two events may each hold half of a surrogate pair.
        whole.text = "".join(texts).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        whole.tool_calls = _joined(calls)
        return whole


def events_in(body: bytes) -> Iterator[dict[str, Any]]:
    """A JSON body, or a stream's events up to the first that cannot be read, such as `[DONE]`."""
    if body.lstrip().startswith(b"{"):
        pieces = [body]
    else:
        pieces = [line[5:] for line in body.splitlines() if line.startswith(b"data:")]
    for content in filter(bytes.strip, pieces):
        try:
            event = json.loads(content.decode(errors="replace"))
        except (ValueError, RecursionError):
            return
        if not isinstance(event, dict):
            return
        yield event


def _joined(pieces: list[dict[str, Any]]) -> list[ToolCall]:
    """Whole tool calls. A stream gives each in pieces, which share an index or have no new id."""
    calls: list[ToolCall] = []
    latest: dict[str, ToolCall] = {}
    for piece in pieces:
        index, function = str(piece.get("index")), piece.get("function") or piece.get("custom")
        function = function if isinstance(function, dict) else {}
        if index not in latest or piece.get("id") not in (None, "", latest[index]["id"]):
            latest[index] = tool_call(piece.get("id") or f"call_{len(calls)}", "", "")
            calls.append(latest[index])
        call, arguments = latest[index], function.get("arguments", function.get("input")) or ""
        call["function"]["name"] = str(function.get("name") or call["function"]["name"])
        call["function"]["arguments"] += (
            arguments if isinstance(arguments, str) else json.dumps(arguments)
        )
        if "extra_content" in piece:  # Gemini wants its thought signature back.
            call["extra_content"] = piece["extra_content"]
    return calls
