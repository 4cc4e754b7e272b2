"""What a proposer is given, and what it gives back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from pydantic import BaseModel, JsonValue

from explore_cluster.kinds.search.bounds import Bounds
from explore_cluster.kinds.search.index import SearchIndex
from explore_cluster.kinds.search.population import Member, rank_of
from explore_cluster.kinds.search.scoring.cells import Failure
from explore_cluster.kinds.search.scoring.scores import ScoredCell
from explore_cluster.kinds.search.selection import Choice
from explore_cluster.kinds.search.trees import Tree
from explore_cluster.runs.spend.reservations import LimiterChannel


class ParentCell(BaseModel):
    task_id: str
    task: JsonValue
    profile: str
    attempt: int
    score: float | None
    passed: bool
    failure: Failure | None
    metrics: dict[str, float]
    feedback: str
    artifacts: dict[str, str]


class MemberWithSource(Member):
    source: Path | None
    """Its saved tree, which must only be read."""


class ProposerContext(BaseModel):
    """What a `command` reads as JSON, and a `python` proposer is called with."""

    iteration: int
    seed: int
    instructions: str
    mutable: list[str]
    """The parent's files that may change."""
    parent: MemberWithSource
    cells: list[ParentCell]
    """The parent's, on the train split."""
    population: list[MemberWithSource]


@dataclass(frozen=True)
class ProposalRequest:
    iteration: int
    seed: int
    choice: Choice
    tree: Tree
    """The parent's tree."""
    population: Sequence[Member]
    """The members up to iteration n − `iterations_in_flight`. A proposer must read no later one."""
    index: SearchIndex
    tasks: dict[str, JsonValue]
    """The train split."""
    bounds: Bounds
    channel: LimiterChannel
    check: Callable[[], None]
    """Raises once the run has ended."""

    @property
    def parent(self) -> Member:
        return self.choice.parent

    def cells(self) -> list[ParentCell]:
        report = self.index.report("search", self.parent.iteration)
        cells = []
        for cell in report.cells if report else ():
            _, profile, task, attempt = cell.position
            place = {"task_id": task, "task": self.tasks[task], "profile": profile}
            cells.append(ParentCell.model_validate(dict(cell) | place | {"attempt": attempt}))
        return cells

    def worst_cell(self, member: Member) -> ScoredCell | None:
        """On the train split. A cell that failed is worse than any other."""
        report = self.index.report("search", member.iteration)
        cells = report.cells if report else []
        return min(cells, key=lambda cell: (not cell.failure, rank_of(cell.score)), default=None)

    def context(self, instructions: str) -> ProposerContext:
        relatives = [self._relative(member) for member in self.population]
        return ProposerContext(
            iteration=self.iteration,
            seed=self.seed,
            instructions=instructions,
            mutable=[path for path in self.tree.files if self.bounds.allows(path)],
            parent=relatives[self.parent.iteration],
            cells=self.cells(),
            population=relatives,
        )

    def variables(self, context: Path) -> dict[str, str]:
        """Those of a command or an agent, whose `context` has been written to this file."""
        return {
            "EXPLORE_ITERATION": str(self.iteration),
            "EXPLORE_SEED": str(self.seed),
            "EXPLORE_CONTEXT": str(context),
        }

    def _relative(self, member: Member) -> MemberWithSource:
        folder = self.index.candidate_store.path(member.iteration, "source")
        return MemberWithSource(**dict(member), source=folder if member.kind == "scored" else None)


@dataclass(frozen=True)
class ProposalResult:
    """A proposed tree, or why there is none. Either way it uses up the iteration."""

    tree: Tree | None = None
    invalid: str | None = None
    summary: str = ""
    evidence: str = ""
    crashed: bool = False
    """It is invalid because the proposer's process failed or ran out of time."""
    transcript: bytes = b""
    """The proposer's calls to models, from `Transcript.encoded`."""
    model: str | None = None
    cost_usd: float | None = None


class Propose(Protocol):
    def __call__(self, request: ProposalRequest) -> ProposalResult:
        """Propose a tree. An exception fails the run, and does not use up the iteration."""
