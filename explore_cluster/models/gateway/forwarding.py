"""Sending a program's request to the provider, and its stream back as it comes."""

import json
import re
from collections.abc import Mapping

import httpx2

from explore_cluster.models.completion import events_in
from explore_cluster.models.errors import ModelUnavailable
from explore_cluster.models.exchange import Exchange, ProviderRequest, RequestFailure
from explore_cluster.models.gateway.apis import MESSAGES
from explore_cluster.models.gateway.caller import EVENT_STREAM, Caller
from explore_cluster.models.gateway.requests import ProgramRequest
from explore_cluster.models.table import Hosted

_EVENT_END = re.compile(rb"(?<=\n\n)|(?<=\n\r\n)")
_ANTHROPIC_HEADERS = {"anthropic-version": "2023-06-01", "anthropic-beta": ""}
# A shorter key is a stand-in, like "ollama", and may be an ordinary word of a reply.
_SHORTEST_SECRET = 12


class ForwardedRequest(ProviderRequest):
    def __init__(
        self, table: Hosted, request: ProgramRequest, headers: Mapping[str, str], caller: Caller
    ) -> None:
        body, most = request.for_provider(table)
        super().__init__(table, body, most, hour_cache='"ttl": "1h"' in json.dumps(body))
        self._caller, self._hides_usage, self._partial = caller, request.hides_usage, b""
        self.path, self.read = request.api.path, request.api.read
        if request.api is MESSAGES:
            given = {name: headers.get(name) or usual for name, usual in _ANTHROPIC_HEADERS.items()}
            self.headers = {n: v for n, v in given.items() if re.fullmatch(r"[\w., -]+", v, re.A)}
            self.headers |= {"x-api-key": self._key} if self._key else {}
        self.status, self.body = 0, b""
        """Of the provider's last whole reply."""
        self._stream_was_awaited = False

    @property
    def is_awaited(self) -> bool:
        """Whether the program stayed for the reply. It may leave a stream once that has begun."""
        return self._stream_was_awaited or not self._caller.has_gone

    @property
    def may_repeat(self) -> bool:
        return not (self._caller.is_streaming or self._caller.has_gone)

    def send(self) -> Exchange:
        self._partial, self.status = b"", 0
        if self._caller.has_gone:
            gone = RequestFailure(
                ModelUnavailable, "the program gave up on a call that was held up", was_sent=False
            )
            return Exchange("refused", failure=gone)
        return super().send()

    def deliver(self) -> None:
        """Give the program the rest of the provider's last reply."""
        if self._caller.is_streaming:
            self._caller.stream(self._without_key(self._partial))
            self._caller.end_stream()
        else:
            self._caller.reply(self.status, self._without_key(self.body))

    def _fetch(self) -> tuple[httpx2.Response, bytes]:
        response, self.body = super()._fetch()
        self.status = response.status_code
        return response, self.body

    def _on_piece(self, response: httpx2.Response, piece: bytes) -> None:
        if response.is_success and EVENT_STREAM in response.headers.get("content-type", ""):
            *events, self._partial = _EVENT_END.split(self._partial + piece)
            if shown := b"".join(e for e in events if not (self._hides_usage and is_usage(e))):
                self._stream_was_awaited = self.is_awaited
                self._caller.stream(self._without_key(shown))

    def _without_key(self, content: bytes) -> bytes:
        key = (self._key or "").encode()
        return content.replace(key, b"[key]") if len(key) >= _SHORTEST_SECRET else content


def is_usage(event: bytes) -> bool:
    """Whether it is the event that ends a chat stream. It has no choices, which trips a program
    that did not ask for it."""
    found = events_in(event) if b'"usage"' in event else ()
    return any(
        each.get("usage") and not (each.get("choices") or each.get("error")) for each in found
    )
