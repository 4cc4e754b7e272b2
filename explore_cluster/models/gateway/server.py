"""`Gateway`: it serves one program's calls, and says afterwards whether they had a fair chance."""

import contextlib
import hashlib
import json
import re
import socket
import threading
import time
from collections.abc import Callable, Iterator
from typing import Self

from explore_cluster.models.chat import ModelCall
from explore_cluster.models.errors import ModelError, ModelUnavailable
from explore_cluster.models.gateway import scripted
from explore_cluster.models.gateway.allowance import Allowance, LimitReached
from explore_cluster.models.gateway.apis import APIS, CHAT, Refusal
from explore_cluster.models.gateway.caller import MAX_REQUEST_MIB, Caller, Head
from explore_cluster.models.gateway.forwarding import ForwardedRequest, is_usage
from explore_cluster.models.gateway.requests import ProgramRequest
from explore_cluster.models.prices import cost_of
from explore_cluster.models.reply import Reply
from explore_cluster.models.table import Hosted
from explore_cluster.models.transcript import Call, Transcript
from explore_cluster.runs.caps import CallKind, Tokens
from explore_cluster.runs.spend.reservations import Reserver, SpendExhausted

_MAX_CONNECTIONS = 256
_MAX_OPEN_BYTES = 4 * MAX_REQUEST_MIB * 2**20
_GRACE_SECONDS = 3
# Every call waits a little for its reservation. A longer wait is for room under a cap or a rate.
_ORDINARY_WAIT_SECONDS = 1.0
_SHARE_THAT_EXCUSES = 0.05
_ABOUT_THE_CONTENT = re.compile(rb"moderation|flagged", re.I)


class Gateway:
    """As a context manager, it waits for open calls at the end, and then raises `outage`."""

    def __init__(
        self,
        name: str,
        model: Hosted | Callable[[], Reply],
        reserver: Reserver,
        kind: CallKind,
        allowance: Allowance,
    ) -> None:
        """`model` is a table, or a function that gives a script's next reply."""
        self._name, self._model, self._reserver, self._kind = name, model, reserver, kind
        self._allowance, self._condition = allowance, threading.Condition()
        self._connections: set[socket.socket] = set()
        self._sending: set[ModelCall] = set()
        self._open_calls = self._open_bytes = 0
        self._stop: Refusal | None = None
        self._stopped_at = self._lost_seconds = 0.0
        self._time_limit_passed: float | None = None
        self._failure: Exception | None = None
        self._unanswered: dict[bytes, ModelError] = {}
        """By a request's hash, why the program never got its reply. Asking again mends that."""
        self.transcript = Transcript()
        self.limit: str | None = None
        """Which of its own limits the program reached, if any."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.close()
        if self.outage and (kind is None or issubclass(kind, Exception)):
            raise self.outage

    def accept(self, connection: socket.socket) -> None:
        """Serve a connection from the program, in a thread of its own."""
        with self._condition:
            if len(self._connections) >= _MAX_CONNECTIONS:
                connection.close()
                return
            self._connections.add(connection)
        threading.Thread(target=self._serve, args=[connection], daemon=True).start()

    @property
    def is_holding_up(self) -> bool:
        """Whether all the program's calls wait for room in the run, so its clock should stand."""
        with self._condition:
            began = [call.waiting_since for call in self._sending]
        return bool(began) and all(at and time.monotonic() > at + 0.1 for at in began)

    @property
    def reason_to_end(self) -> str | None:
        """Why the program should be ended: it gets no more replies, and has had time to see so."""
        overdue = self._stop and time.monotonic() > self._stopped_at + _GRACE_SECONDS
        return str(self._stop) if overdue else None

    def note_timeout(self, seconds: float) -> None:
        self._time_limit_passed = seconds

    @property
    def outage(self) -> Exception | None:
        """What befell the program through no fault of its own, so that it must not be judged."""
        if self._failure or self.limit:
            return self._failure
        limit, lost = self._time_limit_passed, self._lost_seconds
        if limit and lost > limit * _SHARE_THAT_EXCUSES:
            return ModelUnavailable(
                f"models.{self._name}: the program's time ran out, after {lost:.1f} s had gone on "
                "attempts that the provider failed"
            )
        return next(iter(self._unanswered.values()), None)

    def metrics(self) -> dict[str, float]:
        used, table = self._allowance, self._model
        figures: dict[str, float] = {"model_calls": used.calls, "model_tokens": used.tokens}
        priced = not isinstance(table, Hosted) or cost_of(table, Tokens(input=1)) is not None
        return figures | ({"cost_usd": round(used.cost_usd, 12)} if priced or used.cost_usd else {})

    def await_calls(self) -> None:
        with self._condition:
            self._condition.wait_for(lambda: not self._open_calls)

    def close(self) -> None:
        """Take no more calls. Open ones are read to their end, so as to be charged as they cost."""
        self._refuse_all(Refusal("the gateway has closed", 503))
        with self._condition:
            for connection in self._connections:
                connection.shutdown(socket.SHUT_RDWR)
        self.await_calls()

    def _serve(self, connection: socket.socket) -> None:
        caller = Caller(connection)
        try:
            while True:
                try:
                    self._route(caller, caller.read_head())
                except Refusal as refusal:
                    caller.refuse(refusal)
                if not caller.finish():
                    break
        except EOFError:
            pass
        finally:
            with self._condition:
                self._connections.discard(connection)
                connection.close()

    def _route(self, caller: Caller, head: Head) -> None:
        with self._room_for(head.most_bytes):
            content = caller.read_body()
            if (head.method, caller.path) == ("GET", "models"):
                name = self._model.model if isinstance(self._model, Hosted) else scripted.MODEL
                listed = {"object": "list", "data": [{"id": name, "object": "model"}]}
                caller.reply(200, json.dumps(listed).encode())
            elif head.method == "POST" and caller.path in APIS:
                self._answer(caller, head, content)
            else:
                raise Refusal(f"the gateway serves only POST to {', '.join(APIS)}", 404)

    @contextlib.contextmanager
    def _room_for(self, size: int) -> Iterator[None]:
        """Bound the memory that a program can make its owner use."""
        with self._condition:
            self._condition.wait_for(lambda: self._open_bytes + size <= _MAX_OPEN_BYTES)
            self._open_bytes += size
        try:
            yield
        finally:
            with self._condition:
                self._open_bytes -= size
                self._condition.notify_all()

    def _answer(self, caller: Caller, head: Head, content: bytes) -> None:
        with self._condition:
            if self._stop:
                raise Refusal(str(self._stop), self._stop.status)
            self._open_calls += 1
        call, model = None, self._model
        try:
            settled = frozenset(model.extra_body if isinstance(model, Hosted) else ())
            request = ProgramRequest(APIS[caller.path], content, settled)
            call = self.transcript.begin(caller.path, request.fields)
            if isinstance(model, Hosted):
                forwarded = ForwardedRequest(model, request, head.headers, caller)
                self._forward(forwarded, call, hashlib.sha256(content).digest())
            else:
                with self._allowance.spending(call, 0, 0):
                    call.note(reply := model())
                _send_scripted(request, reply, caller)
        except Exception as error:
            (call or self.transcript.begin(caller.path, {})).error = str(error)
            raise self._refusal_for(error) from None
        finally:
            with self._condition:
                self._open_calls -= 1
                self._condition.notify_all()

    def _forward(self, request: ForwardedRequest, call: Call, key: bytes) -> None:
        sending = ModelCall(self._name, request, self._reserver, self._kind)
        with self._allowance.spending(call, float(sending.worst_cost or 0), request.most.total):
            with self._condition:
                self._sending.add(sending)
            try:
                call.note(sending.make())
            except ModelUnavailable as error:
                if request.may_repeat:  # Every retry has failed.
                    raise
                if sending.lost_seconds or sending.waited_seconds > _ORDINARY_WAIT_SECONDS:
                    self._unanswered[key] = error
                raise Refusal(str(error), 502) from None
            except ModelError as error:
                if self._reserver.lasting_refusal or not _is_about_the_request(request):
                    raise
                call.error = str(error)
            finally:
                with self._condition:
                    self._sending.remove(sending)
                    self._lost_seconds += sending.lost_seconds
        delay = sending.lost_seconds + sending.waited_seconds
        if request.is_awaited:
            self._unanswered.pop(key, None)
        elif delay > _ORDINARY_WAIT_SECONDS:
            self._unanswered[key] = ModelUnavailable(
                f"models.{self._name}: the program gave up on a call that was held up {delay:.1f} s"
            )
        request.deliver()

    def _refusal_for(self, error: Exception) -> Refusal:
        """What the program is told. Any error but a refusal ends its calls."""
        if isinstance(error, Refusal):
            return error
        if isinstance(error, LimitReached):
            self.limit = self.limit or str(error)
        else:
            self._failure = self._failure or error
        if isinstance(error, LimitReached | SpendExhausted):
            return self._refuse_all(Refusal(str(error), 402))
        return self._refuse_all(Refusal("the model is out of service; this is not judged", 503))

    def _refuse_all(self, refusal: Refusal) -> Refusal:
        with self._condition:
            if self._stop is None:
                self._stopped_at, self._stop = (
                    time.monotonic(),
                    Refusal(str(refusal), refusal.status),
                )
        return refusal


def _is_about_the_request(request: ForwardedRequest) -> bool:
    """Whether the provider refused what the program sent, and not the table or the account."""
    if request.status == 404:  # A table promises only Chat Completions.
        return request.path != CHAT.path and b"model" not in request.body.lower()
    if request.status == 403:
        return bool(_ABOUT_THE_CONTENT.search(request.body))
    return request.status // 100 in (2, 4) and request.status != 407


def _send_scripted(request: ProgramRequest, reply: Reply, caller: Caller) -> None:
    reply = reply.model_copy(update={"response_id": scripted.MODEL})
    if request.is_streamed:
        events = scripted.streamed_reply(request.api, reply)
        caller.stream(b"".join(e for e in events if not (request.hides_usage and is_usage(e))))
        caller.end_stream()
    else:
        caller.reply(200, scripted.whole_reply(request.api, reply))
