"""One replicate of one arm: how it plans an epoch, and how it folds one."""

import logging
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from explore_cluster.fleet.client.run_lease import RunLease
from explore_cluster.fleet.protocol.handlers import trace_of
from explore_cluster.fleet.protocol.units import PlanOptions, Unit, is_private
from explore_cluster.kinds.arms import origins, retries, stopping
from explore_cluster.kinds.arms.adapter import Adapter
from explore_cluster.kinds.arms.catalog import WatchedCatalog
from explore_cluster.kinds.arms.experiment import ArmsExperiment, replicate_folder
from explore_cluster.kinds.arms.inheritance import inherited
from explore_cluster.kinds.arms.items import Item
from explore_cluster.kinds.arms.ledger import RedisLedger, claims_of, credit
from explore_cluster.kinds.arms.planners.protocol import Lesson, Planner, Question, Replicate
from explore_cluster.kinds.arms.records import Record, UnitEntry, warnings_of
from explore_cluster.kinds.arms.sightings import sightings_for_head
from explore_cluster.kinds.arms.state import EpochHead, EpochNotes, ReplicateState
from explore_cluster.kinds.arms.status_files import StatusFiles
from explore_cluster.kinds.arms.totals import CurvePoint
from explore_cluster.kinds.arms.unit_builder import UnitBuilder, entries_of
from explore_cluster.runs.loop.boundary_loop import Cancelled
from explore_cluster.runs.storage.directory import RunDirectory
from explore_cluster.runs.storage.history import History
from explore_cluster.runs.storage.manifest import Manifest
from explore_cluster.runs.tracks import Checkpoint, EpochResults, Folded, Plan, RunFailure, Stop

log = logging.getLogger(__name__)


class ArmsBoundary(CurvePoint):
    """A curve point, as `on_boundary` gets it once it is on disk."""

    arm_key: str
    replicate: int


@dataclass(frozen=True)
class ArmsContext:
    """What the tracks of a run share. The mappings are by arm."""

    experiment: ArmsExperiment
    adapters: Mapping[str, Adapter]
    planners: Mapping[str, Callable[[Replicate], Planner]]
    catalogs: Mapping[str, WatchedCatalog]
    directory: RunDirectory
    manifest: Manifest
    lease: RunLease
    on_boundary: Callable[[ArmsBoundary], object]

    def while_waiting(self) -> None:
        self.lease.while_waiting()
        if self.lease.state.cancelled:
            raise Cancelled


class ArmTrack:
    def __init__(self, context: ArmsContext, key: str, replicate: int) -> None:
        experiment, run = context.experiment, context.lease.program.run
        self._context, self._key, self._replicate = context, key, replicate
        self._arm = arm = experiment.arms[key]
        adapter, several = context.adapters[key], experiment.replicates > 1
        policy = arm.item_failure_policy or adapter.policy
        self.folder = replicate_folder(key, replicate)
        self.title = f"{key}/{replicate}" if several else key
        self.budget_seconds = arm.budget_minutes * 60
        self.epochs_in_flight = arm.epochs_in_flight
        self.plan_options = PlanOptions(
            run=run,
            label={"run": run, "arm": key, "replicate": replicate},
            share=key,
            limit=arm.worker_count,
            confined=arm.crew is not None,
            stagger=round(arm.stagger_seconds * 1000),
            max_attempts=experiment.max_attempts,
            halt_on_failure=policy == "fatal",
        )
        self._unit_builder = UnitBuilder(experiment, run, key, replicate, policy, adapter.grouped)
        self._history = History(context.directory, self.folder)
        self._ledger = RedisLedger(context.lease, self.folder, self._past_claims)
        self._status_files = StatusFiles(
            context.directory, self.folder if several else ".", key, replicate
        )
        self._planner = context.planners[key](
            Replicate(
                *(experiment, key, replicate, self.title, adapter, context.catalogs.get(key)),
                *(self._history, self._status_files, context.while_waiting),
            )
        )
        self._retry = retries.open_retry(context.manifest)
        self._state, self._epoch, self._last_planned = ReplicateState(), 0, 0
        self._stop: Stop | None = None
        """Why the planner is asked no more. A retry may still follow."""

    def reopens(self, checkpoint: Checkpoint) -> bool:
        return self._retry is not None

    def restore(self, checkpoint: Checkpoint) -> None:
        state = self._state = ReplicateState.of(checkpoint, self._history)
        self._epoch, stop = checkpoint.epoch, checkpoint.stop
        if stop and stop.reason == stopping.PERSISTENT_FAILURE:
            state.give_back(checkpoint.epoch)  # Whoever resumes may have mended the cause.
        self._stop = stop if stop and stop.final else None
        if not checkpoint.epoch:
            self._planner.inherit(state, self._inherited())
        saved = [_notes_of(plan) for plan, _ in self._history.saved_plans(checkpoint)]
        self._last_planned = self._epoch + len(saved)
        asked = state.counted(self._last_planned)
        if any(notes.retry is not None for notes in saved):
            self.budget_seconds = math.inf
        elif saved or not (self._stop or self._limit(state, asked + 1, state.seconds)):
            self._planner.warm_up(state, asked, state.counted(self._epoch))

    def retire(self) -> None:
        self._ledger.discard()
        self.close()

    def close(self) -> None:
        self._planner.close()

    def figures(self) -> dict[str, float]:
        totals = self._state.totals
        return {
            **({"best": totals.best.value} if totals.best else {}),
            "novelty": totals.novel_value,
            "units": totals.unit_count,
            "errors": totals.error_count,
        }

    def plan(self, epoch: int, seconds: float, pending: Sequence[Plan]) -> Plan | Stop | None:
        if self.budget_seconds == math.inf:  # A retry is under way.
            return None
        planned = self._stop or self._ask_planner(epoch, seconds, pending)
        if isinstance(planned, Stop):
            if planned.outage:
                return None if pending else planned  # Those epochs may end the outage.
            self._stop = planned
            if self._retry in (None, self._state.last_retry):
                return planned
            if pending:
                return None
            if self._concluded(planned).outage or not (units := self._failed_units()):
                return planned
            self.budget_seconds = math.inf  # The arm's own may well be spent.
            planned = units, EpochNotes(retry=self._retry)
        self._last_planned, (units, notes) = epoch, planned
        written = notes.model_dump(mode="json", exclude_defaults=True)
        return Plan(epoch=epoch, planned_at=seconds, units=units, notes=written)

    def fold(self, epoch_results: EpochResults) -> Folded:
        state, plan, minute = self._state, epoch_results.plan, epoch_results.seconds / 60
        notes, directory = _notes_of(plan), self._context.directory
        entries = entries_of(epoch_results, notes, self._owned_keys(plan))
        if notes.retry is None:
            self._keep_earlier_state(state.counted(plan.epoch), notes, entries)
        paid = credit(self._ledger, plan.epoch, entries, for_router=self._planner.takes_variants)
        state.totals.add(entries, paid.new_keys, minute)
        improved = state.totals.rank(entries, plan.epoch, self._context.experiment.objective)
        slots = self._arm.worker_count or epoch_results.slots
        state.worker_minutes += slots * (minute - state.seconds / 60)
        state.seconds = epoch_results.seconds
        if notes.retry is None:
            stopping.note_epoch(
                state, self._arm, entries, state.seconds - plan.planned_at, improved
            )
            epoch, last_asked = state.counted(plan.epoch), state.counted(self._last_planned)
            self._planner.tell(Lesson(epoch, last_asked, state, notes, entries, paid.samples))
        else:
            state.retry_epochs.append(plan.epoch)
            state.last_retry, self.budget_seconds = notes.retry, self._arm.budget_minutes * 60
        self._epoch, sightings = plan.epoch, sightings_for_head(directory, entries)
        origins.set_large_items_aside(directory, entries)
        head = EpochHead(
            point=state.totals.point(plan.epoch, minute, state.worker_minutes),
            variants=notes.choices,
            warnings=notes.warnings + warnings_of(entries) + self._objective_warnings(entries),
            sightings=sightings,
        )
        return Folded(head, entries, state)

    def conclude(self, stop: Stop) -> Stop:
        stop = self._concluded(stop)
        if stop.outage and self._context.experiment.arms_together:
            log.warning("The run will fail when the other arms have ended: %s", stop.outage)
        return stop

    def announce(self, folded: Folded) -> None:
        assert isinstance(folded.summary, EpochHead)
        point = folded.summary.point
        self._status_files.post("rolling_progress", dict(point))
        if point.epoch not in self._state.retry_epochs:
            self._planner.announce(self._state, point.epoch)
        self._context.on_boundary(
            ArmsBoundary(**dict(point), arm_key=self._key, replicate=self._replicate)
        )

    def _ask_planner(
        self, epoch: int, seconds: float, pending: Sequence[Plan]
    ) -> tuple[list[Unit], EpochNotes] | Stop:
        counted, skipped = self._state.counted(epoch), None
        state, earlier = self._state.as_of(counted - self.epochs_in_flight)
        if stop := self._limit(state, counted, seconds):
            return stop
        if stopping.is_beyond_last(self._arm, counted):
            if pending or not self._planner.runs_every_seed:
                return stopping.MAX_EPOCHS
            skipped = self._skipped_in(state.stored_epoch(counted - 1))
        question = Question(counted, state, [*earlier, *map(_notes_of, pending)], skipped)
        if isinstance(drafts := self._planner.ask(question), Stop):
            return drafts
        for place, draft in enumerate(drafts):
            if draft.refusal:
                entry = self._refused(epoch, draft.refusal, draft.members[0])
                question.notes.refused.append((place, entry))
        return self._unit_builder.units(counted, drafts), question.notes

    def _limit(self, state: ReplicateState, counted: int, seconds: float) -> Stop | None:
        return stopping.reason_to_stop(state, self._arm, self.title, counted, seconds)

    def _concluded(self, stop: Stop) -> Stop:
        epochs = self._state.counted(self._epoch)
        return stopping.conclusion(self._state, self._arm, self.title, epochs, stop)

    def _keep_earlier_state(
        self, counted: int, notes: EpochNotes, entries: list[UnitEntry]
    ) -> None:
        """Before a fold, keep what a refund of the epoch, or a larger run, would go back to."""
        state = self._state
        if not state.failing_epochs and stopping.only_errors(entries):
            state.before_failures = state.snapshot(self._epoch)
        if self._stop and not self._stop.final:
            state.note_lag(counted, notes)
        state.lags = [lag for lag in state.lags if lag.epoch > counted + 1 - self.epochs_in_flight]

    def _failed_units(self) -> list[Unit]:
        failed = retries.failed_entries(self._history, self._state, self._epoch)
        jobs = (origins.job_of(self._context.directory, entry) for entry in failed)
        return [self._unit_builder.again(job) for job in jobs if job]

    def _skipped_in(self, epoch: int) -> Counter[str]:
        records = (r for entry in self._history.entries(epoch, UnitEntry) for r in entry.records)
        return Counter(r.item_id for r in records if r.execution_status == "skipped")

    def _owned_keys(self, plan: Plan) -> Mapping[str, str]:
        shares_keys = any(not is_private(key) for unit in plan.units for key in unit.keys)
        return self._context.lease.survey().owners if shares_keys else {}

    def _objective_warnings(self, entries: Sequence[UnitEntry]) -> list[str]:
        """A misspelt field is said at the first boundary, before a night is spent on it."""
        objective = self._context.experiment.objective
        if objective is None or self._epoch > 1 or self._state.totals.best:
            return []
        if not (warning := objective.absence_from(r for e in entries for r in e.records)):
            return []
        log.warning("Arm %s: %s", self.title, warning)
        return [warning]

    def _refused(self, epoch: int, record: Record, item: Item) -> UnitEntry:
        entry = UnitEntry(records=[record], refused_item=item.fields)
        if item.compile_error:  # No catalog stops a running arm, whatever the failure policy.
            entry.traceback = trace_of(item.compile_error)
        elif self.plan_options.halt_on_failure and record.adapter_error:
            where = f"item {record.item_id!r:.200} (arm {self.title}, epoch {epoch})"
            raise RunFailure(f"{where} is invalid: {record.adapter_error.message}")
        return entry

    def _inherited(self) -> Iterator[UnitEntry]:
        return inherited(self._context.directory, self._context.manifest)

    def _past_claims(self) -> Iterator[dict[str, str]]:
        if claims := claims_of(0, self._inherited()):
            yield claims
        for epoch in range(1, self._epoch + 1):
            yield claims_of(epoch, self._history.entries(epoch, UnitEntry))


def _notes_of(plan: Plan) -> EpochNotes:
    return EpochNotes.model_validate(plan.notes)
