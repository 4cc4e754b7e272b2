"""One item's story: what came of it in each epoch, and why it waits now."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

from explore_cluster.base.errors import InputError
from explore_cluster.base.inputs import suggest
from explore_cluster.fleet.client.control import unknown_run
from explore_cluster.fleet.protocol.program import Program
from explore_cluster.fleet.protocol.resources import ONE_SLOT, Needs
from explore_cluster.fleet.protocol.units import PlanOptions, label_of, shown_key
from explore_cluster.fleet.store import blobs
from explore_cluster.fleet.store.connection import Store
from explore_cluster.fleet.store.survey import (
    Fleet,
    RunInFleet,
    UnitInFleet,
    Workload,
    join_command,
    survey_fleet,
    survey_work,
    unfinished_units,
)
from explore_cluster.reports.item_history import ItemNames, PastResult, PendingWork, Story
from explore_cluster.reports.readers import reader_of
from explore_cluster.reports.target import Target
from explore_cluster.runs.loop.crews import pinned_outside
from explore_cluster.runs.progress import Progress

_MOST_PAST = 1000


def explain(target: Target, item: str) -> Story:
    story, names = Story(item_id=item), ItemNames()
    planned: list[tuple[PendingWork, str]] = []
    if target.directory:
        reader, past = reader_of(target.directory), deque[PastResult](maxlen=_MOST_PAST)
        for each in reader.past(item, names):
            past.append(each)
            story.record_count += 1
        story.history, planned = list(past), list(reader.planned(item, names))
    with target.consult() as store:
        if store:
            labels = {label for _, label in planned} | {label_of(item)}
            story.now = list(_in_fleet(store, target, labels))
    live = {each.where() for each in story.now}
    story.now += [each for each, _ in planned if each.where() not in live]
    if not (story.history or story.now):
        if target.directory is None:
            raise InputError(
                f"no item {item} waits or runs now; for its past, name the run's directory"
            )
        raise InputError(f"the run has no item {item}; {suggest(item, names)}")
    return story


def _in_fleet(store: Store, target: Target, labels: set[str]) -> Iterator[PendingWork]:
    assert target.run_id is not None
    fleet, work = survey_fleet(store), survey_work(store)
    run = work.runs.get(target.run_id)
    if run is None and target.directory is None:
        raise unknown_run(store, target.run_id)
    if run is None or not run.plans:
        return
    try:
        program = Program.model_validate_json(blobs.fetch_piece(store, target.run_id, "program"))
    except blobs.BlobLost:  # The run has just ended, or is being resumed with other code.
        return
    snapshot = _FleetSnapshot(fleet, work, run, join_command(store.address, program.code))
    for name, plan in run.plans.items():
        label = plan.plan_options.label
        place = label | {"arm_key": label.get("arm")}
        for unit in unfinished_units(store, name, labels):
            state = snapshot.state_of(unit, plan.plan_options)
            yield PendingWork.model_validate(unit.model_dump() | place | {"state": state})


@dataclass(frozen=True)
class _FleetSnapshot:
    """The fleet and one run at one moment, from which to say why a unit waits."""

    fleet: Fleet
    work: Workload
    run: RunInFleet
    join: str

    def state_of(self, unit: UnitInFleet, plan_options: PlanOptions) -> str:
        if unit.node:
            seconds = max(0, self.fleet.now - (unit.granted or 0)) / 1000
            return f"running on node {unit.node} for {seconds:.1f} s"
        if not self.run.attended:
            return "waits for the run to be resumed, as it has no coordinator"
        if self.run.paused:
            return "waits because the run is paused"
        if self.fleet.quiet:
            return "waits while nodes reconnect, as Redis is new or was away"
        if blocked_reason := self.fleet.blocked_reason(
            self.run.program, unit.queue, unit.keys, self.join, Needs.decoded(unit.needs)
        ):
            return f"waits: {blocked_reason.reason}"
        if plan_options.confined:
            if not (crew := self._crew_of(plan_options)):
                return "waits because its arm has no crew"
            if blocked_reason := pinned_outside(self.fleet, crew, unit.keys):
                return f"waits: {blocked_reason.reason}"
        holders = {key: held for held in self.work.running.values() for key in held.keys}
        for key in unit.keys:
            if holder := holders.get(key):
                held = f"which item {holder.label} holds on node {holder.node}"
                return f"waits for key {shown_key(key)}, {held}"
        if plan_options.limit and self._running_in(plan_options.share) >= plan_options.limit:
            return f"waits because its arm is at its worker_count of {plan_options.limit}"
        for key in unit.keys:
            if owner := self.fleet.owners.get(key):
                return f"waits for a free slot on node {owner}, which owns {key}"
        if plan_options.confined:
            return f"waits for a free slot in its crew: {', '.join(self._crew_of(plan_options))}"
        if (needs := Needs.decoded(unit.needs)) != ONE_SLOT:
            return f"waits for a node of queue {unit.queue} to have free: {needs}"
        return f"waits for a free slot on queue {unit.queue}"

    def _crew_of(self, plan_options: PlanOptions) -> list[str]:
        tracks = Progress.model_validate_json(self.run.progress).tracks
        return next(
            (t.crew for t in tracks if t.crew and t.label.get("arm") == plan_options.share), []
        )

    def _running_in(self, share: str) -> int:
        plans = {name for name, plan in self.run.plans.items() if plan.plan_options.share == share}
        return sum(unit.plan in plans for unit in self.work.running.values())
