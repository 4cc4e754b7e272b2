"""Comparing samples of any measure: estimates, corrected pairwise tests, and a clear winner."""

import itertools
from collections.abc import Sequence

from pydantic import BaseModel

from explore_cluster.base.statistics import (
    bootstrap_interval,
    holm,
    interquartile_mean,
    mann_whitney,
)

FEWEST_REPLICATES = 5
SIGNIFICANCE = 0.05


class Estimate(BaseModel):
    """An interquartile mean over replicates, with a 95% bootstrap interval if it has several."""

    iqm: float
    low: float | None
    high: float | None
    values: list[float]

    @classmethod
    def of(cls, values: list[float], seed: int) -> "Estimate":
        low, high = bootstrap_interval(values, seed) if len(values) > 1 else (None, None)
        return cls(iqm=interquartile_mean(values), low=low, high=high, values=values)


class Pair(BaseModel):
    first: str
    second: str
    p_value: float
    p_holm: float
    a12: float
    """The chance that a replicate of `first` beats one of `second`."""


def judge_pairs(samples: dict[str, list[float]]) -> list[Pair]:
    names = list(itertools.combinations([k for k, values in samples.items() if len(values) > 1], 2))
    tests = [mann_whitney(samples[first], samples[second]) for first, second in names]
    corrected = holm([p_value for p_value, _ in tests])
    return [
        Pair(first=first, second=second, p_value=p_value, p_holm=p_holm, a12=a12)
        for (first, second), (p_value, a12), p_holm in zip(names, tests, corrected, strict=True)
    ]


def clear_winner(keys: Sequence[str], pairs: Sequence[Pair]) -> str | None:
    """The arm that beats every other one beyond chance."""
    wins = [p.first if p.a12 > 0.5 else p.second for p in pairs if p.p_holm < SIGNIFICANCE]
    return next((key for key in keys if wins.count(key) == len(keys) - 1), None)
