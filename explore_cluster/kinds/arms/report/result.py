"""The result of a run of arms, and how a terminal shows it."""

import json
from collections import Counter
from collections.abc import Callable, Iterator

from rich.console import RenderableType

from explore_cluster.base.statistics import interquartile_mean
from explore_cluster.base.text import count, number, precise, shortened
from explore_cluster.crews.history import CrewResult
from explore_cluster.kinds.arms.report.comparison import (
    ArmComparison,
    Comparison,
    counted_replicates,
)
from explore_cluster.kinds.arms.report.findings import FindingSummary, findings_table, tally_of
from explore_cluster.kinds.arms.report.replicates import ArmResult
from explore_cluster.kinds.arms.sightings import FindingKind
from explore_cluster.reports.comparison import Estimate
from explore_cluster.reports.crews import crew_parts
from explore_cluster.reports.results import RunResult
from explore_cluster.reports.terminal import line, spend_parts, table

_MOST_WARNINGS = 20
_MOST_FINDINGS = 10
_WIDEST_ITEM = 300


class ArmsResult(RunResult):
    arms: list[ArmResult]
    comparison: Comparison
    crews: list[CrewResult]
    """For each arm that has one, over all its replicates."""
    findings: list[FindingSummary] = []
    """The first 100. The command `findings` has them all, with their records."""
    finding_counts: dict[FindingKind, int] = {}
    started_from: str | None = None
    """The id of the run that `--from` named."""

    def _verdict(self) -> str:
        return self.comparison.verdict

    def _parts(self) -> Iterator[RenderableType]:
        comparison = self.comparison
        if self.findings:
            yield line(f"\n{tally_of(self.finding_counts)}", "bold")
            yield findings_table(self.findings[:_MOST_FINDINGS])
            rest = sum(self.finding_counts.values()) > _MOST_FINDINGS
            yield line(
                f"`findings` lists them{' all' * rest} with their items; `rerun` repeats one.",
                "dim",
            )
        if comparison.arms:
            measures = measure_columns(comparison)
            columns = [f">{name}" for name in (*measures, "epochs", "units", "families", "errors")]
            rows = (
                [arm.arm_key, *(shown(arm) for shown in measures.values()), *_work_of(self, arm)]
                for arm in comparison.arms
            )
            yield line("")
            yield table(["arm", *columns, "stopped by"], rows)
            if any(arm.replicates > 1 for arm in comparison.arms):
                yield line(
                    "Interquartile means over replicates, with 95% intervals; errors are summed.",
                    "dim",
                )
            yield line("")
        for best in best_replicates(self)[:1]:
            assert best.best_record
            assert comparison.objective
            origin, value = best.best_record["origin"], precise(best.best_objective)
            item = shortened(json.dumps(origin["item"], ensure_ascii=False), _WIDEST_ITEM)
            yield line(
                f"Best {comparison.objective.field}: {value}, in unit {origin['id']}: {item}"
            )
        yield from crew_parts(self.crews)
        yield from spend_parts(self.spend, comparison.novelty_per_usd())
        if len({arm.arm_key for arm in self.arms}) > 1:
            yield line(comparison.verdict, "bold")
        yield from (line(f"Note: {note}", "yellow") for note in _notes(self))


def best_replicates(result: ArmsResult) -> list[ArmResult]:
    """Those that have a value of the objective, the best first."""
    sign = result.comparison.objective.sign if result.comparison.objective else 1
    valued = (each for each in result.arms if each.best_record)
    return sorted(valued, key=lambda each: -sign * (each.best_objective or 0))


def measure_columns(comparison: Comparison) -> dict[str, Callable[[ArmComparison], str]]:
    columns: dict[str, Callable[[ArmComparison], str]] = {}
    if comparison.objective:
        columns[f"best {comparison.objective.field}"] = lambda arm: _estimate(arm.objective)
    if comparison.has_novelty():
        columns["novelty"] = lambda arm: _estimate(arm.endpoint)
    if comparison.metric == "area":
        columns["area"] = lambda arm: _estimate(arm.area)
    return columns


def _work_of(result: ArmsResult, arm: ArmComparison) -> list[str]:
    own = [each for each in result.arms if each.arm_key == arm.arm_key and each.has_begun]
    counted = counted_replicates(own, arm.arm_key)
    stops = Counter(each.stop_reason or "(unfinished)" for each in own)
    return [
        f"{interquartile_mean([each.epoch_count for each in counted]):,.0f}",
        f"{interquartile_mean([each.unit_count for each in counted]):,.0f}",
        number(arm.coverage_count) + (f" ({arm.coverage_share:.0%})" if arm.coverage_share else ""),
        f"{sum(each.error_count for each in own):,}",
        ", ".join(f"{why} ×{times}" if len(own) > 1 else why for why, times in stops.most_common()),
    ]


def _estimate(estimate: Estimate | None) -> str:
    if estimate is None:
        return "none"
    if estimate.low is None or estimate.high is None:
        return number(estimate.iqm)
    dash = "–" if estimate.low >= 0 else " to "
    return f"{number(estimate.iqm)} ({number(estimate.low)}{dash}{number(estimate.high)})"


def missing_values(result: ArmsResult) -> Iterator[str]:
    objective = result.comparison.objective
    if objective and (missing := sum(arm.missing_objective_count for arm in result.arms)):
        records = count(missing, "record")
        yield f'{records} had no finite number in "{objective.field}", and ranked last.'


def _notes(result: ArmsResult) -> Iterator[str]:
    if skipped := sum(arm.skipped_count for arm in result.arms):
        yield f"{count(skipped, 'item')} met a deadline or a spend cap, and so ended as skipped."
    if errors := sum(arm.error_count for arm in result.arms):
        yield f"{count(errors, 'error record')}; `report` lists them, and `explain` has tracebacks."
    yield from missing_values(result)
    warnings = dict.fromkeys(f"arm {a.arm_key}: {text}" for a in result.arms for text in a.warnings)
    yield from list(warnings)[:_MOST_WARNINGS]
