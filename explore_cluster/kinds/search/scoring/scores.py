"""A report: a grid of scored cells, tied to one tree's hash."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import mean
from typing import Literal, NamedTuple

from pydantic import BaseModel

from explore_cluster.fleet.protocol.units import Setback
from explore_cluster.kinds.search.experiment import Split
from explore_cluster.kinds.search.scoring.cells import CellResult

Stage = Literal["search", "validation", "final"]
"""When a tree is scored. Every valid tree is scored in `search`, the finalists in `validation`, and
the promoted finalist and the seed in `final`."""


class Position(NamedTuple):
    """A cell's place in a grid."""

    split: Split
    profile: str
    task: str
    attempt: int


class ScoredCell(CellResult):
    position: Position
    score: float | None
    """The reward. For a failed cell it is None, or 0 with `failed_cells = "not-passed"`."""
    passed: bool
    node: str
    tries: int = 1
    setbacks: list[Setback] = []
    output: str | None = None
    """The end of what the scorer itself printed, if `keep_output` keeps it."""


class ScoreReport(BaseModel):
    candidate_id: str
    tree_sha256: str
    stage: Stage
    reused_from: str | None = None
    """The earlier candidate with the same code, whose cells these are."""
    pruned: bool = False
    """Whether scoring stopped because it could not reach the leaders. Cells are then missing."""
    cells: list[ScoredCell]

    def of(self, split: Split, profile: str | None = None) -> list[ScoredCell]:
        own = (cell for cell in self.cells if cell.position.split == split)
        return [cell for cell in own if profile in (None, cell.position.profile)]


def by_task(cells: Iterable[ScoredCell]) -> dict[str, list[ScoredCell]]:
    grouped = defaultdict(list)
    for cell in cells:
        grouped[cell.position.task].append(cell)
    return dict(grouped)


def score_of(cells: Sequence[ScoredCell]) -> float | None:
    """The mean over tasks of the mean over attempts, which in a full grid is the plain mean."""
    scores = [cell.score for cell in cells if cell.score is not None]
    # `mean` is exact, so it neither overflows nor makes equal scores differ by rounding.
    return mean(scores) if scores and len(scores) == len(cells) else None


def pass_rate(cells: Sequence[ScoredCell]) -> float:
    return sum(cell.passed for cell in cells) / len(cells)


def mean_metrics(cells: Iterable[ScoredCell]) -> dict[str, float]:
    values = defaultdict(list)
    for cell in cells:
        for name, value in cell.metrics.items():
            values[name].append(value)
    return {name: mean(each) for name, each in values.items()}


def first_failure(cells: Sequence[ScoredCell]) -> str | None:
    """Why the cells have no score, if they have none."""
    for cell in cells:
        if cell.score is None and cell.failure:
            where = f" on task {cell.position.task}" if len(by_task(cells)) > 1 else ""
            return f"{cell.failure.kind}{where}: {cell.failure.message}"
    return None
