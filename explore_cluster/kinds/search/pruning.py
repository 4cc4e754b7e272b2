"""Scoring a candidate in rounds, and stopping once it cannot reach the leaders. It is pure.

The order of the cells, the ends of the rounds and the leaders are all fixed before the first cell
runs, and a decision reads whole rounds only. So it does not depend on which results came first.
"""

import math
import random
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import fmean

from explore_cluster.base.statistics import t_test
from explore_cluster.kinds.search.scoring.scores import Position

LEADERS = 3
"""The best alone has usually been lucky, and its noise would be in every pair."""
FIRST_ROUND = 8
_GROWTH = 1.4
_RISK = 0.025
"""Of the one-sided test after each round."""
_LARGEST = 1e150  # Past this, a variance overflows.

Scores = Mapping[Position, float | None]


class Race:
    """One candidate against the mean of the leaders, on the same cells.

    A sample is one attempt at one task, under all profiles, since those share a random seed.
    """

    def __init__(self, positions: Iterable[Position], leaders: Sequence[Scores], seed: int) -> None:
        samples = defaultdict(list)
        for position in positions:
            samples[position.task, position.attempt].append(position)
        self._samples, self._leaders = list(samples.values()), leaders
        # Each candidate has its own order, or the search would fit itself to the first few tasks.
        random.Random(seed).shuffle(self._samples)

    def next_round(self, scores: Scores) -> list[Position]:
        """The cells to score next. There are none once it is scored, has failed or is pruned."""
        done = 0
        for end in self._ends():
            cells = [position for sample in self._samples[done:end] for position in sample]
            if missing := [position for position in cells if position not in scores]:
                is_next = done and missing == cells  # Else the decision to run it has been made.
                return [] if is_next and self._has_lost(scores, done) else missing
            if any(scores[position] is None for position in cells):
                break
            done = end
        return []

    def _ends(self) -> Iterator[int]:
        end = FIRST_ROUND
        while self._leaders and end < len(self._samples):
            yield end
            end = math.ceil(end * _GROWTH)
        yield len(self._samples)

    def _has_lost(self, scores: Scores, end: int) -> bool:
        leads = [fmean([self._lead(scores, at) for at in each]) for each in self._samples[:end]]
        centre = fmean(leads)
        if math.isclose(min(leads), max(leads)):
            return centre < 0
        reach = t_test(leads, 1 - 2 * _RISK)[1] - centre
        # The question is its mean over these very cells, so only the unscored share is in doubt.
        return centre + reach * math.sqrt(1 - end / len(self._samples)) < 0

    def _lead(self, scores: Scores, position: Position) -> float:
        leads = ((scores[position] or 0) - (each[position] or 0) for each in self._leaders)
        return fmean([max(-_LARGEST, min(_LARGEST, lead)) for lead in leads])
