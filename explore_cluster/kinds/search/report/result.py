"""The result of a search."""

from collections.abc import Iterator
from pathlib import Path

from pydantic import BaseModel
from rich.console import RenderableType

from explore_cluster.kinds.search.ensemble import Earnings
from explore_cluster.kinds.search.finalists import Standing
from explore_cluster.kinds.search.gain import Gain
from explore_cluster.kinds.search.population import Outcome
from explore_cluster.reports.results import RunResult


class Baseline(BaseModel):
    """What `mutate` reached from the same seed."""

    iterations: int
    best_score: float | None


class SearchResult(RunResult):
    gain: Gain | None = None
    """The champion minus the seed, on cells that did not choose it. None if the champion is the
    seed, or there is none."""
    outcomes: list[Outcome]
    """One for each iteration. The first is the seed's."""
    completed: bool
    """The search has used its iterations or its patience, and its finalists have been judged."""
    stop_reason: str | None
    best_candidate_id: str | None
    best_score: float | None
    """By the search's own scores, on the train split."""
    champion_candidate_id: str | None
    champion_score: float | None
    """On the train split too, scored afresh."""
    champion_source: Path | None
    ranking: list[Standing]
    """The finalists on the validation split, best first."""
    final: Standing | None
    """The first-ranked finalist on the test split, if it was promoted."""
    seed_validation: Standing | None
    seed_final: Standing | None
    """The seed's standing in the validation stage, and in the final stage."""
    final_gain: Gain | None = None
    """`final` minus the seed, even if it is no champion."""
    earnings: list[Earnings] = []
    """For each model that the `model` proposer asked."""
    baseline: Baseline | None
    warnings: list[str]

    def _verdict(self) -> str:
        from explore_cluster.kinds.search.report.headline import headline

        return headline(self)

    def _parts(self) -> Iterator[RenderableType]:
        from explore_cluster.kinds.search.report.terminal import search_parts

        return search_parts(self)
