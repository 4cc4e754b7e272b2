"""A slot: it begins a grant, has a runner do the work while it holds the grant, and commits."""

import contextlib
import itertools
import logging
import secrets
import shutil
import time
from collections.abc import Callable, Collection

from explore_cluster.fleet import slate
from explore_cluster.fleet.holding import GrantEnded, Holding, SlotReply, call_as_slot
from explore_cluster.fleet.runner import Assignment
from explore_cluster.fleet.runners import Runner, Runners, Said
from explore_cluster.fleet.store import Store, StoreError
from explore_cluster.fleet.units import Outcome
from explore_cluster.fleet.workspace import Workspace

# A Celery task costs milliseconds, so after a short unit a young task claims the next one too.
_SHORT_UNIT_SECONDS = 0.1
_YOUNG_TASK_SECONDS = 1.0
# After tiny units it claims a batch, which ends after a set time however many units are left.
_TINY_UNIT_SECONDS = 0.001
_BATCH_SECONDS = 0.02
_LARGEST_BATCH = 500
_LOAD_TIMEOUT_SECONDS = 600
_MOST_FAILURES_NAMED = 5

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
    ) -> None:
        self._store, self._workspace, self._owns = store, workspace, frozenset(owns)
        self._node, self._incarnation, self._index = node, incarnation, index
        self._runners = Runners(workspace, node, index, slots)
        self._task_began, self._finished = 0.0, 0
        self._failures: list[str] = []
        prefix = secrets.token_hex(6)
        self._claimants = (f"{prefix}{count}" for count in itertools.count())

    def run(self, unit: str, token: str) -> int:
        """Carry out a grant and any that it leads to. Returns how many attempts ended."""
        self._task_began, self._finished, self._failures = time.monotonic(), 0, []
        with self._runners.in_use():
            held = self._begin(unit, token)
            while held:
                held = self._carry_out(held)
        if self._failures:  # Flower asks for no password, so it gets no error's own words.
            more = len(self._failures) - _MOST_FAILURES_NAMED
            named = "; ".join(self._failures[:_MOST_FAILURES_NAMED])
            raise UnitsFailed(named + (f"; and {more} more" if more > 0 else ""))
        return self._finished

    def _begin(self, unit: str, token: str) -> Holding | None:
        claimant = next(self._claimants)
        names = {"unit": unit, "token": token, "claimant": claimant}
        reply = call_as_slot(self._store, "begin", **names, incarnation=self._incarnation)
        return self._hold(reply, claimant)

    def _hold(self, reply: SlotReply, claimant: str) -> Holding | None:
        return Holding(self._store, reply, claimant, self._workspace) if reply.work else None

    def _carry_out(self, held: Holding) -> Holding | None:
        with contextlib.suppress(GrantEnded):  # If it has, the work below finds that out too.
            while self._runners.is_exiting(held.work.program):
                held.idle(0.01)
        runner = self._runners.get(held.work.program)
        if runner is None or (runner.pid is None and len(held.payloads) > 1):
            return self._surrender(held)
        if len(held.payloads) > 1:
            return self._or_stop(held, runner, lambda: self._run_batch(held, runner))
        return self._or_stop(held, runner, lambda: self._commit(held, *self._attempt(held, runner)))

    def _or_stop(
        self, held: Holding, runner: Runner, work: Callable[[], Holding | None]
    ) -> Holding | None:
        """Do the work, unless its grant ends first."""
        try:
            return work()
        except GrantEnded:
            if self._workspace.board:
                self._workspace.board.post_lease(None)
            runner.close()
            log.info("stopped a unit whose grant had ended", extra={"unit": held.work.unit})
            self._failures.append(f"{held.work.label}: stopped, as its grant had ended")
            return self._surrender(held)

    def _surrender(self, held: Holding) -> Holding | None:
        held.send_grants()
        call_as_slot(self._store, "surrender", **held.names)
        return None

    def _attempt(self, held: Holding, runner: Runner) -> tuple[Outcome, bytes]:
        startup = 0.0
        if runner.pid is None:
            loaded, pid = held.attend(runner, _LOAD_TIMEOUT_SECONDS)
            if loaded.status != "ok":
                note = loaded.note if loaded.status == "crashed" else f"loading {loaded.note}"
                return Outcome(status="crashed", retry=True, note=note, trace=loaded.trace), b""
            runner.pid, startup = int(pid), loaded.seconds
        owned = sorted(self._owns.intersection(held.work.keys))
        runner.assign(Assignment(fence=int(held.work.token), owned_keys=owned), held.payloads[0])
        outcome, body = held.attend(runner, held.work.timeout)
        outcome.startup_seconds = startup
        return outcome, body

    def _run_batch(self, held: Holding, runner: Runner) -> Holding | None:
        began, lengths = time.monotonic(), [len(payload) for payload in held.payloads]
        until = began + _BATCH_SECONDS
        self._runners.slate.wipe()
        assignment = Assignment(fence=int(held.work.token), batch=lengths, until=until)
        runner.assign(assignment, b"".join(held.payloads))
        said = held.hear(runner, 2 * _BATCH_SECONDS)
        while said is None and time.monotonic() < until:
            said = held.hear(runner, _BATCH_SECONDS)
        done, results = self._runners.slate.read()
        self._finished += done
        if done == len(lengths) and said is None:  # Only its word that it has ended is missing.
            said = held.attend(runner, held.work.timeout)
        if done == len(lengths) or (isinstance(said, tuple) and said[0].ends_batch):
            pace = sum(seconds for seconds, _ in slate.split(results)) / done
            return self._report("commit_batch", held, results, pace, done=done)[1]
        # One unit is slow, has failed or has a request. It goes on alone, and the rest go back.
        _, alone = self._report("commit_batch", held, results, 0, done=done, narrow=True)
        if alone is None:
            raise GrantEnded
        return self._or_stop(alone, runner, lambda: self._finish_alone(alone, runner, said, done))

    def _finish_alone(
        self, held: Holding, runner: Runner, said: Said, index: int
    ) -> Holding | None:
        outcome, body = held.attend(runner, held.work.timeout, said)
        if outcome.ends_batch:
            results = list(slate.split(self._runners.slate.read()[1]))
            if len(results) == index:  # The batch's time ran out just before it.
                return self._surrender(held)
            seconds, body = results[index]
            outcome = Outcome(status="ok", seconds=seconds)
        return self._commit(held, outcome, body)

    def _commit(self, held: Holding, outcome: Outcome, body: bytes) -> Holding | None:
        if outcome.rerun:
            extra = {"unit": held.work.unit, "note": outcome.note}
            log.warning("running a unit again on a new runner", extra=extra)
            return self._carry_out(held)
        self._finished += 1
        if outcome.status != "ok":
            extra = {"unit": held.work.unit, "status": outcome.status, "note": outcome.note}
            log.warning("a unit failed", extra=extra)
            self._failures.append(f"{held.work.label}: {outcome.status}")
        try:
            return self._deliver(held, outcome, body)
        except StoreError as error:  # Redis may still take a small result that says why.
            note = f"its result could not be stored: {error}"
            log.warning("a unit failed", extra={"unit": held.work.unit, "note": note})
            self._failures.append(f"{held.work.label}: its result could not be stored")
            return self._deliver(held, Outcome(status="crashed", retry=True, note=note), b"")

    def _deliver(self, held: Holding, outcome: Outcome, body: bytes) -> Holding | None:
        outbox = self._workspace.outbox(held.work.program, self._index) if outcome.files else None
        while True:
            uploaded = held.upload(outbox, outcome.files) if outbox else None
            about = {"outcome": outcome, "uploaded": uploaded}
            reply, following = self._report("commit", held, body, outcome.seconds, **about)
            if not reply.lacks_files:
                break
        if outbox:
            shutil.rmtree(outbox, ignore_errors=True)
        return following

    def _report(
        self, operation: str, held: Holding, body: bytes, pace: float, /, **about: object
    ) -> tuple[SlotReply, Holding | None]:
        """End a grant whose units took `pace` seconds each, and perhaps claim the next."""
        claimant, age = next(self._claimants), time.monotonic() - self._task_began
        if "narrow" in about or (age < _YOUNG_TASK_SECONDS and pace < _SHORT_UNIT_SECONDS):
            about["next_claimant"] = claimant
        if 0 < pace < _TINY_UNIT_SECONDS:
            about["batches"] = {held.work.program: min(_LARGEST_BATCH, int(_BATCH_SECONDS / pace))}
        reply = call_as_slot(self._store, operation, body, **held.names, node=self._node, **about)
        return reply, self._hold(reply, claimant)
