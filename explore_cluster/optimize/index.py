"""A search as its run directory holds it. Each epoch is one step: a report on one candidate.

The head of an epoch's file has the hashes of what the step left in `candidates`, so the chain of
epochs vouches for every tree and report.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pydantic import BaseModel, TypeAdapter

from explore_cluster.optimize import contest, first_rules
from explore_cluster.optimize.experiment import Experiment
from explore_cluster.optimize.population import Member, best, candidate_id
from explore_cluster.optimize.scores import Position, Report, ScoredCell, Stage
from explore_cluster.optimize.shelf import PROPOSAL, REPORTS, Shelf
from explore_cluster.optimize.trees import Tree
from explore_cluster.runs.directory import MANIFEST, RunDirectory, read_stored, reading
from explore_cluster.runs.history import History
from explore_cluster.runs.manifest import Manifest
from explore_cluster.runs.tracks import Checkpoint, Plan

SEARCH, BASELINE = "search", "baseline"
EVALUATOR = f"{SEARCH}/evaluator"
CONTENTS = "contents"
"""Among a manifest's fields: the hashes of the files that the experiment names."""


class Step(NamedTuple):
    stage: Stage
    iteration: int


_STEP = TypeAdapter(Step)


class Notes(BaseModel):
    """A plan's notes."""

    step: Step
    positions: list[Position]
    """One for each unit."""

    @classmethod
    def of(cls, plan: Plan) -> "Notes":
        return cls.model_validate(plan.notes)


def step_of(plan: Plan) -> Step:
    """It is asked many times a second, so it does not read the positions."""
    assert isinstance(plan.notes, dict)
    return _STEP.validate_python(plan.notes["step"])


class Summary(BaseModel):
    """The head of an epoch's file."""

    step: Step
    minutes: float
    seals: dict[str, str] = {}
    """The SHA-256 of each file of the candidate that the step commits. With none, a cap or a
    failure postponed the step, and the epoch's entries are the cells that it had finished."""
    member: Member | None = None
    unsandboxed: bool = False


class State(BaseModel):
    """The checkpoint's state. A resume rebuilds the population from the epochs, not from this."""

    iterations: int
    best_candidate_id: str | None
    best_score: float | None
    seed_is_finalist: bool = False
    """False in a checkpoint of the first release, whose rules chose the champion differently."""

    @classmethod
    def of(cls, members: Sequence[Member]) -> "State":
        leader = best(members)
        return cls(
            iterations=max(0, len(members) - 1),
            best_candidate_id=leader.candidate_id if leader else None,
            best_score=leader.score if leader else None,
            seed_is_finalist=True,
        )


class Index:
    def __init__(self, directory: RunDirectory, folder: str, experiment: Experiment) -> None:
        self.folder, self.experiment, self.history = folder, experiment, History(directory, folder)
        self.shelf = Shelf(directory, "candidates" if folder == SEARCH else f"{folder}/candidates")
        self.checkpoint = Checkpoint()
        self.members: list[Member] = []
        self.committed: dict[Step, tuple[int, Summary]] = {}
        """Each with its epoch."""
        self.postponed: dict[Step, list[int]] = defaultdict(list)
        self.first_with_tree: dict[str | None, int] = {}
        self._later_reports: dict[Step, Report] = {}

    def load(self, checkpoint: Checkpoint | None = None) -> "Index":
        self.checkpoint = checkpoint or self.history.read_checkpoint()
        for epoch in range(1, self.checkpoint.epoch + 1):
            self.add(epoch, self.history.summary(epoch, Summary))
        return self

    def add(self, epoch: int, summary: Summary) -> None:
        if not summary.seals:
            self.postponed[summary.step].append(epoch)
            return
        self.postponed.pop(summary.step, None)
        self.committed[summary.step] = epoch, summary
        if member := summary.member:
            self.members.append(member)
            self.first_with_tree.setdefault(member.tree_sha256, member.iteration)

    def label(self, iteration: int) -> str:
        """What monitors and `explain` call a candidate."""
        return (
            candidate_id(iteration)
            if self.folder == SEARCH
            else f"{self.folder}/{candidate_id(iteration)}"
        )

    def in_contest(self, pending: Iterable[Step]) -> bool:
        """Whether the search is over, and finalists are being scored or have been."""
        later = len(self.committed) > len(self.members)
        return later or any(step.stage != "search" for step in (*self.postponed, *pending))

    def pending(self) -> list[Plan]:
        return [plan for plan, _ in self.history.saved_plans(self.checkpoint)]

    def leftovers(self, step: Step) -> list[ScoredCell]:
        epochs = self.postponed.get(step, ())
        return [cell for epoch in epochs for cell in self.history.entries(epoch, ScoredCell)]

    def report(self, stage: Stage, iteration: int) -> Report | None:
        step, name = Step(stage, iteration), REPORTS[stage]
        if step in self._later_reports:
            return self._later_reports[step]
        if step not in self.committed or name not in (seals := self.committed[step][1].seals):
            return None
        self.shelf.check(iteration, name, seals[name])
        report = read_stored(Report, self.shelf.path(iteration, name))
        if stage != "search":  # These are few, and the contest asks for them again and again.
            self._later_reports[step] = report
        return report

    def tree(self, iteration: int) -> Tree:
        seals = self.committed[Step("search", iteration)][1].seals
        self.shelf.check(iteration, PROPOSAL, seals[PROPOSAL])
        return self.shelf.tree(iteration)

    def verdict(self) -> contest.Verdict:
        if not self.in_contest(()):
            return contest.Verdict()
        stop = self.checkpoint.stop
        if stop and stop.final and not self.stored_state().seed_is_finalist:
            return first_rules.verdict(self.experiment, self.members, self.report)
        return contest.hold(self.experiment, self.members, self.report)[0]

    def stored_state(self) -> State:
        with reading(self.history.checkpoint_path):
            return State.model_validate(self.checkpoint.state)

    def waiting_proposals(self) -> list[int]:
        """The iterations that have a proposal on disk, and no outcome yet."""
        first = len(self.members)
        window = range(first, first + self.experiment.iterations_in_flight)
        return [iteration for iteration in window if self.shelf.has(iteration)]

    def check_files(self) -> None:
        """Raise `DamagedRunError` for the first tree, proposal or report that was changed."""
        for step, (_, summary) in self.committed.items():
            for name, seal in summary.seals.items():
                self.shelf.check(step.iteration, name, seal)
            if summary.member and summary.member.kind == "scored":
                self.shelf.tree(step.iteration)
        for iteration in self.waiting_proposals():
            if not self.shelf.proposal(iteration).invalid:
                self.shelf.tree(iteration)


def stored_experiment(directory: RunDirectory, manifest: Manifest) -> Experiment:
    fields = {name: value for name, value in manifest.experiment.items() if name != CONTENTS}
    with reading(directory / MANIFEST):
        return Experiment.model_validate(fields)
