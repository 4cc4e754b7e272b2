"""The arms as a report shows them."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

from explore_cluster.kinds.arms.report.comparison import ArmComparison, counted_replicates
from explore_cluster.kinds.arms.report.replicates import ArmResult
from explore_cluster.kinds.arms.report.result import ArmsResult
from explore_cluster.reports.comparison import Estimate
from explore_cluster.reports.html.charts import GREY, PALETTE
from explore_cluster.reports.html.page import TableCell


@dataclass(frozen=True)
class ShownArm:
    key: str
    color: str
    summary: ArmComparison
    judged: Estimate | None
    replicates: list[ArmResult]
    """Those that the summary counts."""

    @property
    def plotted(self) -> bool:
        return self.color != GREY

    @property
    def cell(self) -> TableCell:
        return TableCell(self.key, color=self.color)

    @cached_property
    def family_novelty(self) -> dict[str, float]:
        """Means over replicates, so that the families add up to the whole."""
        means: dict[str, float] = defaultdict(float)
        for replicate in self.replicates:
            for name, family in replicate.families.items():
                means[name] += family.novel_value / len(self.replicates)
        return dict(means)


def shown_arms(result: ArmsResult) -> list[ShownArm]:
    """The arms that have results, best first. As many of the best as there are colours get one."""
    comparison = result.comparison
    judged = {arm.arm_key: getattr(arm, comparison.metric) for arm in comparison.arms}
    ranked = comparison.ranked()
    best = {arm.arm_key for arm in ranked[: len(PALETTE)]}
    # In the file's order, so that an arm keeps its colour from one run to the next.
    colors = dict(zip((key for key in judged if key in best), PALETTE, strict=False))
    return [
        ShownArm(
            key=arm.arm_key,
            color=colors.get(arm.arm_key, GREY),
            summary=arm,
            judged=judged[arm.arm_key],
            replicates=counted_replicates(result.arms, arm.arm_key),
        )
        for arm in ranked
    ]
