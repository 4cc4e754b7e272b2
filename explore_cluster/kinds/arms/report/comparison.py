"""Which arm won, if the replicates can tell."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Literal

from pydantic import BaseModel

from explore_cluster.base.statistics import interquartile_mean
from explore_cluster.base.text import count, duration, number
from explore_cluster.kinds.arms.experiment import ArmsExperiment
from explore_cluster.kinds.arms.report.replicates import ArmResult
from explore_cluster.kinds.arms.totals import NodeTotals
from explore_cluster.reports.comparison import (
    FEWEST_REPLICATES,
    SIGNIFICANCE,
    Estimate,
    Pair,
    clear_winner,
    judge_pairs,
)
from explore_cluster.runs.caps import SPEND_EXHAUSTED

MEASURES = {"endpoint": "final novelty", "area": "area under the novelty curve"}


class ArmComparison(BaseModel):
    """Figures without an interval are interquartile means too.

    Errors and nodes are sums, over unfinished replicates as well.
    """

    arm_key: str
    replicates: int
    """How many are counted: those that have finished, or if none has, those that have begun."""
    endpoint: Estimate
    area: Estimate
    """Novelty × minutes."""
    raw_value: float
    coverage_count: float
    coverage_share: float | None
    novelty_per_worker_minute: float | None
    novelty_per_compute_minute: float | None
    novelty_per_usd: float | None
    error_count: int
    nodes: dict[str, NodeTotals]


class Comparison(BaseModel):
    metric: Literal["endpoint", "area"]
    winner: str | None
    verdict: str
    """The winner or why there is none, in a sentence."""
    arms: list[ArmComparison]
    pairs: list[Pair]

    def novelty_per_usd(self) -> dict[str, float | None]:
        return {arm.arm_key: arm.novelty_per_usd for arm in self.arms}


def compare(
    experiment: ArmsExperiment, results: Sequence[ArmResult], *, finished: bool
) -> Comparison:
    arms = []
    for key in experiment.arms:
        own = [result for result in results if result.arm_key == key]
        if counted_replicates(own, key):
            arms.append(_summarise(experiment, key, own))
    judged: dict[str, Estimate] = {arm.arm_key: getattr(arm, experiment.winner_by) for arm in arms}
    pairs = judge_pairs({key: estimate.values for key, estimate in judged.items()})
    objection = _objection(experiment, results, finished)
    winner = None if objection else clear_winner(list(judged), pairs)
    verdict = objection or _verdict(MEASURES[experiment.winner_by], judged, pairs, winner)
    return Comparison(
        metric=experiment.winner_by, winner=winner, verdict=verdict, arms=arms, pairs=pairs
    )


def counted_replicates(results: Sequence[ArmResult], key: str) -> list[ArmResult]:
    """An arm's finished replicates, or if there are none, those that have begun.

    The two are never mixed, as an unfinished replicate would lower the mean.
    """
    begun = [result for result in results if result.arm_key == key and result.has_begun]
    return [result for result in begun if result.has_finished] or begun


def area_under_curve(result: ArmResult) -> float:
    """The area under the novelty curve. Novelty counts from its boundary until the budget ends."""
    area, before = 0.0, 0.0
    for point in result.checkpoints:
        minutes_left = max(0, result.budget_minutes - point.elapsed_minutes)
        area += (point.novel_value_cum - before) * minutes_left
        before = point.novel_value_cum
    return area


def _summarise(experiment: ArmsExperiment, key: str, own: Sequence[ArmResult]) -> ArmComparison:
    results = counted_replicates(own, key)

    def novelty_per(cost: Callable[[ArmResult], float]) -> float | None:
        rates = [r.novel_value_total / cost(r) for r in results if cost(r) > 1e-12]
        return interquartile_mean(rates) if rates else None

    nodes: dict[str, NodeTotals] = defaultdict(NodeTotals)
    for name, totals in (each for result in own for each in result.nodes.items()):
        nodes[name].unit_count += totals.unit_count
        nodes[name].error_count += totals.error_count
        nodes[name].busy_minutes += totals.busy_minutes
    coverage = interquartile_mean([result.coverage_count for result in results])
    families = experiment.coverage_denominator
    return ArmComparison(
        arm_key=key,
        replicates=len(results),
        endpoint=Estimate.of([result.novel_value_total for result in results], experiment.seed),
        area=Estimate.of([area_under_curve(result) for result in results], experiment.seed),
        raw_value=interquartile_mean([result.raw_value_total for result in results]),
        coverage_count=coverage,
        coverage_share=coverage / families if families else None,
        novelty_per_worker_minute=novelty_per(lambda result: result.requested_worker_minutes),
        novelty_per_compute_minute=novelty_per(
            lambda r: r.execution_metrics.effective_compute_minutes
        ),
        novelty_per_usd=novelty_per(lambda result: result.spend.cost_usd),
        error_count=sum(result.error_count for result in own),
        nodes=dict(sorted(nodes.items())),
    )


def _objection(
    experiment: ArmsExperiment, results: Sequence[ArmResult], finished: bool
) -> str | None:
    """Why no winner may be named whatever the scores are, if there is such a reason."""
    arms = experiment.arms
    if len(arms) == 1:
        return "No winner: there is only one arm, so there is nothing to compare."
    if not finished:
        return "No winner yet: the run has not finished, and a verdict taken early is often false."
    if len({arm.budget_minutes for arm in arms.values()}) > 1:
        budgets = ", ".join(f"{key} {duration(arm.budget_minutes)}" for key, arm in arms.items())
        return f"No winner: the arms had unequal budgets ({budgets})."
    capped = any(result.stop_reason == "max_epochs" for result in results)
    if capped and len({arm.max_epochs for arm in arms.values()}) > 1:
        return "No winner: the arms had unequal budgets, as they stopped at different max_epochs."
    broke = any(result.stop_reason == SPEND_EXHAUSTED for result in results)
    if broke and len({arm.spend.model_dump_json() for arm in arms.values()}) > 1:
        return "No winner: the arms had unequal budgets, as they stopped at different spend caps."
    if experiment.replicates < FEWEST_REPLICATES:
        return (
            f"No winner: a verdict needs at least {FEWEST_REPLICATES} replicates, and this run has "
            f"{experiment.replicates}; with fewer, chance too often looks like a difference."
        )
    return None


def _verdict(
    measure: str, judged: dict[str, Estimate], pairs: list[Pair], winner: str | None
) -> str:
    leader = winner or max(judged, key=lambda key: judged[key].iqm)
    rivals = {
        pair.second if pair.first == leader else pair.first: pair.p_holm
        for pair in pairs
        if leader in (pair.first, pair.second)
    }
    size, own = len(judged[leader].values), number(judged[leader].iqm)
    if winner:
        second = max(rivals, key=lambda key: judged[key].iqm)
        return (
            f"{winner} wins on {measure}: {own} against {number(judged[second].iqm)} for {second}"
            f"{', the next best' if len(rivals) > 1 else ''}, over {count(size, 'replicate')} "
            f"(p = {max(rivals.values()):.2g})."
        )
    closest = max(rivals, key=lambda key: (rivals[key], judged[key].iqm))
    # 2 ÷ (2n choose n) is the least p-value that n replicates of each arm can give.
    needed = next(
        n for n in itertools.count(1) if 2 * len(pairs) / math.comb(2 * n, n) < SIGNIFICANCE
    )
    advice = f"; {len(judged)} arms need at least {needed} replicates" if size < needed else ""
    return (
        f"No winner: on {measure}, {leader} ({own}) cannot be told from {closest} "
        f"({number(judged[closest].iqm)}) with {count(size, 'replicate')} "
        f"(p = {rivals[closest]:.2g}){advice}."
    )
