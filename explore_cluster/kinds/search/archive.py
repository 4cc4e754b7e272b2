"""The archive of `parents = "diverse"`: islands, each with the best candidate of each niche.

A niche is one bin of every feature, as in MAP-Elites. It is pure, and no step looks at more than
a fixed number of candidates.
"""

import math
from collections import deque
from collections.abc import Mapping, Sequence
from statistics import StatisticsError, correlation
from typing import NamedTuple

from explore_cluster.kinds.search.experiment import Feature, Proposer
from explore_cluster.kinds.search.population import Member, rank_of

Niche = tuple[int | None, ...]
"""A bin for each axis. None stands for a metric that the candidate did not report."""

_MOST_ELITES = 100
_FIRST_FIT, _FIT_SAMPLE = 8, 256
_OWN_AXES, _MOST_METRICS = 2, 50
_SAME_AS_THE_SCORE = 0.95
_LARGEST = 1e100  # Past this, a range or a correlation overflows.


def feature_of(member: Member, name: str) -> float | None:
    """A reported metric, or else a built-in feature. The last three names are OpenEvolve's."""
    built_in = {
        "source_bytes": member.source_bytes,
        "complexity": member.source_bytes,
        "diversity": member.tokens_changed,
        "score": member.score,
    }
    value = member.metrics.get(name, built_in.get(name))
    return None if value is None else max(-_LARGEST, min(_LARGEST, value))


class Axis(NamedTuple):
    name: str
    low: float
    width: float
    bins: int
    fixed: bool
    """Whether the user gave its range. If not, values outside the range open more bins."""

    def bin_of(self, member: Member) -> int | None:
        if (value := feature_of(member, self.name)) is None:
            return None
        beyond = 0 if self.fixed else self.bins
        place = (value - self.low) / self.width
        return math.floor(max(-beyond, min(self.bins - 1 + beyond, place)))


class Archive:
    def __init__(self, options: Proposer) -> None:
        self._options = options
        self.axes: list[Axis] = []
        self.islands: list[dict[Niche, Member]] = [{} for _ in range(options.islands)]
        self._recent: deque[Member] = deque(maxlen=_FIT_SAMPLE)
        self._added, self._next_fit = 0, _FIRST_FIT
        features = options.features
        if features and all(each.low is not None for each in features.values()):
            self.axes = [_axis(name, each, ()) for name, each in features.items()]

    def add(self, member: Member, islands: Sequence[int]) -> None:
        """Offer a candidate that has a score to these islands."""
        self._recent.append(member)
        self._added += 1
        if self._added == self._next_fit:
            self._next_fit *= 2
            self.fit()
        for island in islands:
            self._place(member, self.islands[island])

    def elites(self, island: int) -> list[Member]:
        """Best first."""
        return sorted(self.islands[island].values(), key=merit, reverse=True)

    def migrate(self) -> None:
        """Offer each island's best to the next in a ring."""
        ranked = [self.elites(island) for island in range(len(self.islands))]
        for island, elites in enumerate(ranked, 1):
            for member in elites[: math.ceil(len(elites) * self._options.migration_rate)]:
                self._place(member, self.islands[island % len(ranked)])

    def niche_of(self, member: Member) -> Niche:
        """Until there are axes, every candidate has a niche of its own."""
        return tuple(axis.bin_of(member) for axis in self.axes) or (member.iteration,)

    def _place(self, member: Member, island: dict[Niche, Member]) -> None:
        niche = self.niche_of(member)
        island[niche] = max(member, island.get(niche, member), key=merit)
        if len(island) > _MOST_ELITES:
            del island[min(island, key=lambda each: merit(island[each]))]

    def fit(self) -> None:
        """Fit the axes to what has been seen, and sort the elites into the new niches."""
        elites = (member for island in self.islands for member in island.values())
        sample = list({each.iteration: each for each in (*elites, *self._recent)}.values())
        features = self._options.features or _own_features(sample)
        self.axes = [_axis(name, each, sample) for name, each in features.items()]
        for island in self.islands:
            members = list(island.values())
            island.clear()
            for member in members:
                self._place(member, island)


def distance(first: Niche, second: Niche) -> int:
    """In bins, over all axes."""
    pairs = zip(first, second, strict=True)
    return sum(abs(a - b) for a, b in pairs if a is not None and b is not None)


def merit(member: Member) -> tuple[float, int]:
    """The later wins a tie, so that a search can drift across a plateau."""
    return rank_of(member.score), member.iteration


def _axis(name: str, feature: Feature, sample: Sequence[Member]) -> Axis:
    low, high = feature.low, feature.high
    if low is None or high is None:
        values = [value for each in sample if (value := feature_of(each, name)) is not None]
        low, high = min(values, default=0), max(values, default=0)
    return Axis(name, low, (high - low) / feature.bins or 1, feature.bins, feature.low is not None)


def _own_features(sample: Sequence[Member]) -> Mapping[str, Feature]:
    """The metrics that say most beyond the score, and failing those, measures of the code."""
    names = sorted(sample[-1].metrics)[:_MOST_METRICS]
    likeness = {name: _likeness_to_the_score(name, sample) for name in names}
    telling = sorted(
        (n for n in names if likeness[n] < _SAME_AS_THE_SCORE), key=likeness.__getitem__
    )
    chosen = list(dict.fromkeys([*telling, "diversity", "source_bytes"]))
    return dict.fromkeys(chosen[:_OWN_AXES], Feature())


def _likeness_to_the_score(name: str, sample: Sequence[Member]) -> float:
    """From 0 to 1. A metric that never varies tells as little as a copy of the score."""
    having = [each for each in sample if name in each.metrics]
    values = [feature_of(each, name) or 0 for each in having]
    if len(set(values)) < 2:
        return 1
    try:
        return abs(correlation(values, [feature_of(each, "score") or 0 for each in having]))
    except StatisticsError:  # The score has not varied.
        return 0
