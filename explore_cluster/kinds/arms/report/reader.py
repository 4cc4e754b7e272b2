"""Reading a run of arms."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from explore_cluster.base.text import count, number
from explore_cluster.crews.log import crew_results
from explore_cluster.kinds.arms.inheritance import STARTED_FROM
from explore_cluster.kinds.arms.items import JOB, Identity
from explore_cluster.kinds.arms.origins import UnitId, exported, with_origins
from explore_cluster.kinds.arms.records import AdapterError, UnitEntry
from explore_cluster.kinds.arms.report.across_runs import ComparedArms, ComparedRun, compare_arms
from explore_cluster.kinds.arms.report.comparison import compare
from explore_cluster.kinds.arms.report.findings import FindingIndex, Findings
from explore_cluster.kinds.arms.report.replicates import (
    ArmResult,
    StoredReplicate,
    experiment_of,
    stored_replicates,
)
from explore_cluster.kinds.arms.report.result import ArmsResult
from explore_cluster.kinds.arms.report.verify import VerifiedArms, verify_arms
from explore_cluster.kinds.arms.state import ReplicateState
from explore_cluster.kinds.arms.stopping import MAX_EPOCHS
from explore_cluster.reports.drill_records import ComparedRecord, ComparedTrack, UnitSetbacks
from explore_cluster.reports.item_history import ItemNames, PastResult, PendingWork, planned_state
from explore_cluster.reports.readers import Reader, Rows
from explore_cluster.reports.results import Printed

if TYPE_CHECKING:
    from explore_cluster.reports.html.page import Page

_MOST_FINDINGS = 100


class PastRecord(PastResult):
    raw_value: float
    novel_value: float
    adapter_error: AdapterError | None
    unit_id: str

    def outcome(self) -> str:
        if error := self.adapter_error:
            return f"{error.type}: {error.message} (unit {self.unit_id})"
        return (
            f"novelty {number(self.novel_value)} of {number(self.raw_value)} (unit {self.unit_id})"
        )


class ArmsReader(Reader):
    first_columns = (
        *("arm_key", "replicate", "epoch", "item_id", "family", "is_variant", "variant_spec_id"),
        *("raw_value", "novel_value", "execution_status", "node", "attempt"),
    )

    has_items = True

    def result(self) -> ArmsResult:
        manifest = self.manifest
        experiment = experiment_of(self.directory, manifest)
        cancelled = manifest.reason == "cancelled"
        arms = [
            _without_outages(each.result(experiment, cancelled=cancelled), each)
            for each in self._replicates()
        ]
        comparison = compare(experiment, arms, finished=manifest.status == "passed")
        comparison.verdict += manifest.extension_caveat()
        crews = crew_results(self.directory)
        found = self._index().summaries()
        return ArmsResult._read(
            *(self.directory, self.manifest),
            arms=arms,
            comparison=comparison,
            crews=crews,
            findings=found[:_MOST_FINDINGS],
            finding_counts=Counter(each.kind for each in found),
            started_from=manifest.traits.get(STARTED_FROM),
        )

    def rows(self) -> Rows:
        replicates = list(self._replicates())
        return lambda: (
            row for each in replicates for unit in each.units() for row in exported(*unit)
        )

    def rows_with_items(self) -> Rows:
        replicates = list(self._replicates())
        return lambda: (
            row
            for each in replicates
            for unit in each.units()
            for row in with_origins(self.directory, *unit)
        )

    def findings(self) -> Findings:
        return self._index().findings()

    def rerun(
        self, unit_id: str, *, folder: Path | None, install: bool, confirm: Callable[[str], None]
    ) -> Printed:
        from explore_cluster.kinds.arms.rerun import rerun_unit

        return rerun_unit(
            self.directory, self.manifest, unit_id, folder=folder, install=install, confirm=confirm
        )

    def compare(self, later: Sequence[Self]) -> ComparedArms:
        return compare_arms([each._for_comparing() for each in (self, *later)])

    def compared_tracks(self) -> list[ComparedTrack]:
        replicates = stored_replicates(self.directory, self.manifest)
        return [ComparedTrack(_compared_records(each), _was_limited(each)) for each in replicates]

    def setbacks(self) -> Iterator[UnitSetbacks]:
        for replicate in stored_replicates(self.directory, self.manifest):
            yield from (UnitSetbacks(e.setbacks, e.began) for _, e in replicate.entries())

    def verify(self) -> VerifiedArms:
        return verify_arms(self.directory, self.manifest)

    def page(self) -> "Page":
        from explore_cluster.kinds.arms.report.page import arms_page

        return arms_page(self.directory)

    def past(self, item: str, names: ItemNames) -> Iterator[PastResult]:
        named = UnitId.parse(item)
        for each in self._replicates():
            for unit, entry in each.units():
                for record in entry.records:
                    names.note(record.item_id)
                    if unit == named or item in (
                        record.item_id,
                        *(record.unexecuted_item_ids or ()),
                    ):
                        fields = dict(record) | dict(entry) | _place(each, unit.epoch)
                        yield PastRecord.model_validate(fields | {"unit_id": str(unit)})

    def planned(self, item: str, names: ItemNames) -> Iterator[tuple[PendingWork, str]]:
        """The item's places in saved plans. An episode group's unit has the label of its seed."""
        state = planned_state(self.directory, self.manifest)
        for each in self._replicates():
            for plan, _ in each.history.saved_plans(each.checkpoint):
                place = PendingWork(**_place(each, plan.epoch), state=state)
                for unit in plan.units:
                    job = JOB.validate_json(unit.payload)
                    members = [Identity.of(member.item).item_id for member in job.members]
                    names.note(members[0])
                    if item in members:
                        yield place, unit.label

    def _index(self) -> FindingIndex:
        return FindingIndex(self.directory, self._replicates())

    def _for_comparing(self) -> ComparedRun:
        experiment = experiment_of(self.directory, self.manifest)
        return ComparedRun(self.manifest, experiment, self.result(), self._index().summaries())

    def _replicates(self) -> Iterable[StoredReplicate]:
        return stored_replicates(self.directory, self.manifest)


def _without_outages(result: ArmResult, replicate: StoredReplicate) -> ArmResult:
    """Take refunded epochs off the curve, as the clock was set back to before their outage."""
    given_back = set(ReplicateState.of(replicate.checkpoint, replicate.history).given_back)
    if given_back:
        result.checkpoints = [each for each in result.checkpoints if each.epoch not in given_back]
        result.warnings.append(
            f"an outage took {count(len(given_back), 'epoch')}, which a resume gave back; "
            "the errors stay among the records"
        )
    return result


def _place(replicate: StoredReplicate, epoch: int) -> dict[str, Any]:
    return {"arm_key": replicate.arm_key, "replicate": replicate.replicate, "epoch": epoch}


def _was_limited(replicate: StoredReplicate) -> bool:
    stop = replicate.checkpoint.stop if replicate.checkpoint.finished else None
    return not (stop and (stop.final or stop == MAX_EPOCHS))


def _compared_records(replicate: StoredReplicate) -> Iterator[ComparedRecord]:
    """The records for a drill to compare, up to the first epoch that a deadline or cap cut
    short."""
    arm = f"arm {replicate.arm_key}/{replicate.replicate}"
    for epoch in range(1, replicate.checkpoint.epoch + 1):
        records = [
            r for entry in replicate.history.entries(epoch, UnitEntry) for r in entry.records
        ]
        if any(record.execution_status == "skipped" for record in records):
            return
        for record in records:
            place = f"item {record.item_id} in epoch {epoch} of {arm}"
            yield ComparedRecord.of(place, record.exported(), {"duration_minutes"})
