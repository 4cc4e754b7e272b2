"""The replicates of a stored run, as of their last boundaries."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from explore_cluster.kinds.arms.experiment import ArmsExperiment, replicate_folder
from explore_cluster.kinds.arms.origins import UnitId, with_origins
from explore_cluster.kinds.arms.records import UnitEntry
from explore_cluster.kinds.arms.state import EpochSummary, ReplicateState
from explore_cluster.kinds.arms.totals import (
    Best,
    CurvePoint,
    ExecutionMetrics,
    FamilyTotals,
    NodeTotals,
)
from explore_cluster.kinds.arms.variants import SpecChoice
from explore_cluster.runs.caps import SPEND_EXHAUSTED, ArmSpend
from explore_cluster.runs.storage.directory import MANIFEST, RunDirectory, reading
from explore_cluster.runs.storage.history import History
from explore_cluster.runs.storage.manifest import Manifest
from explore_cluster.runs.tracks import Checkpoint


class VariantChoice(SpecChoice):
    epoch: int


class ArmResult(BaseModel):
    """One replicate of one arm."""

    arm_key: str
    replicate: int
    planner: str
    budget_minutes: float
    stop_reason: str | None
    epoch_count: int
    elapsed_minutes: float
    raw_value_total: float
    novel_value_total: float
    variant_records_total: int
    coverage_count: int
    unit_count: int
    record_count: int
    error_count: int
    skipped_count: int
    requested_worker_minutes: float
    execution_metrics: ExecutionMetrics
    families: dict[str, FamilyTotals]
    nodes: dict[str, NodeTotals]
    variants: list[VariantChoice]
    warnings: list[str]
    checkpoints: list[CurvePoint]
    spend: ArmSpend = ArmSpend()
    best_objective: float | None = None
    best_record: dict[str, Any] | None = None
    """The first record with that value, and its `origin`."""
    missing_objective_count: int = 0
    """Records that have no finite value of the objective, errors among them."""

    @property
    def has_finished(self) -> bool:
        unstarted = self.stop_reason == SPEND_EXHAUSTED and not self.epoch_count
        return self.stop_reason not in (None, "cancelled") and not unstarted

    @property
    def has_begun(self) -> bool:
        return self.epoch_count > 0 or self.has_finished


@dataclass(frozen=True)
class StoredReplicate:
    arm_key: str
    replicate: int
    history: History
    checkpoint: Checkpoint
    spend: ArmSpend

    def entries(self) -> Iterator[tuple[int, UnitEntry]]:
        """Each entry and its epoch, in fold order."""
        for epoch in range(1, self.checkpoint.epoch + 1):
            for entry in self.history.entries(epoch, UnitEntry):
                yield epoch, entry

    def units(self) -> Iterator[tuple[UnitId, UnitEntry]]:
        """The same, with each entry's id."""
        for epoch in range(1, self.checkpoint.epoch + 1):
            for position, entry in enumerate(self.history.entries(epoch, UnitEntry)):
                yield UnitId(self.arm_key, self.replicate, epoch, position), entry

    def result(self, experiment: ArmsExperiment, *, cancelled: bool) -> ArmResult:
        checkpoint, arm = self.checkpoint, experiment.arms[self.arm_key]
        state = ReplicateState.of(checkpoint, self.history)
        summaries = [self.history.summary(n, EpochSummary) for n in range(1, checkpoint.epoch + 1)]
        unfinished = "cancelled" if cancelled else None
        totals = state.totals
        return ArmResult(
            arm_key=self.arm_key,
            replicate=self.replicate,
            planner=arm.planner,
            budget_minutes=arm.budget_minutes,
            stop_reason=checkpoint.stop.reason
            if checkpoint.stop and checkpoint.finished
            else unfinished,
            epoch_count=checkpoint.epoch,
            elapsed_minutes=checkpoint.seconds / 60,
            raw_value_total=totals.raw_value,
            novel_value_total=totals.novel_value,
            variant_records_total=totals.variant_records,
            coverage_count=totals.coverage_count,
            unit_count=totals.unit_count,
            record_count=totals.record_count,
            error_count=totals.error_count,
            skipped_count=totals.skipped_count,
            requested_worker_minutes=state.worker_minutes,
            execution_metrics=totals.execution_metrics,
            families=totals.families,
            nodes=totals.nodes,
            variants=[
                VariantChoice(**dict(c), epoch=s.point.epoch) for s in summaries for c in s.variants
            ],
            warnings=list(dict.fromkeys(warning for s in summaries for warning in s.warnings)),
            checkpoints=[summary.point for summary in summaries],
            spend=self.spend,
            best_objective=totals.best.value if totals.best else None,
            best_record=self._record(totals.best) if totals.best else None,
            missing_objective_count=totals.missing_objective_count,
        )

    def _record(self, best: Best) -> dict[str, Any]:
        (entry,) = self.history.entries_at(best.epoch, {best.position}, UnitEntry).values()
        unit = UnitId(self.arm_key, self.replicate, best.epoch, best.position)
        return list(with_origins(self.history.directory, unit, entry))[best.number]


def experiment_of(directory: RunDirectory, manifest: Manifest) -> ArmsExperiment:
    with reading(directory / MANIFEST):
        return ArmsExperiment.model_validate(manifest.experiment)


def stored_replicates(directory: RunDirectory, manifest: Manifest) -> Iterator[StoredReplicate]:
    """In the order in which they run."""
    experiment = experiment_of(directory, manifest)
    for replicate in range(experiment.replicates):
        for key in experiment.arms:
            folder = replicate_folder(key, replicate)
            history, spend = History(directory, folder), manifest.spend_by_track.get(folder)
            yield StoredReplicate(
                key, replicate, history, history.read_checkpoint(), spend or ArmSpend()
            )
