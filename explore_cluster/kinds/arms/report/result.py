"""The result of a run of arms, and how a terminal shows it."""

from collections import Counter
from collections.abc import Iterator

from rich.console import RenderableType

from explore_cluster.base.statistics import interquartile_mean
from explore_cluster.base.text import count, number
from explore_cluster.crews.history import CrewResult
from explore_cluster.kinds.arms.report.comparison import (
    ArmComparison,
    Comparison,
    counted_replicates,
)
from explore_cluster.kinds.arms.report.replicates import ArmResult
from explore_cluster.reports.comparison import Estimate
from explore_cluster.reports.crews import crew_parts
from explore_cluster.reports.results import RunResult
from explore_cluster.reports.terminal import line, spend_parts, table

_MOST_WARNINGS = 20


class ArmsResult(RunResult):
    arms: list[ArmResult]
    comparison: Comparison
    crews: list[CrewResult]
    """For each arm that has one, over all its replicates."""

    def _verdict(self) -> str:
        return self.comparison.verdict

    def _parts(self) -> Iterator[RenderableType]:
        comparison = self.comparison
        if comparison.arms:
            several = any(arm.replicates > 1 for arm in comparison.arms)
            judged = [">area"] if comparison.metric == "area" else []
            columns = [
                "arm",
                ">novelty",
                *judged,
                ">epochs",
                ">units",
                ">families",
                ">errors",
                "stopped by",
            ]
            yield line("")
            yield table(columns, (_arm_row(self, arm) for arm in comparison.arms))
            if several:
                yield line(
                    "Interquartile means over replicates, with 95% intervals; errors are summed.",
                    "dim",
                )
            yield line("")
        yield from crew_parts(self.crews)
        yield from spend_parts(self.spend, comparison.novelty_per_usd())
        if len({arm.arm_key for arm in self.arms}) > 1:
            yield line(comparison.verdict, "bold")
        yield from (line(f"Note: {note}", "yellow") for note in _notes(self))


def _arm_row(result: ArmsResult, arm: ArmComparison) -> list[str]:
    own = [each for each in result.arms if each.arm_key == arm.arm_key and each.has_begun]
    counted = counted_replicates(own, arm.arm_key)
    stops = Counter(each.stop_reason or "(unfinished)" for each in own)
    return [
        arm.arm_key,
        _estimate(arm.endpoint),
        *([_estimate(arm.area)] if result.comparison.metric == "area" else []),
        f"{interquartile_mean([each.epoch_count for each in counted]):,.0f}",
        f"{interquartile_mean([each.unit_count for each in counted]):,.0f}",
        number(arm.coverage_count) + (f" ({arm.coverage_share:.0%})" if arm.coverage_share else ""),
        f"{sum(each.error_count for each in own):,}",
        ", ".join(f"{why} ×{times}" if len(own) > 1 else why for why, times in stops.most_common()),
    ]


def _estimate(estimate: Estimate) -> str:
    if estimate.low is None or estimate.high is None:
        return number(estimate.iqm)
    return f"{number(estimate.iqm)} ({number(estimate.low)}–{number(estimate.high)})"


def _notes(result: ArmsResult) -> Iterator[str]:
    if skipped := sum(arm.skipped_count for arm in result.arms):
        yield f"{count(skipped, 'item')} met a deadline or a spend cap, and so ended as skipped."
    if errors := sum(arm.error_count for arm in result.arms):
        yield f"{count(errors, 'error record')}; `report` lists them, and `explain` has tracebacks."
    warnings = dict.fromkeys(f"arm {a.arm_key}: {text}" for a in result.arms for text in a.warnings)
    yield from list(warnings)[:_MOST_WARNINGS]
