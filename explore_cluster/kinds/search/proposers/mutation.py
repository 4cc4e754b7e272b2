"""A seeded random step over numeric literals. It knows nothing of what they mean."""

import math
import random
from collections.abc import Sequence

from explore_cluster.kinds.search.proposers.literals import NumericLiteral

# A whole number is more often structure, such as a dimension, than something to tune.
_WEIGHT_OF_AN_INTEGER = 0.5
_LEAST_SPREAD_OF_AN_INTEGER = 2
_SHARE_OF_BROAD_STEPS = 0.15
_DIGITS = 5
_MOST_MOVED = 256


def step(
    literals: Sequence[NumericLiteral], chance: random.Random
) -> dict[NumericLiteral, int | float]:
    """New values: a large step in a few literals, or a small step in many."""
    floats = [each for each in literals if isinstance(each.value, float)]
    if len(floats) > 1 and chance.random() < _SHARE_OF_BROAD_STEPS:
        chosen = chance.sample(floats, min(len(floats), _MOST_MOVED))
        size = _between(0.02, 0.2, chance)
    else:
        chosen, size = _few(literals, chance), _between(0.1, 1.5, chance)
    return {each: _moved(each.value, size, chance) for each in chosen}


def _few(literals: Sequence[NumericLiteral], chance: random.Random) -> list[NumericLiteral]:
    weights = [_WEIGHT_OF_AN_INTEGER if isinstance(each.value, int) else 1 for each in literals]
    how_many = 1 + int(chance.expovariate(0.5))
    return list(dict.fromkeys(chance.choices(literals, weights, k=how_many)))


def _between(low: float, high: float, chance: random.Random) -> float:
    return math.exp(chance.uniform(math.log(low), math.log(high)))


def _moved(value: int | float, size: float, chance: random.Random) -> int | float:
    spread = size * (abs(value) or 1)
    if isinstance(value, int):
        change = chance.gauss(0, max(spread, _LEAST_SPREAD_OF_AN_INTEGER))
        return value + int(math.copysign(max(1, round(abs(change))), change))
    return float(f"{chance.gauss(value, spread):.{_DIGITS}g}")
