"""Policies compared over many seeds. In each seed, all of them meet the same churn."""

import math
from dataclasses import replace
from statistics import fmean, stdev

from pydantic import BaseModel

from explore_cluster.crews.policies import BUILT_IN
from explore_cluster.crews.scenario import Scenario
from explore_cluster.crews.selectors import BuiltInSelector, Selector
from explore_cluster.runs.spend.reservations import LimiterChannel

BASELINE = "agent"


class PolicyStanding(BaseModel):
    """Means over the seeds, with all arms together."""

    policy: str
    drops: float
    deferred: float
    steps_without_crew: float
    extra_drops: float
    """How many more drops than the heuristic `agent` had with the same seed."""
    extra_drops_interval: tuple[float, float]
    """Student's 95% interval of that mean."""
    fallbacks: int
    """In all seeds together."""


def compare_policies(
    scenario: Scenario, seeds: int, channel: LimiterChannel
) -> list[PolicyStanding]:
    """The built-in policies and the scenario's own, in `seeds` seeds from the scenario's up."""
    contenders = _contenders(scenario)
    figures: dict[str, list[list[int]]] = {name: [] for name in contenders}
    for seed in range(scenario.seed, scenario.seed + seeds):
        events = scenario.schedule(seed)
        for name, selectors in contenders.items():
            results = (
                replace(scenario, seed=seed, selectors=selectors).play(events, channel).results()
            )
            by_arm = (
                (r.drops, r.deferred, r.steps_without_crew, r.sources.get("fallback", 0))
                for r in results
            )
            figures[name].append([sum(column) for column in zip(*by_arm, strict=True)])
    baseline = [drops for drops, *_ in figures[BASELINE]]
    return [_standing(name, rows, baseline) for name, rows in figures.items()]


def _contenders(scenario: Scenario) -> dict[str, dict[str, Selector]]:
    sizes = {arm: selector.provenance.size for arm, selector in scenario.selectors.items()}
    contenders: dict[str, dict[str, Selector]] = {
        policy: {arm: BuiltInSelector(policy, size) for arm, size in sizes.items()}
        for policy in BUILT_IN
    }
    if scenario.recorded is None:  # A run's own answers fit only its own seed.
        own = next(iter(scenario.selectors.values())).provenance
        name = f"agent ({own.model})" if own.backend == "model" else own.policy
        contenders[name] = dict(scenario.selectors)
    return contenders


def _standing(policy: str, rows: list[list[int]], baseline: list[int]) -> PolicyStanding:
    from scipy.special import stdtrit

    drops, deferred, waits, fallbacks = zip(*rows, strict=True)
    extra = [own - theirs for own, theirs in zip(drops, baseline, strict=True)]
    margin = float(stdtrit(len(extra) - 1, 0.975)) * stdev(extra) / math.sqrt(len(extra))
    return PolicyStanding(
        policy=policy,
        drops=fmean(drops),
        deferred=fmean(deferred),
        steps_without_crew=fmean(waits),
        extra_drops=fmean(extra),
        extra_drops_interval=(fmean(extra) - margin, fmean(extra) + margin),
        fallbacks=sum(fallbacks),
    )
