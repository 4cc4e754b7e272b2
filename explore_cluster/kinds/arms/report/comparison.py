"""Which arm won, if the replicates can tell."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence

from pydantic import BaseModel

from explore_cluster.base.statistics import interquartile_mean
from explore_cluster.base.text import count, duration, number
from explore_cluster.kinds.arms.experiment import ArmsExperiment, Metric
from explore_cluster.kinds.arms.objective import Objective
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

_MEASURES = {"endpoint": "final novelty", "area": "area under the novelty curve"}


class ArmComparison(BaseModel):
    """Figures without an interval are interquartile means too.

    Errors, missing values and nodes are sums, over unfinished replicates as well.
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
    objective: Estimate | None = None
    """Of the best value of each replicate that has one. In the tests, the others rank last."""
    missing_objective_count: int = 0


class Comparison(BaseModel):
    metric: Metric
    winner: str | None
    verdict: str
    """The winner or why there is none, in a sentence."""
    arms: list[ArmComparison]
    pairs: list[Pair]
    objective: Objective | None = None

    @property
    def measure(self) -> str:
        return _measure(self.metric, self.objective)

    def novelty_per_usd(self) -> dict[str, float | None]:
        return {arm.arm_key: arm.novelty_per_usd for arm in self.arms}

    def has_novelty(self) -> bool:
        """Whether it is worth showing: records with an objective may report none."""
        return self.metric != "objective" or any(arm.raw_value for arm in self.arms)

    def scores(self, arm: ArmComparison) -> list[float]:
        """What each counted replicate is judged on, so that higher is better."""
        if self.objective is None or self.metric != "objective":
            return list(getattr(arm, self.metric).values)
        known = [self.objective.sign * v for v in (arm.objective.values if arm.objective else ())]
        return known + [-math.inf] * (arm.replicates - len(known))

    def ranked(self) -> list[ArmComparison]:
        return sorted(self.arms, key=lambda arm: -interquartile_mean(self.scores(arm)))


def compare(
    experiment: ArmsExperiment,
    results: Sequence[ArmResult],
    *,
    finished: bool,
    objection: str | None = None,
) -> Comparison:
    """`objection` is a reason of the caller's to name no winner."""
    arms = []
    for key in experiment.arms:
        own = [result for result in results if result.arm_key == key]
        if counted_replicates(own, key):
            arms.append(_summarise(experiment, key, own))
    comparison = Comparison(
        metric=experiment.winner_by,
        objective=experiment.objective,
        arms=arms,
        pairs=[],
        winner=None,
        verdict="",
    )
    comparison.pairs = judge_pairs({arm.arm_key: comparison.scores(arm) for arm in arms})
    if not (objection := objection or _objection(experiment, results, finished)):
        comparison.winner = clear_winner([arm.arm_key for arm in arms], comparison.pairs)
    comparison.verdict = objection or _verdict(comparison)
    return comparison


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
    best = [r.best_objective for r in results if r.best_objective is not None]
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
        objective=Estimate.of(best, experiment.seed) if best else None,
        missing_objective_count=sum(result.missing_objective_count for result in own),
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
    sizes = {arm.epoch_size for arm in arms.values() if arm.epoch_size}
    if capped and len(sizes) > 1 and any(":" in arm.planner for arm in arms.values()):
        return "No winner: the arms had unequal budgets, as their epoch_size differs."
    broke = any(result.stop_reason == SPEND_EXHAUSTED for result in results)
    if broke and len({arm.spend.model_dump_json() for arm in arms.values()}) > 1:
        return "No winner: the arms had unequal budgets, as they stopped at different spend caps."
    objective = experiment.objective if experiment.winner_by == "objective" else None
    if objective and all(result.best_objective is None for result in results):
        return f'No winner: no record has a finite number in "{objective.field}".'
    if experiment.replicates < FEWEST_REPLICATES:
        return (
            f"No winner: a verdict needs at least {FEWEST_REPLICATES} replicates, and this run has "
            f"{experiment.replicates}; with fewer, chance too often looks like a difference."
        )
    return None


def _measure(metric: Metric, objective: Objective | None) -> str:
    if objective and metric == "objective":
        return f"{'lowest' if objective.goal == 'minimize' else 'highest'} {objective.field}"
    return _MEASURES[metric]


def _verdict(comparison: Comparison) -> str:
    pairs, winner, measure = comparison.pairs, comparison.winner, comparison.measure
    arms = {arm.arm_key: arm for arm in comparison.ranked()}
    leader = winner or next(iter(arms))
    p_values = {
        pair.second if pair.first == leader else pair.first: pair.p_holm
        for pair in pairs
        if leader in (pair.first, pair.second)
    }
    rivals, size = [key for key in arms if key in p_values], arms[leader].replicates

    def shown(key: str) -> str:
        estimate: Estimate | None = getattr(arms[key], comparison.metric)
        if estimate is None:
            return "no value"
        lacking = arms[key].replicates - len(estimate.values)
        return number(estimate.iqm) + (f" and {lacking:,} with no value" if lacking else "")

    if winner:
        return (
            f"{winner} wins on {measure}: {shown(winner)} against {shown(rivals[0])} for "
            f"{rivals[0]}{', the next best' if len(rivals) > 1 else ''}, over "
            f"{count(size, 'replicate')} (p = {max(p_values.values()):.2g})."
        )
    closest = max(rivals, key=p_values.__getitem__)
    # 2 ÷ (2n choose n) is the least p-value that n replicates of each arm can give.
    needed = next(
        n for n in itertools.count(1) if 2 * len(pairs) / math.comb(2 * n, n) < SIGNIFICANCE
    )
    advice = f"; {len(arms)} arms need at least {needed} replicates" if size < needed else ""
    return (
        f"No winner: on {measure}, {leader} ({shown(leader)}) cannot be told from {closest} "
        f"({shown(closest)}) with {count(size, 'replicate')} (p = {p_values[closest]:.2g}){advice}."
    )
