"""Sharing proposals among several models, by what each has gained for its cost. It is pure."""

import random
from collections.abc import Mapping, Sequence

from pydantic import BaseModel

from explore_cluster.kinds.search.population import Member, rank_of

_MEMORY = 0.98
"""What is left of a result's weight after each later one. Early gains are large and easy, and
would otherwise decide for ever."""
_CALLS_OF_DOUBT = 5
"""Each model starts as if it had made this many calls of average cost and gain."""
_BY_FIRST_WEIGHTS = 0.2
"""The share of draws that ignore results, so that a model that fell behind can come back."""
_LARGEST = 1e100


class Earnings(BaseModel):
    """What one model's proposals came to, by the search's own scores."""

    model: str
    proposals: int = 0
    failed: int = 0
    """Those that were invalid, or failed a cell."""
    improved: int = 0
    """Those that beat their parent."""
    new_bests: int = 0
    gain: float = 0
    """The sum of the margins by which they beat their parents."""
    cost_usd: float | None = 0
    """None if a call had no price."""


def gain_of(member: Member, members: Sequence[Member]) -> float:
    """How far it beat its nearest ancestor that has a score, or 0. A repeat gains nothing."""
    if member.score is None or member.reused_from:
        return 0
    ancestor = members[member.parent_iteration]
    while ancestor.score is None and ancestor.iteration:
        ancestor = members[ancestor.parent_iteration]
    return 0 if ancestor.score is None else max(0, min(_LARGEST, member.score - ancestor.score))


def earnings_of(members: Sequence[Member]) -> list[Earnings]:
    found: dict[str, Earnings] = {}
    highest = rank_of(None)
    for member in members:
        if member.model:
            own = found.setdefault(member.model, Earnings(model=member.model))
            gain, cost = gain_of(member, members), member.cost_usd
            own.proposals += 1
            own.failed += member.has_failed
            own.improved += gain > 0
            own.new_bests += rank_of(member.score) > highest
            own.gain += gain
            own.cost_usd = None if cost is None or own.cost_usd is None else own.cost_usd + cost
        highest = max(highest, rank_of(member.score))
    return [found[name] for name in sorted(found)]


class Ensemble:
    def __init__(self, weights: Mapping[str, float]) -> None:
        total = sum(weights.values())
        self._first = {name: weights[name] / total for name in sorted(weights)}
        self._gain, self._usd, self._calls = (dict.fromkeys(self._first, 0.0) for _ in range(3))
        self._priced = True

    def learn(self, member: Member, members: Sequence[Member]) -> None:
        if member.model is None or member.model not in self._first:
            return
        self._priced &= member.cost_usd is not None
        news = gain_of(member, members), member.cost_usd or 0, 1
        for sums, amount in zip((self._gain, self._usd, self._calls), news, strict=True):
            for name in sums:
                sums[name] *= _MEMORY
            sums[member.model] += amount

    def shares(self) -> dict[str, float]:
        """The chance of each model. Unless every call has had a price, cost is counted in calls."""
        cost = self._usd if self._priced and any(self._usd.values()) else self._calls
        gained, spent = sum(self._gain.values()), sum(cost.values())
        if not gained:
            return self._first
        doubt = _CALLS_OF_DOUBT / sum(self._calls.values())
        earned = {
            name: first * ((self._gain[name] / gained + doubt) / (cost[name] / spent + doubt)) ** 2
            for name, first in self._first.items()
        }
        scale = (1 - _BY_FIRST_WEIGHTS) / sum(earned.values())
        return {n: _BY_FIRST_WEIGHTS * self._first[n] + scale * earned[n] for n in earned}

    def draw(self, chance: random.Random) -> str:
        shares = self.shares()
        return chance.choices([*shares], [*shares.values()])[0]
