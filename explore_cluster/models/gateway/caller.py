"""HTTP/1.1 on one connection from a sandboxed program."""

import contextlib
import select
import socket
from http import HTTPStatus
from typing import NamedTuple

import h11

from explore_cluster.models.gateway.apis import Refusal, error_body

MAX_REQUEST_MIB = 32
EVENT_STREAM = "text/event-stream"
_REASONS = {status.value: status.phrase for status in HTTPStatus}


class Head(NamedTuple):
    method: str
    headers: dict[str, str]
    most_bytes: int
    """Of the body."""


class Caller:
    """Nothing raises when the program has hung up: see `has_gone`."""

    def __init__(self, connection: socket.socket) -> None:
        self._socket, self._http = connection, h11.Connection(h11.SERVER)
        self._unsent, self._broken = bytearray(), False
        self.path = ""
        """Of the current request, without `/v1/` or a query."""

    @property
    def has_gone(self) -> bool:
        events = select.poll()
        events.register(self._socket, 0)  # A hang-up is always reported.
        return self._broken or bool(events.poll(0))

    @property
    def is_streaming(self) -> bool:
        """Whether a reply has begun, and so can no longer be replaced by another."""
        return self._http.our_state is h11.SEND_BODY

    def read_head(self) -> Head:
        """Raises `EOFError` if no request comes, and `Refusal` for a bad one."""
        request = self._next_event()
        assert isinstance(request, h11.Request)
        self.path = request.target.decode().partition("?")[0].removeprefix("/v1").strip("/")
        headers = {name.decode(): value.decode("latin-1") for name, value in request.headers}
        size = int(headers.get("content-length", 0))
        if size > MAX_REQUEST_MIB * 2**20:
            raise _too_large()
        if headers.get("content-encoding", "identity") != "identity":
            raise Refusal("the gateway takes no compressed request", 415)
        size = MAX_REQUEST_MIB * 2**20 if "transfer-encoding" in headers else size
        return Head(request.method.decode(), headers, size)

    def read_body(self) -> bytes:
        if self._http.they_are_waiting_for_100_continue:
            self._send(h11.InformationalResponse(status_code=100, headers=[]))
        body = bytearray()
        while isinstance(event := self._next_event(), h11.Data):
            body += event.data
            if len(body) > MAX_REQUEST_MIB * 2**20:
                raise _too_large()
        return bytes(body)

    def reply(self, status: int, body: bytes) -> None:
        # The gateway has made the retries that were worth making. Both makers' SDKs obey this.
        headers = {"content-type": "application/json", "x-should-retry": "false"}
        self._begin(status, headers | {"content-length": str(len(body))})
        self._send(h11.Data(body), h11.EndOfMessage())

    def refuse(self, refusal: Refusal) -> None:
        if not self.is_streaming:  # Else the cut is how the program learns of it.
            self.reply(refusal.status, error_body(self.path, refusal.status, str(refusal)))

    def stream(self, events: bytes) -> None:
        if not self.is_streaming:
            self._begin(200, {"content-type": EVENT_STREAM, "cache-control": "no-cache"})
        self._send(h11.Data(events))

    def end_stream(self) -> None:
        self._send(h11.EndOfMessage())

    def finish(self) -> bool:
        """Wait until the program has taken the reply. Returns whether it may send another."""
        with contextlib.suppress(OSError):
            self._socket.sendall(self._unsent)
            self._unsent.clear()
            if self._http.their_state is h11.SEND_BODY:
                # Most clients read no refusal until they have sent all of the request.
                self._socket.shutdown(socket.SHUT_WR)
                while self._socket.recv(2**20):
                    pass
            elif (self._http.our_state, self._http.their_state) == (h11.DONE, h11.DONE):
                self._http.start_next_cycle()
                return True
        return False

    def _begin(self, status: int, headers: dict[str, str]) -> None:
        reason = _REASONS.get(status, "")
        self._send(h11.Response(status_code=status, reason=reason, headers=[*headers.items()]))

    def _send(self, *events: h11.Event) -> None:
        """Never blocks, or a program that read slowly would make the provider's reply late."""
        try:
            self._unsent += b"".join(self._http.send(event) or b"" for event in events)
            del self._unsent[: self._socket.send(self._unsent, socket.MSG_DONTWAIT)]
        except BlockingIOError:
            pass
        except (OSError, h11.LocalProtocolError):
            self._broken = True
            self._unsent.clear()

    def _next_event(self) -> object:
        try:
            while (event := self._http.next_event()) is h11.NEED_DATA:
                if not (received := self._socket.recv(2**18)):
                    raise EOFError
                self._http.receive_data(received)
        except OSError:
            raise EOFError from None
        except h11.RemoteProtocolError as error:
            raise Refusal(f"that is not HTTP/1.1: {error!s:.200}") from None
        return event


def _too_large() -> Refusal:
    return Refusal(f"the request is over the gateway's limit of {MAX_REQUEST_MIB} MiB", 413)
