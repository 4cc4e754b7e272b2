"""From a step to the units of its plan, and from their results back to cells."""

from collections.abc import Iterator

from pydantic import ValidationError

from explore_cluster.base.seeds import derived_seed
from explore_cluster.fleet.protocol.units import Result, Unit
from explore_cluster.kinds.search.experiment import SearchExperiment
from explore_cluster.kinds.search.finalists import splits_of
from explore_cluster.kinds.search.population import Proposal
from explore_cluster.kinds.search.scoring.cells import Cell
from explore_cluster.kinds.search.scoring.scorers import Scoring
from explore_cluster.kinds.search.scoring.scores import Position, ScoredCell, Stage
from explore_cluster.kinds.search.scoring.tasks import Suite
from explore_cluster.runs.tracks import RunFailure

_MEMORY_REMEDY = (
    ". That counts the scorer and the candidate together, so it is no score. Raise it, or set "
    "scorer.memory_mib well below it, so that a candidate that uses too much fails its own cell"
)


class Grid:
    """The cells that each stage scores: splits × profiles × tasks × attempts."""

    def __init__(self, experiment: SearchExperiment, suite: Suite, scoring: Scoring) -> None:
        self._experiment, self.suite, self.scoring = experiment, suite, scoring

    def positions(self, stage: Stage) -> Iterator[Position]:
        experiment = self._experiment
        attempts = experiment.attempts if stage == "search" else experiment.later_attempts
        for split in splits_of(stage, experiment):
            for profile in experiment.profile_options:
                for task in self.suite[split]:
                    yield from (Position(split, profile, task, n) for n in range(attempts))

    def unit(
        self, stage: Stage, position: Position, proposal: Proposal, track: str, label: str
    ) -> Unit:
        """The unit for one cell. In a stage all trees get the same random seeds, to compare
        fairly."""
        split, profile, task, attempt = position
        cell = Cell(
            tree=proposal.files,
            executable=proposal.executable,
            program=self.scoring.program,
            task=self.suite[split][task],
            attempt=attempt,
            seed=derived_seed(self._experiment.seed, stage, split, task, attempt),
            options=self._experiment.profile_options[profile],
            track=track,
        )
        return self.scoring.unit(cell, label)

    def cell(self, position: Position, result: Result) -> ScoredCell:
        """Read a unit's result. Raises `RunFailure` for a failure that is not the candidate's
        fault."""
        if result.status != "ok":
            tries = f", in each of {result.attempt} attempts" if result.attempt > 1 else ""
            message = f"{result.note or result.status} (on {result.node}{tries})"
            message += _MEMORY_REMEDY if result.out_of_memory else ""
            raise RunFailure(message, result.trace or result.output)
        try:
            scored = self.scoring.read(result.body)
        except ValidationError:
            raise RunFailure(f"node {result.node} sent a result that cannot be read") from None
        scorer, reward = self._experiment.scorer, scored.reward
        return ScoredCell(
            **dict(scored),
            position=position,
            score=0 if reward is None and scorer.failed_cells == "not-passed" else reward,
            passed=reward is not None and scorer.passes(reward),
            node=result.node,
            tries=result.attempt,
            setbacks=result.setbacks,
            output=result.output,
        )
