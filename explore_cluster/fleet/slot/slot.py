"""A slot: it begins a grant, keeps its lease while a runner does the work, and commits."""

import contextlib
import itertools
import logging
import secrets
import shutil
import socket
import time
from collections.abc import Callable, Collection

from explore_cluster.fleet.protocol import batch
from explore_cluster.fleet.protocol.lease_board import LeaseBoard
from explore_cluster.fleet.protocol.messages import Assignment
from explore_cluster.fleet.protocol.units import AttemptOutcome
from explore_cluster.fleet.protocol.workspace import Workspace
from explore_cluster.fleet.slot.lease import (
    GrantEnded,
    GrantLease,
    SlotLinks,
    SlotReply,
    call_as_slot,
)
from explore_cluster.fleet.slot.runner import Runner, RunnerMessage
from explore_cluster.fleet.slot.runner_pool import RunnerPool
from explore_cluster.fleet.slot.server_claims import ServerClaims
from explore_cluster.fleet.store.connection import Store, StoreError

# A Celery task costs milliseconds. So when a unit was short and its task has only just begun, the
# commit also claims the next unit, and the same task runs it.
_SHORT_UNIT_SECONDS = 0.1
_YOUNG_TASK_SECONDS = 5.0
# Where more runs take turns than a slot keeps runners for, it asks to stay with each for this long.
_STAY_SECONDS = 5.0
_LOAD_TIMEOUT_SECONDS = 600
_MOST_FAILURES_NAMED = 5
_SIGNAL_SPREAD_SECONDS = 0.3

log = logging.getLogger(__name__)


class UnitsFailed(Exception):
    """Ends a Celery task in which an attempt failed or was stopped, so that Flower shows that."""


class Slot:
    def __init__(
        self,
        store: Store,
        workspace: Workspace,
        *,
        node: str,
        incarnation: str,
        index: int,
        owns: Collection[str],
        slots: int = 1,
        hides_gpus: bool = False,
        server_requests: socket.socket | None = None,
    ) -> None:
        self._store, self._workspace, self._owns = store, workspace, frozenset(owns)
        self._node, self._incarnation, self._index = node, incarnation, index
        self._runners = RunnerPool(workspace, node, index, slots, hides_gpus=hides_gpus)
        self._task_began, self._finished = 0.0, 0
        self._failures: list[str] = []
        self._may_batch, self._servers = False, ServerClaims(server_requests)
        board = LeaseBoard(workspace.lease_board) if workspace.lease_board.exists() else None
        self._links = SlotLinks(
            store, workspace, index, self._servers, board if board and index < board.slots else None
        )
        self._batch_seconds, self._stay = batch.SECONDS, ("", 0.0)
        prefix = secrets.token_hex(6)
        self._claimants = (f"{prefix}{count}" for count in itertools.count())

    def run(self, unit: str, token: str) -> int:
        """Carry out a grant and any that it leads to. Returns how many attempts ended."""
        self._task_began, self._finished, self._failures = time.monotonic(), 0, []
        with self._runners.in_use(), contextlib.closing(self._servers):
            lease = self._begin(unit, token)
            while lease:
                lease = self._carry_out(lease)
        if self._failures:  # Flower has no password, so it is not shown error messages.
            more = len(self._failures) - _MOST_FAILURES_NAMED
            named = "; ".join(self._failures[:_MOST_FAILURES_NAMED])
            raise UnitsFailed(named + (f"; and {more} more" if more > 0 else ""))
        return self._finished

    def _begin(self, unit: str, token: str) -> GrantLease | None:
        claimant = next(self._claimants)
        names = {"unit": unit, "token": token, "claimant": claimant}
        reply = call_as_slot(self._store, "begin", **names, incarnation=self._incarnation)
        return self._hold(reply, claimant)

    def _hold(self, reply: SlotReply, claimant: str) -> GrantLease | None:
        return GrantLease(self._links, reply, claimant) if reply.work else None

    def _carry_out(self, lease: GrantLease) -> GrantLease | None:
        self._servers.close()
        key = self._runners.key_of(lease.work)
        try:
            while not self._runners.make_way(key):
                lease.idle(0.01)
        except GrantEnded:
            self._runners.idle_gpus.give_up()
            return self._surrender(lease)
        runner = self._runners.get(key)
        if runner is None or (runner.pid is None and len(lease.payloads) > 1):
            return self._surrender(lease)
        if len(lease.payloads) > 1:
            return self._or_stop(lease, runner, lambda: self._run_batch(lease, runner))
        return self._or_stop(
            lease, runner, lambda: self._commit(lease, runner, *self._attempt(lease, runner))
        )

    def _or_stop(
        self, lease: GrantLease, runner: Runner, work: Callable[[], GrantLease | None]
    ) -> GrantLease | None:
        """Do the work, unless its grant ends first."""
        try:
            return work()
        except GrantEnded:
            if self._workspace.sidecar_channel:
                self._workspace.sidecar_channel.post_lease(None)
            runner.close()
            log.info("stopped a unit whose grant had ended", extra={"unit": lease.work.unit})
            self._failures.append(f"{lease.work.label}: stopped, as its grant had ended")
            return self._surrender(lease)

    def _surrender(self, lease: GrantLease) -> GrantLease | None:
        lease.send_grants()
        self._runners.idle_gpus.keep_warm(lease.work.devices or ())
        call_as_slot(self._store, "surrender", **lease.names)
        return None

    def _attempt(self, lease: GrantLease, runner: Runner) -> tuple[AttemptOutcome, bytes]:
        startup = 0.0
        if runner.pid is None:
            loaded, pid = lease.await_outcome(runner, _LOAD_TIMEOUT_SECONDS)
            if loaded.status != "ok":
                note = loaded.note if loaded.status == "crashed" else f"loading {loaded.note}"
                failed = {"status": "crashed", "retry": True, "note": note, "seconds": 0}
                return loaded.model_copy(update=failed), b""
            runner.pid, startup = int(pid), loaded.seconds
        owned = sorted(self._owns.intersection(lease.work.keys))
        runner.assign(Assignment(fence=int(lease.work.token), owned_keys=owned), lease.payloads[0])
        outcome, body = lease.await_outcome(runner, lease.work.timeout)
        outcome.startup_seconds = startup
        return outcome, body

    def _run_batch(self, lease: GrantLease, runner: Runner) -> GrantLease | None:
        began, lengths = time.monotonic(), [len(payload) for payload in lease.payloads]
        until = began + self._batch_seconds
        self._runners.batch_buffer.wipe()
        assignment = Assignment(
            fence=int(lease.work.token),
            batch=lengths,
            until=until,
            marks_output=runner.output.has_printed,
        )
        runner.assign(assignment, b"".join(lease.payloads))
        message = lease.await_message(runner, self._batch_seconds + batch.SECONDS)
        while message is None and time.monotonic() < until:
            message = lease.await_message(runner, batch.SECONDS)
        done, results = self._runners.batch_buffer.read()
        self._finished += done
        if done == len(lengths) and message is None:  # Its last message is on the way.
            message = lease.await_outcome(runner, lease.work.timeout)
        if done == len(lengths) or (isinstance(message, tuple) and message[0].ends_batch):
            pace = sum(seconds for seconds, _ in batch.split(results)) / done
            return self._report("commit_batch", lease, results, pace, done=done)[1]
        # One unit is slow, has failed or has a request. It goes on alone, and the rest go back.
        _, alone = self._report("commit_batch", lease, results, 0, done=done, narrow=True)
        if alone is None:
            raise GrantEnded
        return self._or_stop(
            alone, runner, lambda: self._finish_alone(alone, runner, message, done)
        )

    def _finish_alone(
        self, lease: GrantLease, runner: Runner, message: RunnerMessage, index: int
    ) -> GrantLease | None:
        outcome, body = lease.await_outcome(runner, lease.work.timeout, message)
        if outcome.ends_batch:
            results = list(batch.split(self._runners.batch_buffer.read()[1]))
            if len(results) == index:  # The batch's time ran out just before it.
                return self._surrender(lease)
            seconds, body = results[index]
            outcome = AttemptOutcome(status="ok", seconds=seconds)
        return self._commit(lease, runner, outcome, body)

    def _commit(
        self, lease: GrantLease, runner: Runner, outcome: AttemptOutcome, body: bytes
    ) -> GrantLease | None:
        if outcome.status == "crashed" and outcome.note.endswith("SIGTERM"):
            # A batch system signals every process of a job that it ends. That is no fault of the
            # unit's, so it costs no attempt.
            lease.idle(_SIGNAL_SPREAD_SECONDS)
            if self._workspace.leaving.exists():
                return self._surrender(lease)
        if outcome.rerun:
            extra = {"unit": lease.work.unit, "note": outcome.note}
            log.warning("running a unit again on a new runner", extra=extra)
            return self._carry_out(lease)
        self._finished += 1
        runner.annotate(outcome)
        self._may_batch = runner.keep_output != "all"  # A batch's results have no output.
        if outcome.status != "ok":
            extra = {"unit": lease.work.unit, "status": outcome.status, "note": outcome.note}
            log.warning("a unit failed", extra=extra)
            self._failures.append(f"{lease.work.label}: {outcome.status}")
        try:
            return self._deliver(lease, outcome, body)
        except StoreError as error:  # Redis may still take a small result that says why.
            note = f"its result could not be stored: {error}"
            log.warning("a unit failed", extra={"unit": lease.work.unit, "note": note})
            self._failures.append(f"{lease.work.label}: its result could not be stored")
            return self._deliver(
                lease, AttemptOutcome(status="crashed", retry=True, note=note), b""
            )

    def _deliver(
        self, lease: GrantLease, outcome: AttemptOutcome, body: bytes
    ) -> GrantLease | None:
        outbox = self._workspace.outbox(lease.work.program, self._index) if outcome.files else None
        while True:
            uploaded = lease.upload(outbox, outcome.files) if outbox else None
            about = {"outcome": outcome, "uploaded": uploaded}
            reply, following = self._report("commit", lease, body, outcome.seconds, **about)
            if not reply.lacks_files:
                break
        if outbox:
            shutil.rmtree(outbox, ignore_errors=True)
        return following

    def _report(
        self, operation: str, lease: GrantLease, body: bytes, pace: float, /, **about: object
    ) -> tuple[SlotReply, GrantLease | None]:
        """End a grant whose units took `pace` seconds each, and perhaps claim the next."""
        claimant, age = next(self._claimants), time.monotonic() - self._task_began
        # Celery would give the next unit to any slot, and a GPU's warm runner is in this one.
        warm = lease.work.devices
        if lease.work.program != self._stay[0]:
            self._stay = lease.work.program, time.monotonic() + _STAY_SECONDS
        if self._runners.is_full and time.monotonic() < self._stay[1]:
            about |= {"stay": lease.work.unit.rpartition(".")[0], "next_claimant": claimant}
        if warm and "narrow" not in about:
            self._runners.idle_gpus.keep_warm(warm)
        if warm or "narrow" in about or (age < _YOUNG_TASK_SECONDS and pace < _SHORT_UNIT_SECONDS):
            about["next_claimant"] = claimant
        if self._may_batch and (request := batch.request_after(pace)):
            about |= {"batches": {lease.work.program: request.size}, "chain": request.chain or None}
            self._batch_seconds = request.seconds
        reply = call_as_slot(self._store, operation, body, **lease.names, node=self._node, **about)
        return reply, self._hold(reply, claimant)
