"""A search as its run directory holds it. Each epoch is one step: a report on one candidate.

The head of an epoch's file has the hashes of what the step left in `candidates`, so the chain of
epochs vouches for every tree and report.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pydantic import BaseModel, TypeAdapter

from explore_cluster.kinds.search import finalists, legacy_verdict
from explore_cluster.kinds.search.candidate_store import PROPOSAL, REPORTS, CandidateStore
from explore_cluster.kinds.search.experiment import SearchExperiment
from explore_cluster.kinds.search.population import Member, best, candidate_id
from explore_cluster.kinds.search.scoring.scores import Position, ScoredCell, ScoreReport, Stage
from explore_cluster.kinds.search.trees import Tree
from explore_cluster.runs.storage.directory import MANIFEST, RunDirectory, read_stored, reading
from explore_cluster.runs.storage.history import History
from explore_cluster.runs.storage.manifest import Manifest
from explore_cluster.runs.storage.seals import check_seal
from explore_cluster.runs.tracks import Checkpoint, Plan

SEARCH, BASELINE = "search", "baseline"
EVALUATOR = f"{SEARCH}/evaluator"
CONTENTS = "contents"
"""The key in `Manifest.experiment` for the hashes of the files that the experiment names."""


class Step(NamedTuple):
    """The work of one epoch: scoring one iteration's candidate in one stage."""

    stage: Stage
    iteration: int


_STEP = TypeAdapter(Step)


class StepNotes(BaseModel):
    """What a search saves in `Plan.notes` in order to fold the epoch."""

    step: Step
    positions: list[Position]
    """The grid position of each of the plan's units."""

    @classmethod
    def of(cls, plan: Plan) -> "StepNotes":
        return cls.model_validate(plan.notes)


def step_of(plan: Plan) -> Step:
    """A plan's step. This is called many times a second, so it skips validating the positions."""
    assert isinstance(plan.notes, dict)
    return _STEP.validate_python(plan.notes["step"])


class StepSummary(BaseModel):
    """The head of an epoch's file."""

    step: Step
    minutes: float
    seals: dict[str, str] = {}
    """The SHA-256 of each candidate file that the step commits. If it is empty, the step was
    postponed, by a cap, by a failure or to its next round, and the epoch's entries are the cells
    that it had finished."""
    member: Member | None = None
    unsandboxed: bool = False


class SearchState(BaseModel):
    """The checkpoint's state. A resume rebuilds the population from the epochs, not from this."""

    iterations: int
    best_candidate_id: str | None
    best_score: float | None
    seed_is_finalist: bool = False
    """False in a checkpoint of the first release, whose rules chose the champion differently."""

    @classmethod
    def of(cls, members: Sequence[Member]) -> "SearchState":
        leader = best(members)
        return cls(
            iterations=max(0, len(members) - 1),
            best_candidate_id=leader.candidate_id if leader else None,
            best_score=leader.score if leader else None,
            seed_is_finalist=True,
        )


class SearchIndex:
    """A search's committed steps and population, rebuilt from the heads of its epoch files."""

    def __init__(self, directory: RunDirectory, folder: str, experiment: SearchExperiment) -> None:
        self.folder, self.experiment, self.history = folder, experiment, History(directory, folder)
        self.candidate_store = CandidateStore(
            directory, "candidates" if folder == SEARCH else f"{folder}/candidates"
        )
        self.checkpoint = Checkpoint()
        self.members: list[Member] = []
        self.committed: dict[Step, tuple[int, StepSummary]] = {}
        """Each committed step's epoch and summary."""
        self.postponed: dict[Step, list[int]] = defaultdict(list)
        self.first_with_identity: dict[str | None, int] = {}
        self._later_reports: dict[Step, ScoreReport] = {}

    def load(self, checkpoint: Checkpoint | None = None) -> "SearchIndex":
        self.checkpoint = checkpoint or self.history.read_checkpoint()
        for epoch in range(1, self.checkpoint.epoch + 1):
            self.add(epoch, self.history.summary(epoch, StepSummary))
        return self

    def add(self, epoch: int, summary: StepSummary) -> None:
        if not summary.seals:
            self.postponed[summary.step].append(epoch)
            return
        self.postponed.pop(summary.step, None)
        self.committed[summary.step] = epoch, summary
        if member := summary.member:
            self.members.append(member)
            self.first_with_identity.setdefault(member.identity, member.iteration)

    def population_for(self, iteration: int) -> list[Member]:
        """The members that an iteration may depend on, whichever others are in by then."""
        return self.members[: max(0, iteration - self.experiment.iterations_in_flight) + 1]

    def label(self, iteration: int) -> str:
        """What monitors and `explain` call a candidate."""
        return (
            candidate_id(iteration)
            if self.folder == SEARCH
            else f"{self.folder}/{candidate_id(iteration)}"
        )

    def has_finalists(self, pending: Iterable[Step]) -> bool:
        """Whether the search is over, and finalists are being scored or have been."""
        later = len(self.committed) > len(self.members)
        return later or any(step.stage != "search" for step in (*self.postponed, *pending))

    def pending(self) -> list[Plan]:
        return [plan for plan, _ in self.history.saved_plans(self.checkpoint)]

    def leftovers(self, step: Step) -> list[ScoredCell]:
        """The cells that a step had finished before it was postponed."""
        epochs = self.postponed.get(step, ())
        return [cell for epoch in epochs for cell in self.history.entries(epoch, ScoredCell)]

    def report(self, stage: Stage, iteration: int) -> ScoreReport | None:
        step, name = Step(stage, iteration), REPORTS[stage]
        if step in self._later_reports:
            return self._later_reports[step]
        if step not in self.committed or name not in (seals := self.committed[step][1].seals):
            return None
        check_seal(self.candidate_store.path(iteration, name), seals[name])
        report = read_stored(ScoreReport, self.candidate_store.path(iteration, name))
        if stage != "search":  # Finalists' reports are few, and are read many times.
            self._later_reports[step] = report
        return report

    def tree(self, iteration: int) -> Tree:
        seals = self.committed[Step("search", iteration)][1].seals
        check_seal(self.candidate_store.path(iteration, PROPOSAL), seals[PROPOSAL])
        return self.candidate_store.tree(iteration)

    def verdict(self) -> finalists.SearchVerdict:
        if not self.has_finalists(()):
            return finalists.SearchVerdict()
        stop = self.checkpoint.stop
        if stop and stop.final and not self.stored_state().seed_is_finalist:
            return legacy_verdict.verdict(self.experiment, self.members, self.report)
        return finalists.decide(self.experiment, self.members, self.report)[0]

    def stored_state(self) -> SearchState:
        with reading(self.history.checkpoint_path):
            return SearchState.model_validate(self.checkpoint.state)

    def waiting_proposals(self) -> list[int]:
        """The iterations that have a proposal on disk, and no outcome yet."""
        first = len(self.members)
        window = range(first, first + self.experiment.iterations_in_flight)
        return [iteration for iteration in window if self.candidate_store.has(iteration)]

    def check_files(self) -> None:
        """Raise `DamagedRunError` for the first tree, proposal or report that was changed."""
        for step, (_, summary) in self.committed.items():
            for name, seal in summary.seals.items():
                check_seal(self.candidate_store.path(step.iteration, name), seal)
            if summary.member and summary.member.kind == "scored":
                self.candidate_store.tree(step.iteration)
        for iteration in self.waiting_proposals():
            if not self.candidate_store.proposal(iteration).invalid:
                self.candidate_store.tree(iteration)


def stored_experiment(directory: RunDirectory, manifest: Manifest) -> SearchExperiment:
    fields = {name: value for name, value in manifest.experiment.items() if name != CONTENTS}
    with reading(directory / MANIFEST):
        return SearchExperiment.model_validate(fields)
