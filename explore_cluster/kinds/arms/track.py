"""One replicate of one arm: how it plans an epoch, and how it folds one."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from explore_cluster.base.errors import describe, short_message
from explore_cluster.base.seeds import derived_seed
from explore_cluster.fleet.client.run_lease import RunLease
from explore_cluster.fleet.protocol.handlers import trace_of
from explore_cluster.fleet.protocol.units import PlanOptions
from explore_cluster.kinds.arms import status_files, stopping, variants
from explore_cluster.kinds.arms.adapter import Adapter
from explore_cluster.kinds.arms.catalog import Catalog, Spec, WatchedCatalog
from explore_cluster.kinds.arms.experiment import ArmsExperiment, replicate_folder
from explore_cluster.kinds.arms.groups import UnitDraft
from explore_cluster.kinds.arms.items import Item, text_of
from explore_cluster.kinds.arms.ledger import RedisLedger, claims_of, credit
from explore_cluster.kinds.arms.planners import built_in
from explore_cluster.kinds.arms.records import Record, UnitEntry, warnings_of
from explore_cluster.kinds.arms.state import EpochNotes, EpochSummary, ReplicateState, SeedSketch
from explore_cluster.kinds.arms.totals import CurvePoint
from explore_cluster.kinds.arms.unit_builder import UnitBuilder, entries_of
from explore_cluster.runs.storage.directory import RunDirectory
from explore_cluster.runs.storage.history import History
from explore_cluster.runs.tracks import Checkpoint, EpochResults, Folded, Plan, RunFailure, Stop

_LONGEST_SEED_TEXT = 2000

log = logging.getLogger(__name__)


class ArmsBoundary(CurvePoint):
    """A curve point, as `on_boundary` gets it once it is on disk."""

    arm_key: str
    replicate: int


@dataclass(frozen=True)
class ArmsContext:
    """What the tracks of a run share."""

    experiment: ArmsExperiment
    adapter: Adapter
    directory: RunDirectory
    lease: RunLease
    catalogs: dict[str, WatchedCatalog]
    on_boundary: Callable[[ArmsBoundary], object]


class ArmTrack:
    def __init__(self, context: ArmsContext, key: str, replicate: int) -> None:
        experiment, run = context.experiment, context.lease.program.run
        self._context, self._key, self._replicate = context, key, replicate
        self._arm = arm = experiment.arms[key]
        self._catalog = context.catalogs.get(key)
        policy = arm.item_failure_policy or context.adapter.policy
        several = experiment.replicates > 1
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
        self._unit_builder = UnitBuilder(
            experiment, run, key, replicate, policy, context.adapter.grouped
        )
        self._history = History(context.directory, self.folder)
        self._ledger = RedisLedger(context.lease, self.folder, self._past_claims)
        self._status_files = status_files.StatusFiles(
            context.directory, self.folder if several else ".", key, replicate
        )
        self._state, self._epoch = ReplicateState(), 0
        self._families: dict[str, SeedSketch] = {}
        self._seedless: set[str] = set()

    def restore(self, checkpoint: Checkpoint) -> None:
        self._state, self._epoch = ReplicateState.of(checkpoint, self._history), checkpoint.epoch
        if checkpoint.stop and checkpoint.stop.reason == stopping.PERSISTENT_FAILURE:
            self._state.give_back(checkpoint.epoch)  # Whoever resumes may have mended the cause.

    def retire(self) -> None:
        self._ledger.discard()

    def figures(self) -> dict[str, float]:
        totals = self._state.totals
        return {
            "novelty": totals.novel_value,
            "units": totals.unit_count,
            "errors": totals.error_count,
        }

    def plan(self, epoch: int, seconds: float, pending: Sequence[Plan]) -> Plan | Stop | None:
        counted = self._counted(epoch)
        if stop := stopping.reason_to_stop(self._state, self._arm, self.title, counted, seconds):
            return None if stop.outage and pending else stop  # Those epochs may end the outage.
        seed = derived_seed(self._context.experiment.seed, self._replicate, counted)
        seeds = self._context.adapter.list_seeds(counted, seed)
        if not seeds:
            return stopping.NO_SEEDS
        if stopping.is_beyond_last(self._arm, counted):
            # `adaptive` need not run every seed, so skipped seeds are not made up.
            drawn = self._arm.planner == "adaptive"
            seeds = [] if pending or drawn else self._skipped_last(seeds)
            if not seeds:
                return stopping.MAX_EPOCHS
        notes = EpochNotes()
        earlier = [EpochNotes.model_validate(plan.notes) for plan in pending]
        items = self._variants(counted, seeds, earlier, notes)
        drafts = self._drafts(seeds, items, earlier, notes)
        for place, draft in enumerate(drafts):
            if draft.refusal:
                entry = self._refused(epoch, draft.refusal, draft.members[0])
                notes.refused.append((place, entry))
        units = self._unit_builder.units(counted, drafts)
        return Plan(
            epoch=epoch,
            planned_at=seconds,
            units=units,
            notes=notes.model_dump(mode="json", exclude_defaults=True),
        )

    def fold(self, epoch_results: EpochResults) -> Folded:
        state, epoch, minute = self._state, epoch_results.plan.epoch, epoch_results.seconds / 60
        notes = EpochNotes.model_validate(epoch_results.plan.notes)
        entries = entries_of(epoch_results, notes)
        if not state.failing_epochs and stopping.only_errors(entries):
            state.before_failures = state.snapshot(self._epoch)
        paid = credit(self._ledger, epoch, entries, for_router=self._arm.planner != "sweep")
        state.totals.add(entries, paid.new_keys, minute)
        state.worker_minutes += (self._arm.worker_count or epoch_results.slots) * (
            minute - state.seconds / 60
        )
        state.seconds = epoch_results.seconds
        stopping.note_epoch(
            state, self._arm, entries, epoch_results.seconds - epoch_results.plan.planned_at
        )
        if self._arm.planner != "sweep":
            state.router.learn(paid.samples)
            state.taken_specs += (choice.spec_id for choice in notes.choices)
            status_files.sample_keys(state.sample_keys, entries)
        if self._arm.planner == "adaptive":
            results = zip(notes.draws, (entry.records for entry in entries), strict=False)
            state.adaptive.learn(self._counted(epoch), results, self._arm.archive_size)
            state.adaptive.forget_all_but(notes.sources)
        self._epoch, self._families = epoch, notes.families
        point = state.totals.point(epoch, minute, state.worker_minutes)
        warnings = notes.warnings + warnings_of(entries)
        return Folded(
            EpochSummary(point=point, variants=notes.choices, warnings=warnings), entries, state
        )

    def conclude(self, stop: Stop) -> Stop:
        epochs = self._counted(self._epoch)
        stop = stopping.conclusion(self._state, self._arm, self.title, epochs, stop)
        if stop.outage and self._context.experiment.arms_together:
            log.warning("The run will fail when the other arms have ended: %s", stop.outage)
        return stop

    def announce(self, folded: Folded) -> None:
        assert isinstance(folded.summary, EpochSummary)
        point = folded.summary.point
        self._status_files.post("rolling_progress", dict(point))
        if self._arm.planner != "sweep":
            self._status_files.post(
                "router_state", {"epoch": point.epoch, **dict(self._state.router)}
            )
            self._post_frontier(self._families)
        self._context.on_boundary(
            ArmsBoundary(**dict(point), arm_key=self._key, replicate=self._replicate)
        )

    def _counted(self, epoch: int) -> int:
        """The epoch's number without refunded epochs, as the adapter, seeds and limits see it.

        Refunded epochs are thus repeated with the same items and seeds.
        """
        return epoch - len(self._state.given_back)

    def _skipped_last(self, seeds: list[Item]) -> list[Item]:
        """The seeds that the last epoch skipped."""
        entries = self._history.entries(self._epoch, UnitEntry)
        skipped = Counter(
            r.item_id for entry in entries for r in entry.records if r.execution_status == "skipped"
        )
        owed = []
        for seed in seeds:
            if skipped[seed.identity.item_id] > 0:
                skipped[seed.identity.item_id] -= 1
                owed.append(seed)
        return owed

    def _drafts(
        self,
        seeds: list[Item],
        items: list[Item],
        earlier: list[EpochNotes],
        notes: EpochNotes,
    ) -> list[UnitDraft]:
        grouped = self._context.adapter.grouped
        if self._arm.planner == "sweep":
            return built_in.sweep(seeds, items, grouped=grouped)
        if self._arm.planner == "router":
            return built_in.route(seeds, items, self._state.router, grouped=grouped)
        notes.sources = built_in.listed_sources(seeds)
        drafts, notes.draws = built_in.adapt(
            seeds,
            items,
            self._state.adaptive,
            size=self._arm.epoch_size or len(seeds),
            pending=[draw for each in earlier for draw in each.draws],
            grouped=grouped,
        )
        return drafts

    def _variants(
        self, epoch: int, seeds: list[Item], earlier: list[EpochNotes], notes: EpochNotes
    ) -> list[Item]:
        """The epoch's variants. A spec that does not compile becomes an item with a `flaw`."""
        if self._arm.planner == "sweep":
            return []
        for seed in seeds:
            if seed.identity.family not in notes.families:
                text = text_of(seed.fields.get("text"))[:_LONGEST_SEED_TEXT]
                notes.families[seed.identity.family] = SeedSketch(
                    item_id=seed.identity.item_id, text=text
                )
        if epoch == 1:
            self._post_frontier(notes.families)
        if self._catalog is None:
            return []
        catalog = self._catalog.current()
        taken = {*self._state.taken_specs, *(c.spec_id for each in earlier for c in each.choices)}
        pending = variants.pending_specs(catalog, taken)
        notes.warnings += filter(None, [self._catalog.problem])
        for family in sorted(pending.keys() - notes.families.keys() - self._seedless):
            self._seedless.add(family)
            waiting = pending[family][0].spec_id
            self._warn(notes, f'spec "{waiting}" waits, as no seed has its family "{family}"')
        items = []
        lanes = self._arm.frontier_max_lanes
        for spec, seed, gain in variants.choose(pending, seeds, self._state.router, epoch, lanes):
            intent = text_of(catalog.written[spec.spec_id].get("intent"))[:_LONGEST_SEED_TEXT]
            notes.choices.append(
                variants.SpecChoice(
                    spec_id=spec.spec_id, family=spec.seed_family, gain=gain, intent=intent
                )
            )
            if spec.seed_item_id and spec.seed_item_id != seed.identity.item_id:
                self._warn(
                    notes,
                    f'spec "{spec.spec_id}" names the seed "{spec.seed_item_id}", which is not '
                    f'listed, so it is compiled against "{seed.identity.item_id}"',
                )
            items.append(self._compile(catalog, spec, seed))
        return items

    def _warn(self, notes: EpochNotes, warning: str) -> None:
        notes.warnings.append(warning)
        log.warning("Arm %s: %s.", self.title, warning)

    def _compile(self, catalog: Catalog, spec: Spec, seed: Item) -> Item:
        written = catalog.written[spec.spec_id]
        defaults = variants.variant_defaults(written, spec.seed_family, seed)
        try:
            item = Item.read({**defaults, **self._context.adapter.compile(written, seed)})
            if item.flaw:
                raise ValueError(item.flaw)
        except (Exception, SystemExit) as error:
            log.warning(
                'Arm %s: spec "%s" did not compile: %s', self.title, spec.spec_id, describe(error)
            )
            return replace(Item.read(defaults), flaw=short_message(error), compile_error=error)
        return replace(item, compiled=True)

    def _refused(self, epoch: int, record: Record, item: Item) -> UnitEntry:
        if item.compile_error:  # No catalog stops a running arm, whatever the failure policy.
            return UnitEntry(records=[record], traceback=trace_of(item.compile_error))
        if self.plan_options.halt_on_failure and record.adapter_error:
            where = f"item {record.item_id!r:.200} (arm {self.title}, epoch {epoch})"
            raise RunFailure(f"{where} is invalid: {record.adapter_error.message}")
        return UnitEntry(records=[record])

    def _post_frontier(self, families: dict[str, SeedSketch]) -> None:
        catalog = self._catalog.current() if self._catalog else Catalog.empty()
        pending = variants.pending_specs(catalog, set(self._state.taken_specs))
        requests = status_files.frontier_requests(
            self._state, self._epoch, families, pending, self._catalog
        )
        self._status_files.post("frontier_requests", requests)

    def _past_claims(self) -> Iterator[dict[str, str]]:
        for epoch in range(1, self._epoch + 1):
            yield claims_of(epoch, self._history.entries(epoch, UnitEntry))
