"""The population: what came of each iteration, which is best, and which to build on. It is pure."""

import math
from collections.abc import Collection, Sequence
from typing import Literal, TypeVar

from pydantic import BaseModel

from explore_cluster.kinds.search.scoring.scores import (
    ScoreReport,
    by_task,
    first_failure,
    mean_metrics,
    score_of,
)
from explore_cluster.kinds.search.trees import digest_of_files

_LONGEST_FEEDBACK = 500


def candidate_id(iteration: int) -> str:
    return f"candidate-{iteration:04}"


class Proposal(BaseModel):
    """The contents of `proposal.json`: what was proposed for one iteration."""

    iteration: int
    parent_id: str | None = None
    proposer: str
    summary: str = ""
    """What was changed, in a line. For a variant, its name."""
    invalid: str | None = None
    """Why it was not accepted."""
    crashed: bool = False
    """Whether it is invalid because the proposer's process failed or ran out of time."""
    files: dict[str, str] = {}
    """The SHA-256 of each file in `source/`."""
    executable: list[str] = []
    """Those of them that are executable."""
    source_bytes: int = 0
    evidence: str = ""
    """The proposer's raw output. An invalid proposal has it in `error.json`."""
    seconds: float = 0
    code_sha256: str | None = None
    """The tree's hash without comments and layout. None if those count."""
    tokens_changed: int = 0
    """From the seed."""
    model: str | None = None
    cost_usd: float | None = None
    """Which model the `model` proposer asked, and what the reply cost."""

    @property
    def tree_sha256(self) -> str | None:
        return None if self.invalid else digest_of_files(self.files, self.executable)

    @property
    def identity(self) -> str | None:
        """Proposals that share this are scored once."""
        return self.code_sha256 or self.tree_sha256


class Outcome(BaseModel):
    """What came of one iteration. Nothing in it depends on nodes or the time."""

    iteration: int
    candidate_id: str
    kind: Literal["scored", "invalid"]
    score: float | None
    """None if the proposal was invalid, a cell failed, or it was pruned."""
    reason: str | None
    """Why there is no score."""
    parent_id: str | None
    summary: str
    tree_sha256: str | None
    source_bytes: int
    reused_from: str | None
    pruned: bool = False
    """Whether scoring stopped early, because it could not reach the leaders."""

    @property
    def has_failed(self) -> bool:
        return self.score is None and not self.pruned


class Member(Outcome):
    """An outcome, with what proposers are told of it. All of that is from the train split."""

    task_scores: dict[str, float | None]
    metrics: dict[str, float]
    feedback: str
    code_sha256: str | None = None
    tokens_changed: int = 0
    model: str | None = None
    cost_usd: float | None = None

    @property
    def identity(self) -> str | None:
        return self.code_sha256 or self.tree_sha256

    @property
    def parent_iteration(self) -> int:
        """The seed is its own parent."""
        return int(self.parent_id.rpartition("-")[2]) if self.parent_id else 0

    @classmethod
    def of(cls, proposal: Proposal, report: ScoreReport | None) -> "Member":
        cells = report.cells if report else []
        worst = min(cells, key=lambda cell: rank_of(cell.score), default=None)
        pruned = report is not None and report.pruned
        behind = f"pruned after {len(cells):,} cells, as it could not reach the leaders"
        return cls(
            iteration=proposal.iteration,
            candidate_id=candidate_id(proposal.iteration),
            kind="invalid" if proposal.invalid else "scored",
            score=None if pruned else score_of(cells),
            reason=behind if pruned else proposal.invalid or first_failure(cells),
            pruned=pruned,
            parent_id=proposal.parent_id,
            summary=proposal.summary,
            tree_sha256=proposal.tree_sha256,
            source_bytes=proposal.source_bytes,
            reused_from=report.reused_from if report else None,
            task_scores={task: score_of(own) for task, own in by_task(cells).items()},
            metrics=mean_metrics(cells),
            feedback=worst.feedback[:_LONGEST_FEEDBACK] if worst else "",
            code_sha256=proposal.code_sha256,
            tokens_changed=proposal.tokens_changed,
            model=proposal.model,
            cost_usd=proposal.cost_usd,
        )

    def outcome(self) -> Outcome:
        return Outcome.model_validate(dict(self))


_Ranked = TypeVar("_Ranked", bound=Outcome)


def rank_of(score: float | None) -> float:
    """A sort key under which a missing score is below every real one."""
    return -math.inf if score is None else score


def leaders(members: Sequence[_Ranked]) -> list[_Ranked]:
    """The distinct trees that have a score, best first. The earliest wins a tie."""
    scored = [each for each in members if each.score is not None and not each.reused_from]
    return sorted(scored, key=lambda each: -rank_of(each.score))


def best(members: Sequence[Member]) -> Member | None:
    top = max(members, key=lambda each: rank_of(each.score), default=None)
    return top if top and top.score is not None else None


def iterations_without_gain(members: Sequence[Member], given_back: Collection[int] = ()) -> int:
    since = range((best(members) or members[0]).iteration + 1, members[-1].iteration + 1)
    return len(since) - sum(iteration in since for iteration in given_back)


def pareto_front(members: Sequence[Member]) -> tuple[list[Member], list[int]]:
    """Those that are best at some task and undominated, and at how many tasks each is best."""
    ranked = leaders(members)
    rows = [[rank_of(score) for score in each.task_scores.values()] for each in ranked]
    tops = [max(column) for column in zip(*rows, strict=True)]
    front: list[int] = []
    wins: list[int] = []
    for place, row in enumerate(rows):  # Whatever dominates a row has come before it.
        won = sum(score == top for score, top in zip(row, tops, strict=True))
        if won and not any(_covers(rows[other], row) for other in front):
            front.append(place)
            wins.append(won)
    return [ranked[place] for place in front], wins


def _covers(row: Sequence[float], other: Sequence[float]) -> bool:
    return all(ours >= theirs for ours, theirs in zip(row, other, strict=True))
