"""What each family has lately found, and so how much of an epoch it deserves. It is pure.

A family's rate is its recent novelty for its cost, pulled towards the mean while it has had few
units. Its weight is that rate to a power. The power grows with the evidence that families differ
at all, so that among families which are alike, nobody is rewarded for luck.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

# The largest share of past results that still counts a round later. A lower value follows a change
# sooner, and a higher one tells rare novelty from none.
_MEMORY = 0.85
# The exponent on a family's rate: when families surely differ, and when nothing shows that they do.
_MOST_GREED, _LEAST_GREED = 4, 0.4
# The share of the variance between units that chance alone puts between faded means.
_CHANCE = 0.4
# A prior: a family's rate is estimated as if it had also run this many units at the usual rate.
_DOUBT = 2
# A prior: the finds that a round is assumed to make anyway. Without it, a family that has stopped
# yielding would stay ahead of those that never found anything.
_HOPE = 0.3
_SHORTEST_MINUTES = 1 / 60_000


@dataclass(slots=True)
class Yield:
    """A family's sums over its units. They fade, so the recent ones count most."""

    units: float = 0
    finds: float = 0
    novelty: float = 0
    novelty_squared: float = 0
    minutes: float | None = None
    """The mean of the durations that the adapter reported."""
    epochs: int = 0
    last_epoch: int = 0

    def add(self, epoch: int, novelty: float, minutes: float | None) -> None:
        if epoch != self.last_epoch:
            if self.epochs == 1:
                self._scale(0)  # At first sight everything is new, so that says little.
            self.epochs, self.last_epoch = self.epochs + 1, epoch
        self.units += 1
        self.finds += novelty > 0
        self.novelty += novelty
        self.novelty_squared += novelty**2
        if minutes is not None:
            mean = minutes if self.minutes is None else self.minutes
            self.minutes = max(mean + (minutes - mean) / self.units, _SHORTEST_MINUTES)

    def fade(self, rounds: float) -> None:
        """Discount the sums. A family with few epochs fades faster, as its easy finds soon run
        out."""
        self._scale(min(_MEMORY, (self.epochs / (self.epochs + 1)) ** 2) ** rounds)

    def _scale(self, factor: float) -> None:
        self.units *= factor
        self.finds *= factor
        self.novelty *= factor
        self.novelty_squared *= factor


def weigh(yields: Sequence[Yield]) -> list[float]:
    """For each family, a weight above 0. They are all 1 if nothing has been found."""
    usual_minutes = fmean([each.minutes for each in yields if each.minutes] or [1])
    priced = [_per_minute(each, each.minutes or usual_minutes) for each in yields]
    known = [each for each in priced if each.units]
    finds = sum(each.finds for each in known)
    usual_find = sum(each.novelty for each in known) / finds if finds else 0
    a_round = sum(each.novelty / each.units for each in known) + _HOPE * usual_find
    if not (usual_rate := a_round / max(1, len(known))):
        return [1.0] * len(yields)
    greed = _greed(known)
    return [((y.novelty / usual_rate + _DOUBT) / (y.units + _DOUBT)) ** greed for y in priced]


def _per_minute(own: Yield, minutes: float) -> Yield:
    return Yield(own.units, own.finds, own.novelty / minutes, own.novelty_squared / minutes**2)


def _greed(yields: Sequence[Yield]) -> float:
    """The exponent on rates. It grows as the spread between families' means exceeds chance."""
    units = sum(each.units for each in yields)
    mean = sum(each.novelty for each in yields) / units
    variance = max(0, sum(each.novelty_squared for each in yields) / units - mean**2)
    spread = sum(each.units * (each.novelty / each.units - mean) ** 2 for each in yields)
    by_chance = _CHANCE * variance * (len(yields) - 1)
    evidence = 1 - by_chance / spread if spread > by_chance else 0
    return max(_LEAST_GREED, _MOST_GREED * evidence)
