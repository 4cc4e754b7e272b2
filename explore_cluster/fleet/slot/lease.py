"""A grant while a slot holds it: its lease, and what its runner requests under it."""

import contextlib
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from explore_cluster.base.files import write_atomically
from explore_cluster.fleet.protocol.handlers import SHA256
from explore_cluster.fleet.protocol.lease_board import LeaseBoard, Proof
from explore_cluster.fleet.protocol.requests import ASK, FETCH, SERVER, RunnerRequest
from explore_cluster.fleet.protocol.sidecar import PostedLease
from explore_cluster.fleet.protocol.units import AttemptOutcome, Work
from explore_cluster.fleet.protocol.workspace import Workspace
from explore_cluster.fleet.slot.runner import Runner, RunnerMessage
from explore_cluster.fleet.slot.server_claims import ServerClaims
from explore_cluster.fleet.store import blobs
from explore_cluster.fleet.store.connection import RETRY_SECONDS, ScriptReply, Store, StoreError

# Shares of a lease: how often the slot proves to its node that it lives; when it renews the lease
# itself, as a matter of course or because the heartbeat has not; and when its work is suspended.
_PROVE_EVERY = 0.1
_RENEW_AFTER = 0.2
_STOP_RELYING_AFTER = 0.5
_SUSPEND_AFTER = 0.8
_FIRST_WAIT_FOR_ROOM_SECONDS = 0.004
_LISTEN_SECONDS = 0.02
_MEMORY_POLL_SECONDS = 0.04
_SIDECAR_CHANNEL_SECONDS = 0.05


class SlotReply(ScriptReply):
    work: Work | None = None
    renewed: bool = False
    posted: bool = False
    committed: bool = False
    lacks_files: bool = False
    uploaded: int = 0
    room: bool = False
    asked: float = 0
    """The monotonic time just before the call that got this reply."""


class GrantEnded(Exception):
    """The lease ran out, the run was cancelled, or a question has nobody to answer it."""


def call_as_slot(store: Store, operation: str, /, *body: bytes, **given: object) -> SlotReply:
    """Call the script, waiting out any outage.

    If the reply has work for this slot, the caller must send its grants for other slots.
    """

    def attempt() -> SlotReply:
        asked = time.monotonic()
        reply = store.evaluate(operation, SlotReply, *body, **given)
        reply.asked = asked
        if not reply.work:
            store.send_grants(reply)
        return reply

    return store.call_with_retry(attempt)


@dataclass(frozen=True)
class SlotLinks:
    """How a slot reaches Redis and its node."""

    store: Store
    workspace: Workspace
    index: int
    servers: ServerClaims
    board: LeaseBoard | None


class GrantLease:
    """It renews the lease whenever the slot waits, and raises `GrantEnded` if that is refused."""

    def __init__(self, links: SlotLinks, reply: SlotReply, claimant: str) -> None:
        """`reply` is the one that handed the grant over."""
        assert reply.work is not None
        self.work, self.payloads = reply.work, reply.blobs
        self.names = {"unit": self.work.unit, "token": self.work.token, "claimant": claimant}
        self._store, self._workspace, self._servers = links.store, links.workspace, links.servers
        self._board, self._slot = links.board, links.index
        self._renewed = reply.asked
        self._next_upkeep = self._renewed + self._store.lease * _PROVE_EVERY
        self._unsent = reply if reply.grants or reply.more else None
        self._counted, self._counted_until = 0.0, time.monotonic()
        self._questions: dict[int, RunnerRequest] = {}
        self._sidecar_channel = self._workspace.sidecar_channel
        self._device_waits, self._posted = False, 0.0

    def await_outcome(
        self, runner: Runner, timeout: float, message: RunnerMessage = None
    ) -> tuple[AttemptOutcome, bytes]:
        """Wait for the runner's outcome. Time suspended or waiting for an answer is not counted.

        `message` is what the runner has said already.
        """
        began, memory_mib = self._counted_time(), self.work.needs.memory_mib
        while not isinstance(message, tuple):
            if message:
                self._serve(message, runner)
            elif self._runner_waits:
                self._listen(runner)
            left = timeout - (self._counted_time() - began)
            patience = min(left, _MEMORY_POLL_SECONDS) if memory_mib else left
            message = self.await_message(runner, 0 if self._runner_waits else patience)
            if isinstance(message, tuple):
                break
            if left <= 0:
                message = runner.kill_at_timeout(timeout), b""
            elif memory_mib and (killed := runner.kill_if_over(memory_mib)):
                message = killed, b""
        # The runner's own count would include the time for which a device was waiting.
        if self._sidecar_channel or not message[0].seconds:
            message[0].seconds = self._counted_time() - began
        return message

    def await_message(self, runner: Runner, patience: float) -> RunnerMessage:
        """Keep the lease, and wait up to `patience` seconds for what the runner says next."""
        while True:
            self._keep()
            runner.run_until(self._suspension)
            patience = min(patience, self._visit_sidecar_channel())
            if time.monotonic() < self._suspension:  # Else it is sent nothing until Redis answers.
                if self._unsent:  # Sending takes a millisecond, so start our own runner first.
                    message = runner.wait(0)
                    self.send_grants()
                    if message:
                        return message
                to_renewal = max(RETRY_SECONDS, self._next_upkeep - time.monotonic())
                return runner.wait(max(0, min(patience, to_renewal)))
            time.sleep(RETRY_SECONDS)

    def idle(self, seconds: float) -> None:
        """Keep the lease for a moment in which no runner works under it."""
        self.send_grants()
        time.sleep(seconds)
        self._keep()

    def send_grants(self) -> None:
        """Send the grants that were made along with this one, if they are still unsent."""
        if unsent := self._unsent:
            self._unsent = None
            with contextlib.suppress(StoreError):  # Heartbeats send them again.
                self._store.send_grants(unsent)

    def upload(self, outbox: Path, files: dict[str, int]) -> int:
        """Send the files that the outcome names, as fast as the coordinator takes them.

        Returns the number of their pieces.
        """
        pieces = [(name, at) for name, size in files.items() for at in blobs.offsets(size)]
        reply, pause = self._offer(), _FIRST_WAIT_FOR_ROOM_SECONDS
        while reply.uploaded < len(pieces):
            if reply.room:
                name, offset = pieces[reply.uploaded]
                try:
                    content = blobs.read_piece(outbox / name, offset)
                except FileNotFoundError:  # The node has let go of the run.
                    raise GrantEnded from None
                reply = self._offer(content, piece=reply.uploaded, name=name, offset=offset)
                pause = _FIRST_WAIT_FOR_ROOM_SECONDS
            else:
                time.sleep(pause)
                reply, pause = self._offer(), min(2 * pause, RETRY_SECONDS)
        return len(pieces)

    def _offer(self, *content: bytes, **about: object) -> SlotReply:
        """With no piece, it only renews the lease and asks how the upload stands."""
        reply = call_as_slot(self._store, "upload", *content, **self.names, **about)
        if not reply.renewed:
            raise GrantEnded
        return reply

    def _visit_sidecar_channel(self) -> float:
        """Post the lease, and learn whether the device waits. Returns when to look again."""
        if self._sidecar_channel is None:
            return math.inf
        self._counted_time()
        self._device_waits = self._sidecar_channel.wait() is not None
        if self._posted != self._suspension:
            self._posted, work = self._suspension, self.work
            lease = PostedLease(fence=int(work.token), keys=work.keys, until=self._posted)
            self._sidecar_channel.post_lease(lease)
        return _SIDECAR_CHANNEL_SECONDS

    def _counted_time(self) -> float:
        """The seconds that count against a timeout. Call it before changing what does."""
        now = time.monotonic()
        if not (self._runner_waits or self._device_waits):
            self._counted += max(0, min(now, self._suspension) - self._counted_until)
        self._counted_until = now
        return self._counted

    @property
    def _runner_waits(self) -> bool:
        """For the coordinator's answer, or for a server to start."""
        return bool(self._questions or self._servers.unanswered)

    @property
    def _suspension(self) -> float:
        return self._renewed + self._store.lease * _SUSPEND_AFTER

    def _keep(self) -> None:
        """Have the lease renewed, if that is due."""
        now, lease = time.monotonic(), self._store.lease
        if now < self._next_upkeep:
            return
        # Questions are repeated with each renewal, and a device is told of each at once.
        if self._board is None or self._questions or self._sidecar_channel:
            own_turn = self._renewed + lease * _RENEW_AFTER
        else:
            proof, answer = (
                Proof(self.work.unit, self.work.token, self.names["claimant"], now),
                self._board.answer_for(self._slot),
            )
            self._board.prove(self._slot, proof)
            answer = (
                answer if answer and answer[:3] == proof[:3] and answer.at > self._renewed else None
            )
            if answer and answer.renewed:
                self._counted_time()
                self._renewed = answer.at
            refused = answer and not answer.renewed
            own_turn = now if refused else self._renewed + lease * _STOP_RELYING_AFTER
        before = self._renewed
        if now >= own_turn:
            self._renew()
        failed = now >= own_turn and self._renewed == before
        self._next_upkeep = now if failed else now + lease * _PROVE_EVERY

    def _renew(self) -> None:
        asked = time.monotonic()
        try:
            reply = self._store.call("renew", SlotReply, **self.names)
        except StoreError:
            return
        if not reply.renewed:
            raise GrantEnded
        self._counted_time()
        self._renewed = asked
        for question in self._questions.values():  # Redis or the coordinator may have restarted.
            self._post(question)

    def _serve(self, request: RunnerRequest, runner: Runner) -> None:
        if request.kind == FETCH:
            runner.answer(request, self._fetch(request.body.decode(errors="replace")).encode())
            return
        if request.kind == SERVER:
            self._counted_time()
            self._servers.claim(self.work, request)
            return
        if request.kind == ASK:
            self._counted_time()
            self._questions[request.number] = request
        self._post(request)

    def _post(self, request: RunnerRequest) -> None:
        question = request.number if request.kind == ASK else None
        reply = call_as_slot(self._store, "post", request.body, **self.names, question=question)
        if not reply.posted:
            raise GrantEnded

    def _listen(self, runner: Runner) -> None:
        if self._servers.unanswered:
            self._counted_time()
            for request, answer in self._servers.answers(_LISTEN_SECONDS):
                self._counted_until = time.monotonic()
                runner.answer(request, answer)
        if not self._questions:
            return
        try:
            with self._store.client() as client:
                popped: Any = client.blpop([f"xc:answers:{self.work.token}"], _LISTEN_SECONDS)
        except StoreError:
            popped = None
            time.sleep(RETRY_SECONDS)
        self._counted_time()
        if popped:
            number, _, body = popped[1].partition(b" ")
            if question := self._questions.pop(int(number), None):
                runner.answer(question, body)

    def _fetch(self, digest: str) -> str:
        """Returns what went wrong, if anything did."""
        if not SHA256.fullmatch(digest):
            return "that is not a SHA-256"
        plan = self.work.unit.rpartition(":")[0]
        target = self._workspace.fetched(self.work.program) / digest

        def pieces() -> Iterator[bytes]:
            size = int(blobs.fetch_piece(self._store, plan, digest))
            for piece in blobs.fetch(self._store, plan, digest, size):
                self._renew()
                yield piece

        try:
            self._store.call_with_retry(lambda: write_atomically(target, pieces(), durable=False))
        except (blobs.BlobLost, StoreError, OSError) as error:
            return str(error)
        return ""
