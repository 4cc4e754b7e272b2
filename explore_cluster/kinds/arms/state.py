"""What a replicate keeps in its checkpoint, its saved plans and the heads of its epoch files."""

import copy

from pydantic import BaseModel, Field

from explore_cluster.kinds.arms.planners.adaptive import Adaptive, Draw
from explore_cluster.kinds.arms.planners.router import Router
from explore_cluster.kinds.arms.records import UnitEntry
from explore_cluster.kinds.arms.sightings import Sighting
from explore_cluster.kinds.arms.totals import CurvePoint, Totals
from explore_cluster.kinds.arms.variants import SpecChoice
from explore_cluster.runs.storage.directory import reading
from explore_cluster.runs.storage.history import History
from explore_cluster.runs.tracks import Checkpoint


class SeedSketch(BaseModel):
    """A seed item's id, and the start of its text."""

    item_id: str
    text: str


class EpochNotes(BaseModel):
    """What an arm saves in `Plan.notes` in order to fold the epoch."""

    refused: list[tuple[int, UnitEntry]] = []
    """Entries that needed no unit, each with its place in fold order."""
    choices: list[SpecChoice] = []
    draws: list[Draw] = []
    """For `adaptive`, one for each entry."""
    sources: list[Draw] = []
    """For `adaptive`, the seeds that were listed."""
    retry: int | None = None
    """If the epoch is a retry, the number of the extension that asked for it."""
    families: dict[str, SeedSketch] = {}
    """A sketch of each family's first seed, for the frontier requests file."""
    warnings: list[str] = []


class SavedPlanner(BaseModel):
    """What `state()` of a user's planner gave, as JSON, once it had been told so many epochs."""

    told: int
    state: str


class Lag(BaseModel):
    """The state before an epoch that was folded after the arm had stopped planning.

    With several epochs in flight, plans are made from older state. If the run grows, its next plans
    are made from these, as they would have been had it been that large from the start.
    """

    epoch: int
    notes: EpochNotes
    router: Router
    adaptive: Adaptive
    taken_specs: list[str]
    barren_epochs: int


class Snapshot(BaseModel):
    """The state before a run of failing epochs, which is restored if a resume refunds them."""

    epoch: int
    seconds: float
    worker_minutes: float
    recent_epoch_seconds: list[float]
    router: Router
    adaptive: Adaptive
    taken_specs: list[str]
    planner: SavedPlanner | None = None


class ReplicateState(BaseModel):
    """What one replicate keeps in its checkpoint."""

    totals: Totals = Field(default_factory=Totals)
    worker_minutes: float = 0
    seconds: float = 0
    recent_epoch_seconds: list[float] = []
    barren_epochs: int = 0
    failing_epochs: int = 0
    failing_records: int = 0
    """The error records of the failing epochs, counted from the first that was not cut short."""
    last_error: str | None = None
    before_failures: Snapshot | None = None
    given_back: list[int] = []
    """Epochs lost to an outage and refunded. They keep their records, and count against no
    limit."""
    given_back_errors: int = 0
    cut_short: bool = False
    """Whether the last epoch skipped items, because of a deadline or a cap."""
    router: Router = Field(default_factory=Router)
    adaptive: Adaptive = Field(default_factory=Adaptive)
    taken_specs: list[str] = []
    sample_keys: dict[str, list[str]] = {}
    planner: SavedPlanner | None = None
    lags: list[Lag] = []
    retry_epochs: list[int] = []
    """Epochs that `--retry-failed` added. No planner hears of them, and no limit counts them."""
    last_retry: int | None = None
    """The number of the extension that asked for the latest of them."""

    @classmethod
    def of(cls, checkpoint: Checkpoint, history: History) -> "ReplicateState":
        with reading(history.checkpoint_path):
            return cls.model_validate(checkpoint.state or {})

    def counted(self, epoch: int) -> int:
        """An epoch's number as the adapter, the planner, seeds and limits see it.

        Refunded epochs do not count, and are thus repeated with the same items and seeds.
        """
        return epoch - sum(each <= epoch for each in {*self.given_back, *self.retry_epochs})

    def stored_epoch(self, counted: int) -> int:
        """An epoch's number on disk, from its number without refunded and retry epochs."""
        for each in sorted({*self.given_back, *self.retry_epochs}):
            counted += each <= counted
        return counted

    def note_lag(self, epoch: int, notes: EpochNotes) -> None:
        kept = {name: value for name, value in self if name in Lag.model_fields}
        self.lags.append(Lag(epoch=epoch, notes=notes, **copy.deepcopy(kept)))

    def as_of(self, epoch: int) -> tuple["ReplicateState", list[EpochNotes]]:
        """The state to plan from after this counted epoch, and the notes of those folded since."""
        if not (lags := [lag for lag in self.lags if lag.epoch > epoch]):
            return self, []
        older = {name: value for name, value in lags[0] if name in type(self).model_fields}
        return self.model_copy(update=older), [lag.notes for lag in lags]

    def snapshot(self, epoch: int) -> Snapshot:
        kept = {name: value for name, value in self if name in Snapshot.model_fields}
        return Snapshot(epoch=epoch, **copy.deepcopy(kept))

    def give_back(self, last_epoch: int) -> None:
        """Refund the failing epochs: restore the budget and the planner's state from before
        them."""
        first = last_epoch - self.failing_epochs + 1  # Older checkpoints have no snapshot.
        if before := self.before_failures:
            first = before.epoch + 1
            for name, value in before:
                if name != "epoch":
                    setattr(self, name, value)
        self.given_back += range(first, last_epoch + 1)
        self.given_back_errors += self.failing_records
        self.failing_epochs, self.failing_records = 0, 0
        self.before_failures, self.cut_short, self.lags = None, False, []


class EpochSummary(BaseModel):
    """The head of an epoch's file."""

    point: CurvePoint
    variants: list[SpecChoice] = []
    warnings: list[str] = []


class EpochHead(EpochSummary):
    """All of that head, for those who want findings too."""

    sightings: list[Sighting] | None = None
    """None if they were too many, or the file is older than findings. The entries then tell."""
