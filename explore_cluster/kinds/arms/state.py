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
    """What a replicate goes back to, when the epochs that followed are given back."""

    epoch: int
    seconds: float
    worker_minutes: float
    recent_epoch_seconds: list[float]
    router: Router
    adaptive: Adaptive
    taken_specs: list[str]


class ArmState(BaseModel):
    totals: Totals = Field(default_factory=Totals)
    worker_minutes: float = 0
    seconds: float = 0
    recent_epoch_seconds: list[float] = []
    barren_epochs: int = 0
    failing_epochs: int = 0
    failing_records: int = 0
    """The errors of those epochs, once one of them has run whole."""
    last_error: str | None = None
    before_failures: Snapshot | None = None
    given_back: list[int] = []
    """The epochs that an outage took. They keep their records, and count against no limit."""
    given_back_errors: int = 0
    cut_short: bool = False
    """The deadline fell in the last epoch."""
    router: Router = Field(default_factory=Router)
    adaptive: Adaptive = Field(default_factory=Adaptive)
    taken_specs: list[str] = []
    sample_keys: dict[str, list[str]] = {}

    @classmethod
    def of(cls, checkpoint: Checkpoint, history: History) -> "ArmState":
        with reading(history.checkpoint_path):
            return cls.model_validate(checkpoint.state or {})

    def snapshot(self, epoch: int) -> Snapshot:
        kept = {name: value for name, value in self if name in Snapshot.model_fields}
        return Snapshot(epoch=epoch, **copy.deepcopy(kept))

    def give_back(self, last_epoch: int) -> None:
        """Undo what the failing epochs used up, and what the planner learnt from them."""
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
    item_id: str
    text: str


class EpochNotes(BaseModel):
    """A plan's notes."""

    refused: list[tuple[int, UnitEntry]] = []
    """Entries that needed no unit, each with its place in fold order."""
    choices: list[SpecChoice] = []
    draws: list[Draw] = []
    """For `adaptive`, one for each entry."""
    sources: list[Draw] = []
    """For `adaptive`, the seeds that were listed."""
    families: dict[str, SeedSketch] = {}
    """For frontier requests, each family's first seed."""
    warnings: list[str] = []


class EpochSummary(BaseModel):
    """The head of an epoch's file."""

    point: CurvePoint
    variants: list[SpecChoice] = []
    warnings: list[str] = []
