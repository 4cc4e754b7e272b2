"""What a run of episodes stores in its epoch files and its checkpoint."""

from typing import Self

from pydantic import BaseModel

from explore_cluster.fleet.protocol.units import Setback
from explore_cluster.kinds.episodes.records import EpisodeSummary
from explore_cluster.runs.storage.directory import reading
from explore_cluster.runs.storage.history import History
from explore_cluster.runs.tracks import Checkpoint


class EpisodeEntry(BaseModel):
    """One unit's result. An episode that had no score may have a later one, which replaces it."""

    position: int
    """In the `Grid`."""
    summary: EpisodeSummary | None = None
    """None if a cap kept it from starting."""
    bad_setup: bool = False
    files: dict[str, str] = {}
    """The SHA-256 of each file in the episode's folder."""
    node: str | None = None
    attempt: int = 0
    setbacks: list[Setback] = []
    traceback: str | None = None
    output: str | None = None


class EpisodesState(BaseModel):
    """The checkpoint's state: how far through the grid the run is, and its totals."""

    reached: int = 0
    """Every position below this has an entry."""
    owed: list[int] = []
    """The positions that a spend cap cut short."""
    failed: list[int] = []
    """The positions whose infrastructure failed."""
    scored: int = 0
    successes: int = 0

    @classmethod
    def of(cls, checkpoint: Checkpoint, history: History) -> Self:
        with reading(history.checkpoint_path):
            return cls.model_validate(checkpoint.state or {})

    def add(self, entry: EpisodeEntry) -> None:
        position, summary = entry.position, entry.summary
        if position < self.reached:
            self.owed = [each for each in self.owed if each != position]
            self.failed = [each for each in self.failed if each != position]
        self.reached = max(self.reached, position + 1)
        if summary and summary.success is not None:
            self.scored += 1
            self.successes += summary.success
        elif summary and summary.infrastructure_error:
            self.failed.append(position)
        else:
            self.owed.append(position)


class SuccessCount(BaseModel):
    """An epoch's summary: the run's totals at its boundary."""

    scored: int
    successes: int
