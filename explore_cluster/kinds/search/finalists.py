"""Choosing a champion after the search, from stored reports alone.

The finalists and the seed are scored again and ranked. The first is promoted: it and the seed are
scored once more, on the test split. It is champion if it passes its gates and does not lose to the
seed.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from statistics import mean
from typing import get_args

from pydantic import BaseModel

from explore_cluster.kinds.search import gain, gates
from explore_cluster.kinds.search.experiment import Gate, SearchExperiment, Split
from explore_cluster.kinds.search.gain import Gain
from explore_cluster.kinds.search.gates import Evidence, GateResult
from explore_cluster.kinds.search.population import Member, leaders, rank_of
from explore_cluster.kinds.search.scoring.scores import (
    ScoreReport,
    Stage,
    by_task,
    first_failure,
    pass_rate,
    score_of,
)

Reports = Callable[[Stage, int], ScoreReport | None]


class Standing(BaseModel):
    """How one candidate did when it was scored again, in the validation or final stage."""

    iteration: int
    candidate_id: str
    summary: str
    source_bytes: int
    search_score: float | None
    split: Split
    score: float | None
    """On `split`, under its worst profile."""
    mean_score: float | None
    """On `split`, over all profiles."""
    train_score: float | None
    """Scored afresh, if this stage had the train split."""
    failure: str | None
    pass_rates: dict[str, float]
    """By task."""
    minimized: dict[str, float | None]
    gates: list[GateResult]

    @property
    def passed(self) -> bool:
        return self.failure is None and all(gate.passed for gate in self.gates)

    def order(self) -> tuple[float, ...]:
        return (*self.order_before_score(), -rank_of(self.score), self.source_bytes, self.iteration)

    def order_before_score(self) -> tuple[float, ...]:
        """The first part of the sort key: failure, then gates, then the `minimize` metrics."""
        violation = max((gate.violation for gate in self.gates), default=0)
        lows = (math.inf if value is None else value for value in self.minimized.values())
        return (self.failure is not None, not self.passed, violation, *lows)


class SearchVerdict(BaseModel):
    """How far the choice of a champion has come, and its result."""

    ranking: list[Standing] = []
    """The finalists on the validation split, best first."""
    final: Standing | None = None
    """The first-ranked finalist on the test split, if it was promoted."""
    seed_validation: Standing | None = None
    seed_final: Standing | None = None
    """The seed's standing in the validation stage, and in the final stage."""
    final_gain: Gain | None = None
    """`final` minus `seed_final`. None if the seed itself was promoted."""
    champion: Standing | None = None
    doubts: list[str] = []
    """Warnings about a champion that the first release named, where the evidence is against it."""

    @property
    def lost_to_the_seed(self) -> bool:
        """The one promoted passed its gates, and is no champion only because the seed beat it."""
        return self.final is not None and self.final.passed and self.champion is None


def splits_of(stage: Stage, experiment: SearchExperiment) -> list[Split]:
    """The splits that a stage scores. A candidate is ranked on the first."""
    if stage == "search":
        return ["train"]
    first = experiment.serving("validation" if stage == "validation" else "test")
    with_train = stage == "final" or any(gate.split == "train" for gate in experiment.gates)
    return [first, "train"] if with_train and first != "train" else [first]


def decide(
    experiment: SearchExperiment, members: Sequence[Member], reports: Reports
) -> tuple[SearchVerdict, list[tuple[Stage, int]]]:
    """The verdict so far, and the reports that it still needs. If it needs none, it is final."""
    by_score = not experiment.scorer.defines_passing
    judge, verdict = (
        FinalistJudge(experiment, members, reports, regress_by_score=by_score),
        SearchVerdict(),
    )
    if not (leading := judge.leading()):
        return verdict, []
    if owed := judge.owed("validation", leading):
        return verdict, owed
    verdict.ranking = judge.ranking({*leading, 0})
    verdict.seed_validation = judge.seed_standing("validation")
    if not (first := verdict.ranking[0]).passed:
        return verdict, []
    if owed := judge.owed("final", [first.iteration]):
        return verdict, owed
    verdict.final = judge.standing("final", first.iteration)
    verdict.seed_final = judge.seed_standing("final")
    verdict.final_gain = judge.gain(first)
    if verdict.final.passed and not _loses_to_the_seed(verdict):
        verdict.champion = verdict.final
    return verdict, []


def _loses_to_the_seed(verdict: SearchVerdict) -> bool:
    """Whether the promoted candidate is measurably worse than the seed, and so is no champion.

    With no test split, a lower score is allowed if the candidate won on a gate or on `minimize`.
    """
    found, seed = verdict.final_gain, verdict.seed_validation
    if found is None or seed is None or found.verdict != "worse":
        return False
    won_by_score = verdict.ranking[0].order_before_score() == seed.order_before_score()
    return found.split == "test" or won_by_score


class FinalistJudge:
    """Works out finalists' standings, their ranking and their gain from their reports."""

    def __init__(
        self,
        experiment: SearchExperiment,
        members: Sequence[Member],
        reports: Reports,
        *,
        regress_by_score: bool,
    ) -> None:
        self._experiment, self._members, self._reports = experiment, members, reports
        self._regress_by_score = regress_by_score

    def leading(self) -> list[int]:
        """The iterations that are finalists by their scores in the search."""
        most = None if self._experiment.variants else self._experiment.finalists
        return [each.iteration for each in leaders(self._members)[:most]]

    def owed(self, stage: Stage, iterations: Sequence[int]) -> list[tuple[Stage, int]]:
        """The reports that these iterations and the seed still lack."""
        wanted = dict.fromkeys([*iterations, 0])
        return [(stage, n) for n in wanted if self._reports(stage, n) is None]

    def ranking(self, iterations: Iterable[int]) -> list[Standing]:
        return sorted((self.standing("validation", n) for n in iterations), key=Standing.order)

    def gain(self, promoted: Standing) -> Gain | None:
        """The gain over the seed in the final stage, whose cells had no part in choosing
        `promoted`."""
        own, seeds = self._reports("final", promoted.iteration), self._reports("final", 0)
        if promoted.iteration == 0 or own is None or seeds is None:
            return None
        split, seed = self._experiment.serving("test"), self.seed_standing("validation")
        led = seed is not None and rank_of(promoted.mean_score) > rank_of(seed.mean_score)
        return gain.measure(own, seeds, split, led=led, is_noisy=self._is_noisy)

    def _is_noisy(self) -> bool:
        return any(
            gain.shows_noise(filter(None, (self._reports(stage, n) for stage in get_args(Stage))))
            for n in {*self.leading(), 0}
        )

    def seed_standing(self, stage: Stage) -> Standing | None:
        return self.standing(stage, 0) if self._reports(stage, 0) else None

    def standing(self, stage: Stage, iteration: int) -> Standing:
        experiment, member = self._experiment, self._members[iteration]
        report, split = self._reports(stage, iteration), splits_of(stage, experiment)[0]
        assert report is not None
        seeds = self._reports(stage, 0)
        evidence = Evidence(report, member.source_bytes, seeds, self._regress_by_score)
        scores = [score_of(report.of(split, profile)) for profile in experiment.profile_options]
        lows = {name: evidence.samples(name, split, None) for name in experiment.minimize}
        checks = (gates.check(gate, evidence, experiment) for gate in self._gates(stage))
        return Standing(
            iteration=iteration,
            candidate_id=member.candidate_id,
            summary=member.summary,
            source_bytes=member.source_bytes,
            search_score=member.score,
            split=split,
            score=min(scores, key=rank_of),
            mean_score=score_of(report.of(split)),
            train_score=score_of(report.of("train")),
            failure=first_failure(report.cells),
            pass_rates={task: pass_rate(own) for task, own in by_task(report.of(split)).items()},
            minimized={name: mean(values) if values else None for name, values in lows.items()},
            gates=[result for results in checks for result in results],
        )

    def _gates(self, stage: Stage) -> list[Gate]:
        final = stage == "final"
        return [gate for gate in self._experiment.gates if (gate.split == "test") == final]
