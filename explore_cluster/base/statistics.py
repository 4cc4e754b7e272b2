"""The statistics of comparisons and gates. scipy is slow to import, so it is imported late."""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean, mean, stdev

_MOST_DRAWN = 2**22  # at once, which bounds the memory


def interquartile_mean(values: Sequence[float]) -> float:
    """The mean without the lowest and highest quarter, as `scipy.stats.trim_mean(values, 0.25)`."""
    cut = len(values) // 4
    return fmean(sorted(values)[cut : len(values) - cut])


def bootstrap_interval(
    values: Sequence[float],
    seed: int,
    *,
    trim: float = 0.25,
    level: float = 0.95,
    resamples: int = 2000,
) -> tuple[float, float]:
    """A percentile interval of the mean, without the share `trim` at each end."""
    if min(values) == max(values):
        return values[0], values[0]
    import numpy as np

    size, cut = len(values), int(len(values) * trim)
    chance, batch = np.random.default_rng(seed % 2**64), max(1, _MOST_DRAWN // size)
    means = []
    for done in range(0, resamples, batch):
        drawn = chance.choice(values, (min(batch, resamples - done), size))
        means.append((np.sort(drawn, axis=1)[:, cut:-cut] if cut else drawn).mean(axis=1))
    low, high = np.quantile(np.concatenate(means), [(1 - level) / 2, (1 + level) / 2])
    return float(low), float(high)


def wilson_interval(successes: int, trials: int, level: float = 0.95) -> tuple[float, float]:
    """The two-sided score interval of a rate."""
    z = NormalDist().inv_cdf((1 + level) / 2)
    centre = (successes + z * z / 2) / (trials + z * z)
    reach = z * math.sqrt(successes * (trials - successes) / trials + z * z / 4) / (trials + z * z)
    return centre - reach if successes else 0.0, centre + reach if successes < trials else 1.0


def t_test(values: Sequence[float], level: float = 0.95) -> tuple[float, float, float]:
    """Student's interval of the mean, and the two-sided p-value against 0. The values must vary."""
    from scipy.special import stdtr, stdtrit

    centre, spread, freedom = mean(values), stdev(values), len(values) - 1
    root = math.sqrt(len(values))
    reach = float(stdtrit(freedom, (1 + level) / 2)) * spread / root
    p_value = 2 * float(stdtr(freedom, -abs(centre) / spread * root)) if spread else 1.0
    return centre - reach, centre + reach, p_value


def mann_whitney(first: Sequence[float], second: Sequence[float]) -> tuple[float, float]:
    """The two-sided p-value, and A12: the chance that `first` is the higher, with ties as half."""
    if len({*first, *second}) == 1:
        return 1.0, 0.5
    from scipy.stats import mannwhitneyu

    test = mannwhitneyu(first, second, alternative="two-sided")
    return float(test.pvalue), float(test.statistic) / (len(first) * len(second))


def sign_test(wins: int, losses: int) -> float:
    """The exact two-sided p-value that a win and a loss are equally likely."""
    if wins == losses:
        return 1.0
    from scipy.special import bdtr

    return min(1.0, 2 * float(bdtr(min(wins, losses), wins + losses, 0.5)))


def holm(p_values: Sequence[float]) -> list[float]:
    """Each p-value, corrected for there being several."""
    corrected, highest = [0.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        highest = max(highest, min(1.0, (len(p_values) - rank) * p_values[index]))
        corrected[index] = highest
    return corrected
