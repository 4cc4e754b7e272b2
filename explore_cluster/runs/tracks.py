"""What a kind of run supplies to the boundary loop. A track is one chain of epochs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

from pydantic import BaseModel, JsonValue

from explore_cluster.base.errors import ExploreClusterError
from explore_cluster.fleet.protocol.units import PlanOptions, Result, Unit


class RunFailure(ExploreClusterError):
    """The run cannot go on as it is. It can be resumed."""

    def __init__(self, message: str, trace: str | None = None) -> None:
        super().__init__(message)
        self.trace = trace


class Plan(BaseModel):
    """The units of one epoch. It is saved before they are submitted, and never made again."""

    epoch: int
    planned_at: float
    """The track's active seconds."""
    units: list[Unit]
    notes: JsonValue
    """Whatever else the track needs to fold the epoch."""
    files: dict[str, str] = {}
    """What the units may fetch: each file's SHA-256, and its path in the run directory."""


class Stop(BaseModel):
    """Why a track plans no more."""

    reason: str
    final: bool = False
    """If not, a resumed run asks the track again."""
    failure: str | None = None
    """If given, the run fails with this message."""
    outage: str | None = None
    """Like `failure`, but the run fails only once the rest of the wave has ended, as those tracks
    may be in the same outage. On a resume, the work that the outage spoiled is refunded to the
    track's budget."""
    outage_began: float | None = None
    """The track's active seconds when the outage began. A resume sets its clock back to them."""
    aborts: bool = False
    """The run ends as aborted, with this reason, and can be resumed."""


class Checkpoint(BaseModel):
    """A track's state at its last boundary, from which a resume goes on."""

    epoch: int = 0
    head: str = ""
    """The hash of that epoch's file, which holds the hash of the one before."""
    seconds: float = 0
    stop: Stop | None = None
    finished: bool = False
    """The track has stopped, and every saved plan is folded."""
    state: Any = None
    """The track's own model, which it validates when it reads it back."""


@dataclass(frozen=True)
class EpochResults:
    """An epoch at its boundary. A unit that has no result was skipped."""

    plan: Plan
    results: Mapping[int, Result]
    seconds: float
    slots: int


@dataclass(frozen=True)
class Folded:
    """What a fold produces: the epoch file's summary and entries, and the state to checkpoint."""

    summary: BaseModel
    entries: Sequence[BaseModel]
    state: BaseModel


class Track(Protocol):
    """A chain of epochs. The loop calls `restore`, then `plan` and `fold` until it stops."""

    folder: str
    """Relative to the run directory."""
    title: str
    budget_seconds: float
    """It may be infinite."""
    epochs_in_flight: int
    plan_options: PlanOptions

    def restore(self, checkpoint: Checkpoint) -> None:
        """Go on from a checkpoint."""

    def plan(self, epoch: int, seconds: float, pending: Sequence[Plan]) -> Plan | Stop | None:
        """Plan from the last fold. `pending` are the plans that are saved but not yet folded.

        None means "not yet": the loop goes on, and asks again. With nothing pending, the track
        should first wait a moment, as the loop then has nothing else to wait on.
        """

    def fold(self, epoch_results: EpochResults) -> Folded: ...

    def conclude(self, stop: Stop) -> Stop:
        """Called once every plan is folded. Returns `stop`, or a failure after a final outage."""

    def announce(self, folded: Folded) -> None:
        """Tell callbacks and status files about an epoch. Called once its fold is on disk."""

    def retire(self) -> None:
        """Called once the track has finished, to let go of what it holds in Redis."""

    def figures(self) -> dict[str, float]:
        """The running totals that monitors show. The first is the headline."""


@runtime_checkable
class Reopening(Protocol):
    """A track that may have more to do although its stop was `final`, as its run has grown."""

    def reopens(self, checkpoint: Checkpoint) -> bool:
        """Whether to ask it to plan again. It is called before `restore`."""


@runtime_checkable
class Sized(Protocol):
    """A track that knows from the start how much work it has."""

    def tally(self) -> str:
        """How much of that is done, such as "3 of 20 episodes done"."""


@runtime_checkable
class Prepaid(Protocol):
    """A track that pays for model calls while it plans, before its units run, as a search does."""

    units_are_free: bool
    """Whether its units call no model. If so, only `max_minutes` stops them, and the track must
    stop itself at any other cap."""

    def await_replies(self) -> None:
        """The run is interrupted or has failed. Give the calls that are open time to end."""
