"""The models of an item's history, which `explain` prints for any kind of run."""

from abc import abstractmethod

from pydantic import BaseModel, SerializeAsAny

from explore_cluster.fleet.protocol.units import Setback
from explore_cluster.runs.storage.directory import RunDirectory
from explore_cluster.runs.storage.manifest import Manifest

_MOST_NAMES = 5000


class ItemNames(dict[str, None]):
    """The ids of a run's first items, from which to suggest one when the user's is not found."""

    def note(self, name: str) -> None:
        if len(self) < _MOST_NAMES:
            self[name] = None


class EpochPlace(BaseModel):
    arm_key: str | None = None
    replicate: int | None = None
    epoch: int

    def where(self) -> str:
        arm = "" if self.arm_key is None else f"{self.arm_key}/{self.replicate}, "
        return f"{arm}epoch {self.epoch}"


class PastResult(EpochPlace):
    """One stored result of an item. Each kind of run adds its own fields."""

    execution_status: str
    node: str | None
    attempt: int
    seconds: float
    setbacks: list[Setback]
    traceback: str | None
    output: str | None = None
    """The end of what its unit printed, if `keep_output` kept it."""

    @abstractmethod
    def outcome(self) -> str:
        """What came of it, in a few words."""


class PendingWork(EpochPlace):
    """An item's unit that is running or waiting now."""

    state: str
    """In words: where it runs, or why it waits."""
    attempt: int | None = None
    setbacks: list[Setback] = []


class Story(BaseModel):
    item_id: str
    record_count: int = 0
    history: list[SerializeAsAny[PastResult]] = []
    """The latest thousand records. It is empty unless the run's directory was given."""
    now: list[PendingWork] = []


def planned_state(directory: RunDirectory, manifest: Manifest) -> str:
    """The state of a unit that is in a saved plan, and that no fleet has."""
    if directory.has_owner:
        return "waits for the epoch's boundary"
    cause = f". {manifest.error}" if manifest.error else ""
    return f"planned; the epoch goes on when the run is resumed{cause}"
