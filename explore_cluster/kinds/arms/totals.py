"""A replicate's running totals, and the point that each boundary adds to its curve.

Totals are dataclasses because every record updates them, and assigning to a model is slow.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from pydantic import BaseModel

from explore_cluster.kinds.arms.objective import Objective
from explore_cluster.kinds.arms.records import Record, UnitEntry

_PLACES = 9  # So that weights of 0.1 and 0.2 come to 0.3.


@dataclass(slots=True)
class ExecutionMetrics:
    shared_prefix_compute_minutes: float = 0
    episode_suffix_compute_minutes: float = 0
    standalone_compute_minutes: float = 0
    effective_compute_minutes: float = 0
    avoided_recompute_minutes: float = 0
    successful_avoided_recompute_minutes: float = 0
    episode_group_count: int = 0
    episode_count: int = 0
    episode_error_count: int = 0

    def add(self, records: list[Record]) -> None:
        """Count the records of one unit."""
        prefix, suffixes, failures = 0.0, 0, 0
        for record in records:
            minutes = record.duration_minutes
            self.effective_compute_minutes += minutes
            if record.record_kind == "standalone":
                self.standalone_compute_minutes += minutes
            elif record.record_kind == "shared_prefix":
                prefix += minutes
            else:
                self.episode_suffix_compute_minutes += minutes
                suffixes, failures = suffixes + 1, failures + record.failed
        if records[0].execution_group_id is not None:
            self.shared_prefix_compute_minutes += prefix
            self.avoided_recompute_minutes += prefix * max(0, suffixes - 1)
            self.successful_avoided_recompute_minutes += prefix * max(0, suffixes - failures - 1)
            self.episode_group_count += 1
            self.episode_count += suffixes
            self.episode_error_count += failures


@dataclass(slots=True)
class FamilyTotals:
    record_count: int = 0
    error_count: int = 0
    raw_value: float = 0
    novel_value: float = 0
    covered_at_minute: float | None = None


@dataclass(slots=True)
class NodeTotals:
    unit_count: int = 0
    error_count: int = 0
    busy_minutes: float = 0


@dataclass(slots=True)
class Best:
    """The best value of the objective so far, and the first record that had it."""

    value: float
    epoch: int
    position: int
    number: int
    """Among its unit's records."""


class CurvePoint(BaseModel):
    epoch: int
    elapsed_minutes: float
    raw_value_cum: float
    novel_value_cum: float
    coverage_count: int
    variant_records_cum: int
    unit_count_cum: int
    error_count_cum: int
    requested_worker_minutes: float
    execution_metrics: ExecutionMetrics
    best_objective: float | None = None


@dataclass(slots=True)
class Totals:
    raw_value: float = 0
    novel_value: float = 0
    seen_keys: int = 0
    unit_count: int = 0
    record_count: int = 0
    """Skipped records are counted apart."""
    variant_records: int = 0
    error_count: int = 0
    skipped_count: int = 0
    execution_metrics: ExecutionMetrics = field(default_factory=ExecutionMetrics)
    families: dict[str, FamilyTotals] = field(default_factory=dict)
    nodes: dict[str, NodeTotals] = field(default_factory=dict)
    best: Best | None = None
    missing_objective_count: int = 0

    @property
    def coverage_count(self) -> int:
        return sum(family.covered_at_minute is not None for family in self.families.values())

    def add(self, entries: Iterable[UnitEntry], new_keys: int, minute: float) -> None:
        """Add an epoch whose records the ledger has already credited."""
        self.seen_keys += new_keys
        for entry in entries:
            self.execution_metrics.add(entry.records)
            for record in entry.records:
                self._add_record(record, minute)
            if entry.node is not None:
                self._add_unit(entry, entry.node)
        _round_values(self)
        for family in self.families.values():
            _round_values(family)

    def rank(self, entries: Iterable[UnitEntry], epoch: int, objective: Objective | None) -> bool:
        """Look for a better value of the objective in an epoch. Returns whether there was one."""
        if objective is None:
            return False
        before = self.best
        for position, entry in enumerate(entries):
            for number, record in enumerate(entry.records):
                if record.execution_status == "skipped":
                    continue
                if (value := objective.value_of(record)) is None:
                    is_item = record.failed or record.record_kind != "shared_prefix"
                    self.missing_objective_count += is_item
                elif self.best is None or objective.sign * (value - self.best.value) > 0:
                    self.best = Best(value, epoch, position, number)
        return self.best is not before

    def point(self, epoch: int, minute: float, worker_minutes: float) -> CurvePoint:
        return CurvePoint(
            epoch=epoch,
            elapsed_minutes=minute,
            raw_value_cum=self.raw_value,
            novel_value_cum=self.novel_value,
            coverage_count=self.coverage_count,
            variant_records_cum=self.variant_records,
            unit_count_cum=self.unit_count,
            error_count_cum=self.error_count,
            requested_worker_minutes=worker_minutes,
            execution_metrics=replace(self.execution_metrics),
            best_objective=self.best.value if self.best else None,
        )

    def _add_record(self, record: Record, minute: float) -> None:
        if record.execution_status == "skipped":
            self.skipped_count += 1
            return
        family = self.families.get(record.family)
        if family is None:
            family = self.families[record.family] = FamilyTotals()
        failed = record.failed
        for totals in (self, family):
            totals.record_count += 1
            totals.error_count += failed
            totals.raw_value += record.raw_value
            totals.novel_value += record.novel_value
        self.variant_records += record.is_variant
        if family.covered_at_minute is None and not failed:
            family.covered_at_minute = minute

    def _add_unit(self, entry: UnitEntry, name: str) -> None:
        self.unit_count += 1
        node = self._node(name)
        node.unit_count += 1
        node.error_count += any(record.failed for record in entry.records)
        node.busy_minutes += entry.seconds / 60
        for setback in entry.setbacks:
            self._node(setback.node).error_count += 1

    def _node(self, name: str) -> NodeTotals:
        return self.nodes.get(name) or self.nodes.setdefault(name, NodeTotals())


def _round_values(totals: Totals | FamilyTotals) -> None:
    totals.raw_value = round(totals.raw_value, _PLACES)
    totals.novel_value = round(totals.novel_value, _PLACES)
