"""A candidate minus the seed on the same cells, and whether luck could explain that. It is pure."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from statistics import mean
from typing import Literal

from pydantic import BaseModel

from explore_cluster.base.statistics import t_test
from explore_cluster.kinds.search.experiment import Split
from explore_cluster.kinds.search.scoring.scores import ScoreReport

LEVEL = 0.95
_ENOUGH_TO_AGREE = 3
"""The fewest identical samples that count as evidence on their own. One fair coin beats another
twice running 6.3% of the time, and three times running 1.6%."""
_LARGEST = 1e300  # Past this, a difference or its interval overflows.


class Gain(BaseModel):
    """A candidate's mean score minus the seed's, over the same cells."""

    split: Split
    cells: int
    """The pairs of cells: those that have a score for both trees."""
    mean: float | None = None
    low: float | None = None
    high: float | None = None
    """The 95% interval of the mean. None if there are too few samples to show their spread."""
    p_value: float = 1
    """Two-sided."""
    verdict: Literal["better", "worse", "cannot_tell"] = "cannot_tell"


def measure(
    candidate: ScoreReport,
    seed: ScoreReport,
    split: Split,
    *,
    led: bool,
    is_noisy: Callable[[], bool],
) -> Gain:
    """The candidate's gain over the seed on one split, from a paired t-test.

    One or two samples can agree by luck, so they count only if earlier stages support them. `led`
    says that the candidate outscored the seed in the ranking. `is_noisy` says whether the scorer
    has ever given one tree two scores for one task.
    """
    differences = _differences(candidate, seed, split)
    cells = [each for task in differences.values() for attempt in task.values() for each in attempt]
    gain = Gain(split=split, cells=len(cells))
    if not cells:
        return gain
    samples = _samples(differences.values())
    gain.mean = mean(samples)
    few_attempts, backed = len(samples) < _ENOUGH_TO_AGREE, led or gain.mean <= 0
    few = few_attempts or 1 < len(differences) < _ENOUGH_TO_AGREE
    if not _agree(samples):
        # Not clipped: a scorer declares no range, and the scores seen so far do not bound it.
        gain.low, gain.high, gain.p_value = t_test(samples, LEVEL)
    elif not few or (backed and not (few_attempts and is_noisy())):
        gain.low, gain.high, gain.p_value = gain.mean, gain.mean, 0.0 if gain.mean else 1.0
    if gain.p_value < 1 - LEVEL:
        if gain.mean > 0:
            gain.verdict = "better"
        elif gain.cells == len(seed.of(split)):  # Else the seed's own failures were left out.
            gain.verdict = "worse"
    return gain


def shows_noise(reports: Iterable[ScoreReport]) -> bool:
    """Whether these reports, of one tree, have two scores for one task and profile."""
    scores = defaultdict(set)
    for cell in (cell for report in reports for cell in report.cells):
        split, profile, task, _ = cell.position
        scores[split, profile, task].add(cell.score)
    return any(len(each) > 1 for each in scores.values())


def _differences(
    candidate: ScoreReport, seed: ScoreReport, split: Split
) -> dict[str, dict[int, list[float]]]:
    """The candidate's score minus the seed's, by task and attempt, with one value a profile."""
    before = {cell.position: cell.score for cell in seed.of(split)}
    found: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for cell in candidate.of(split):
        if cell.score is not None and (other := before.get(cell.position)) is not None:
            difference = max(-_LARGEST, min(_LARGEST, cell.score - other))
            found[cell.position.task][cell.position.attempt].append(difference)
    return found


def _samples(tasks: Iterable[dict[int, list[float]]]) -> list[float]:
    """The samples for the t-test: a mean for each task, or if those agree, for each attempt.

    Profiles are never samples, because an attempt has the same random seed under all of them.
    """
    attempts = [[mean(profiles) for profiles in task.values()] for task in tasks]
    means = [mean(each) for each in attempts]
    return [each for task in attempts for each in task] if _agree(means) else means


def _agree(samples: Sequence[float]) -> bool:
    """Whether the samples are equal apart from rounding, which a t-test would take for spread."""
    return math.isclose(min(samples), max(samples))
