"""What a replicate's track asks of a planner, built in or not, and what it gives one."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from explore_cluster.base.seeds import derived_seed
from explore_cluster.kinds.arms.adapter import Adapter
from explore_cluster.kinds.arms.catalog import WatchedCatalog
from explore_cluster.kinds.arms.experiment import Arm, ArmsExperiment
from explore_cluster.kinds.arms.groups import UnitDraft
from explore_cluster.kinds.arms.items import Item
from explore_cluster.kinds.arms.ledger import RouterSample
from explore_cluster.kinds.arms.records import UnitEntry
from explore_cluster.kinds.arms.state import EpochNotes, ReplicateState
from explore_cluster.kinds.arms.status_files import StatusFiles
from explore_cluster.runs.storage.history import History
from explore_cluster.runs.tracks import Stop


@dataclass(frozen=True)
class Replicate:
    """The replicate that a planner works for."""

    experiment: ArmsExperiment
    arm_key: str
    number: int
    title: str
    adapter: Adapter
    catalog: WatchedCatalog | None
    history: History
    status_files: StatusFiles
    while_waiting: Callable[[], None]
    """Call it often during a long wait. It raises if the run must stop."""

    @property
    def arm(self) -> Arm:
        return self.experiment.arms[self.arm_key]

    def seed_of(self, epoch: int) -> int:
        return derived_seed(self.experiment.seed, self.number, epoch)

    def list_seeds(self, epoch: int) -> list[Item]:
        return self.adapter.list_seeds(epoch, self.seed_of(epoch))


@dataclass(frozen=True)
class Question:
    epoch: int
    """As `ReplicateState.counted` numbers it."""
    state: ReplicateState
    """As of `epochs_in_flight` epochs ago. Only read it."""
    earlier: Sequence[EpochNotes]
    """Of the epochs since then."""
    skipped: Counter[str] | None
    """Past `max_epochs`, the ids of the only seeds that may run: those that a cap skipped."""
    notes: EpochNotes = field(default_factory=EpochNotes)
    """What the planner writes here is saved with the plan, and comes back in the `Lesson`."""


@dataclass(frozen=True)
class Lesson:
    epoch: int
    last_asked: int
    """The latest epoch that has a plan."""
    state: ReplicateState
    """The planner keeps what it learns in here, which is checkpointed."""
    notes: EpochNotes
    entries: Sequence[UnitEntry]
    samples: Sequence[RouterSample]


class Planner:
    """It is asked for each epoch's units, and told of each epoch's results, both in order."""

    runs_every_seed = False
    """If so, the seeds that a cap skipped in the last epoch are made up for."""
    takes_variants = False
    """If so, it reads the arm's catalog, and its lessons have the router's samples."""

    def __init__(self, replicate: Replicate) -> None:
        self.replicate = replicate

    def inherit(self, state: ReplicateState, entries: Iterable[UnitEntry]) -> None:
        """Before the first epoch, take what is of use from an earlier run."""

    def warm_up(self, state: ReplicateState, asked: int, told: int) -> None:
        """Get ready to go on after so many epochs. The arm's budget does not pay for this."""

    def ask(self, question: Question) -> list[UnitDraft] | Stop:
        raise NotImplementedError

    def tell(self, lesson: Lesson) -> None:
        pass

    def announce(self, state: ReplicateState, epoch: int) -> None:
        """Write any status files of its own, now that the epoch is on disk."""

    def close(self) -> None:
        """It may be called more than once."""
