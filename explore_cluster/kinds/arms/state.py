"""What a replicate keeps in its checkpoint, its saved plans and the heads of its epoch files."""

import copy

from pydantic import BaseModel, Field

from explore_cluster.kinds.arms.planners.adaptive import Adaptive, Draw
from explore_cluster.kinds.arms.planners.router import Router
from explore_cluster.kinds.arms.records import UnitEntry
from explore_cluster.kinds.arms.totals import CurvePoint, Totals
from explore_cluster.kinds.arms.variants import SpecChoice
from explore_cluster.runs.storage.directory import reading
from explore_cluster.runs.storage.history import History
from explore_cluster.runs.tracks import Checkpoint


class Snapshot(BaseModel):
    """The state before a run of failing epochs, which is restored if a resume refunds them."""

    epoch: int
    seconds: float
    worker_minutes: float
    recent_epoch_seconds: list[float]
    router: Router
    adaptive: Adaptive
    taken_specs: list[str]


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

    @classmethod
    def of(cls, checkpoint: Checkpoint, history: History) -> "ReplicateState":
        with reading(history.checkpoint_path):
            return cls.model_validate(checkpoint.state or {})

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
        self.before_failures, self.cut_short = None, False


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
    families: dict[str, SeedSketch] = {}
    """A sketch of each family's first seed, for the frontier requests file."""
    warnings: list[str] = []


class EpochSummary(BaseModel):
    """The head of an epoch's file."""

    point: CurvePoint
    variants: list[SpecChoice] = []
    warnings: list[str] = []
