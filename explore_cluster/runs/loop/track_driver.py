"""Takes one track through its epochs: save a plan, submit it, collect, fold and checkpoint."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from explore_cluster.fleet.client.run_lease import RunLease
from explore_cluster.fleet.protocol.units import Result, Route, Unit
from explore_cluster.runs.caps import SPEND_EXHAUSTED
from explore_cluster.runs.clock import Clock
from explore_cluster.runs.progress import TrackProgress
from explore_cluster.runs.storage.history import History
from explore_cluster.runs.tracks import (
    Checkpoint,
    EpochResults,
    Plan,
    Reopening,
    RunFailure,
    Sized,
    Stop,
    Track,
)

# The script looks at each kind of need for each grant, so their number must stay small.
MAX_NEEDS_AN_EPOCH = 256
STREAM_START = b"0"
_CAPPED = Stop(reason=SPEND_EXHAUSTED)


@dataclass
class PendingEpoch:
    """A saved plan that is not yet folded."""

    id: str
    plan: Plan
    results: dict[int, Result] = field(default_factory=dict)
    cursor: bytes = STREAM_START

    @property
    def complete(self) -> bool:
        return len(self.results) == len(self.plan.units)

    def unfinished(self) -> dict[int, Unit]:
        return {p: unit for p, unit in enumerate(self.plan.units) if p not in self.results}


class TrackDriver:
    """Calls a `Track`, and does the saving, submitting and timekeeping for it."""

    def __init__(
        self,
        track: Track,
        history: History,
        lease: RunLease,
        clock: Clock,
        capped: Callable[[], object],
        before_submit: Callable[[Plan], None] = lambda _: None,
    ) -> None:
        """`capped` says whether a spend cap has stopped the track."""
        self._capped, self._before_submit = capped, before_submit
        self.track, self._history, self._lease, self._clock = track, history, lease, clock
        self._checkpoint = history.recover()
        self.pending_epochs = deque(
            self._pending_epoch(*saved) for saved in history.saved_plans(self._checkpoint)
        )
        stop = self._checkpoint.stop
        reopened = isinstance(track, Reopening) and track.reopens(self._checkpoint)
        self.stop = stop if stop and stop.final and not reopened else None
        self._least_seconds = self._checkpoint.seconds
        if stop and stop.outage_began is not None:
            self._least_seconds = stop.outage_began
            clock.put(track.folder, stop.outage_began)
        self._warm, self._began_at = False, self.seconds

    @property
    def finished(self) -> bool:
        return self.stop is not None and not self.pending_epochs

    @property
    def seconds(self) -> float:
        return max(self._clock.seconds(self.track.folder), self._least_seconds)

    @property
    def seconds_left(self) -> float:
        return 0 if self.finished else max(0, self.track.budget_seconds - self.seconds)

    def begin(self) -> None:
        self.track.restore(self._checkpoint)
        self.reset_clock()

    def reset_clock(self) -> None:
        """Take back the time that restoring the wave's tracks took."""
        self._clock.put(self.track.folder, self._began_at)

    def end(self) -> None:
        self._clock.forget(self.track.folder)
        self.track.retire()

    def plan_ahead(self) -> None:
        """Save and submit plans until as many are in flight as the track allows."""
        while self.stop is None and len(self.pending_epochs) < self.track.epochs_in_flight:
            plans = [pending.plan for pending in self.pending_epochs]
            epoch = self._checkpoint.epoch + len(plans) + 1
            capped = self._capped()
            plan = self._stop_at_cap() if capped else self.track.plan(epoch, self.seconds, plans)
            if plan is None:
                return
            self._lease.confirm()
            if isinstance(plan, Stop):
                self.stop = plan
                self._save(self._checkpoint)
            else:
                _check_needs(plan)
                self.pending_epochs.append(self._pending_epoch(plan, self._history.save_plan(plan)))
                self.submit(self.pending_epochs[-1])

    def submit(self, pending: PendingEpoch) -> None:
        """Give Redis the units that have no result. Doing it again is harmless."""
        plan_options, epoch = self.track.plan_options, pending.plan.epoch
        own = {"label": plan_options.label | {"epoch": epoch}, "always_starts": epoch == 1}
        own["asks_for_gpus"] = bool(self._lease.program.resources.gpus) or any(
            unit.resources and unit.resources.get("gpus") for unit in pending.plan.units
        )
        self._before_submit(pending.plan)
        pending.cursor = STREAM_START
        plan_options, closed = plan_options.model_copy(update=own), self._is_due
        if pending.plan.files:  # They belong to the plan, and must be there before its units.
            self._lease.submit(pending.id, plan_options, {}, closed=True)
            for digest, path in pending.plan.files.items():
                self._lease.attach(pending.id, digest, self._history.directory / path)
        self._lease.submit(pending.id, plan_options, pending.unfinished(), closed=closed)

    def accept(self, pending: PendingEpoch, result: Result) -> None:
        """Keep a unit's first result. After Redis loses data, a unit can give a second."""
        pending.results.setdefault(result.position, result)
        if not self._warm:
            # Refund the runner's start-up time: only the first track to use a node would pay it. A
            # start-up during a pause or under an earlier coordinator was never counted, so the
            # refund stops at `_began_at`.
            self._warm, refunded = True, self.seconds - result.startup_seconds
            self._clock.put(self.track.folder, max(self._began_at, refunded))

    def close_if_due(self) -> bool:
        """Past the deadline or a cap, let no more units start. Returns whether the oldest epoch is
        then over."""
        if not (self._is_due and self.pending_epochs):
            return False
        settled = [self._lease.close(pending.id) for pending in self.pending_epochs]
        return settled[0]

    def commit(self, slots: int) -> PendingEpoch:
        """Fold the oldest pending epoch, and write its file and the checkpoint."""
        pending, seconds = self.pending_epochs[0], self.seconds
        epoch = pending.plan.epoch
        folded = self.track.fold(EpochResults(pending.plan, pending.results, seconds, slots))
        self._lease.confirm()
        head = self._history.write_epoch(epoch, self._checkpoint.head, folded)
        self.pending_epochs.popleft()
        self._least_seconds = seconds
        if self._capped():
            self.stop = _CAPPED
        self._save(Checkpoint(epoch=epoch, head=head, seconds=seconds, state=folded.state))
        self._history.forget_plan(epoch)
        self.track.announce(folded)
        return pending

    def routes(self, special: set[str]) -> Iterator[Route]:
        """The queue of each unfinished unit, and those of its keys that are `special`."""
        resources = self._lease.program.resources
        usual = resources.needs()
        for pending in self.pending_epochs:
            distinct = {
                (
                    unit.queue,
                    tuple(key for key in unit.keys if key in special) if special else (),
                    resources.needs(unit.resources) if unit.resources else usual,
                )
                for unit in pending.unfinished().values()
            }
            yield from map(Route._make, distinct)

    def progress(self) -> TrackProgress:
        oldest = self.pending_epochs[0] if self.pending_epochs else None
        return TrackProgress(
            title=self.track.title,
            label=self.track.plan_options.label,
            epoch=oldest.plan.epoch if oldest else self._checkpoint.epoch,
            units_done=len(oldest.results) if oldest else 0,
            units=len(oldest.plan.units) if oldest else 0,
            minutes_left=self.seconds_left / 60,
            figures=self.track.figures(),
            stop_reason=self.stop.reason if self.stop and self.finished else None,
            tally=self.track.tally() if isinstance(self.track, Sized) else "",
        )

    @property
    def _is_due(self) -> bool:
        return not self.seconds_left or bool(self._capped())

    def _stop_at_cap(self) -> Stop:
        """The stop for a capped track. One that had finished before a resume keeps its reason."""
        earlier = self._checkpoint.stop if self._checkpoint.finished else None
        return earlier if earlier and not (earlier.failure or earlier.outage) else _CAPPED

    def _pending_epoch(self, plan: Plan, digest: str) -> PendingEpoch:
        return PendingEpoch(f"{self._lease.program.run}.{digest[:20]}", plan)

    def _save(self, checkpoint: Checkpoint) -> None:
        if self.stop and self.finished:
            self.stop = self.track.conclude(self.stop)
        self._checkpoint = checkpoint.model_copy(
            update={"stop": self.stop, "finished": self.finished}
        )
        self._history.write_checkpoint(self._checkpoint)


def _check_needs(plan: Plan) -> None:
    distinct = {tuple(sorted(unit.resources.items())) for unit in plan.units if unit.resources}
    if len(distinct) > MAX_NEEDS_AN_EPOCH:
        raise RunFailure(
            f"the items of epoch {plan.epoch} ask for {len(distinct):,} different resources, and "
            f"the limit is {MAX_NEEDS_AN_EPOCH}; round them, such as to whole GiB"
        )
