"""Gates: limits on a metric that a finalist must meet to be champion. No I/O."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import mean

from pydantic import BaseModel

from explore_cluster.base.statistics import bootstrap_interval, wilson_interval
from explore_cluster.base.text import count
from explore_cluster.kinds.search.experiment import Gate, SearchExperiment, Split
from explore_cluster.kinds.search.scoring.scores import (
    ScoredCell,
    ScoreReport,
    by_task,
    pass_rate,
    score_of,
)


class GateResult(BaseModel):
    """One gate, under one profile."""

    metric: str
    split: Split
    """The split that was measured, which stands in for the gate's own if that has no tasks."""
    profile: str
    min: float | None
    max: float | None
    confidence: str | None
    level: float | None
    value: float | None = None
    interval: tuple[float, float] | None = None
    samples: int = 0
    passed: bool = False
    problem: str | None = None
    """Why it could not be judged, which fails it."""

    @property
    def violation(self) -> float:
        """How far it falls short: as a share of the limit, or absolutely for limits below 1."""
        if self.problem or self.value is None:
            return math.inf
        low, high = self.interval or (self.value, self.value)
        under = 0 if self.min is None else (self.min - low) / max(1, abs(self.min))
        over = 0 if self.max is None else (high - self.max) / max(1, abs(self.max))
        return max(0, under, over)


@dataclass(frozen=True)
class Evidence:
    """What a candidate is judged on."""

    report: ScoreReport
    source_bytes: int
    seed_report: ScoreReport | None
    regress_by_score: bool
    """Whether a task regresses when its score falls, or else when its pass rate does."""

    def samples(self, metric: str, split: Split, profile: str | None) -> list[float] | None:
        """A metric's value in each cell, or its one value for the tree. None if any is missing."""
        cells = self.report.of(split, profile)
        if metric == "source_bytes":
            return [self.source_bytes]
        if metric == "regressions":
            before = self.seed_report.of(split, profile) if self.seed_report else []
            tasks, now = by_task(before), by_task(cells)
            return [sum(self._regressed(tasks[n], now[n]) for n in now)] if before else None
        values = [value for cell in cells if (value := _value(cell, metric)) is not None]
        return values if values and len(values) == len(cells) else None

    def _regressed(self, seed: Sequence[ScoredCell], candidate: Sequence[ScoredCell]) -> bool:
        """Whether the candidate did worse than the seed, given the cells of one task."""
        before, now = score_of(seed), score_of(candidate)
        if not self.regress_by_score or before is None:
            return pass_rate(candidate) < pass_rate(seed)
        return now is None or (now < before and not math.isclose(now, before))


def check(gate: Gate, evidence: Evidence, experiment: SearchExperiment) -> Iterator[GateResult]:
    split = experiment.serving(gate.split)
    for profile in [gate.profile] if gate.profile else experiment.profile_options:
        about = {"split": split, "profile": profile, "level": gate.confidence and gate.level}
        result = GateResult.model_validate(dict(gate) | about)
        if samples := evidence.samples(gate.metric, split, profile):
            result.value, result.samples = mean(samples), len(samples)
            result.problem = _objection(gate, samples)
            if gate.confidence and not result.problem:
                result.interval = _interval(gate, samples, experiment.seed)
        else:
            result.problem = f"a cell has no {gate.metric}"
        result.passed = result.violation == 0
        yield result


def _value(cell: ScoredCell, metric: str) -> float | None:
    if metric == "pass_rate":
        return float(cell.passed)
    return cell.score if metric == "score" else cell.metrics.get(metric)


def _objection(gate: Gate, samples: Sequence[float]) -> str | None:
    if gate.confidence and len(samples) < gate.min_samples:
        return f"{count(len(samples), 'sample')}, and an interval needs {gate.min_samples}"
    if gate.confidence == "wilson" and not {*samples} <= {0, 1}:
        return "wilson needs samples of 0 or 1; use bootstrap"
    return None


def _interval(gate: Gate, samples: Sequence[float], seed: int) -> tuple[float, float]:
    if gate.confidence == "wilson":
        return wilson_interval(int(sum(samples)), len(samples), gate.level)
    return bootstrap_interval(samples, seed, trim=0, level=gate.level, resamples=gate.resamples)
