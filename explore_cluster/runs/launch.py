"""What it takes to start a run: its definition, and the options that are not part of it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol, runtime_checkable

from explore_cluster.fleet.client.run_lease import RunLease
from explore_cluster.fleet.protocol.code import Bundle
from explore_cluster.fleet.protocol.program import ProgramModel
from explore_cluster.fleet.protocol.units import Route
from explore_cluster.fleet.store.address import Address
from explore_cluster.runs.caps import Caps
from explore_cluster.runs.execution import ExecutionOptions
from explore_cluster.runs.progress import Progress
from explore_cluster.runs.registry import KindName
from explore_cluster.runs.resume_policy import ResumePolicy
from explore_cluster.runs.spend.limiter import SpendLimiter
from explore_cluster.runs.storage.directory import RunDirectory
from explore_cluster.runs.storage.manifest import Fields, Manifest
from explore_cluster.runs.tracks import Track


@dataclass(frozen=True)
class Metering:
    """A run's caps, and who calls which models."""

    caps: Caps = field(default_factory=Caps)
    track_caps: Mapping[str, Caps] = field(default_factory=dict)
    """Each track's own caps, by the track's folder."""
    on_nodes: Mapping[str, ProgramModel] = field(default_factory=dict)
    on_coordinator: Mapping[str, ProgramModel] = field(default_factory=dict)


class Prepared(Protocol):
    """A definition whose code and files have been loaded and checked."""

    bundle: Bundle
    handler: str
    settings: str
    traits: Fields
    metering: Metering

    def first_routes(self) -> set[Route]:
        """The queues, keys and resources that the first units would ask for."""

    def waves(
        self, directory: RunDirectory, lease: RunLease, limiter: SpendLimiter
    ) -> Sequence[Sequence[Track]]:
        """The run's tracks, in waves. A wave's tracks run together, and waves run in turn."""


@runtime_checkable
class Hosting(Protocol):
    """What a `Prepared` also implements if it runs plug-ins that no node needs."""

    coordinator_code: dict[str, str]
    """The hash of each of their files."""

    def close(self) -> None:
        """End their processes, however the run has ended."""


class Definition(Protocol):
    """An experiment of any kind."""

    kind: KindName
    name: str
    folder: Path
    """Where the experiment's relative paths start."""
    fields: Fields
    resume_policy: ResumePolicy
    longest_minutes: float
    """Infinite if the experiment has no budget of time."""

    @property
    def experiment(self) -> ExecutionOptions: ...

    def changed_code(self, directory: RunDirectory, stored: Manifest) -> list[str]:
        """The files that differ from those that the stored run used. It runs none of them."""

    def prepare(self, resumed: RunDirectory | None) -> Prepared:
        """Load and check the code and files. It raises `InputError`, and writes nothing."""


@dataclass(frozen=True)
class Launch:
    """Where and how to run an experiment. None of it changes what the run computes."""

    run_dir: Path | None = None
    address: Address | None = None
    local_slots: int | None = None
    flower: bool = False
    allow_code_change: bool = False
    install: bool = False
    """Build an environment with the requirements, for this process and its local nodes."""
    should_cancel: Callable[[], object] = lambda: False
    on_start: Callable[[RunDirectory, Manifest], None] = lambda *_: None
    """Called once the input has been accepted and this coordinator owns the run."""
    on_progress: Callable[[Progress], None] = lambda _: None
