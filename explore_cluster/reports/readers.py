"""What a kind of run supplies so that its directory can be read. Its `Kind` names the class."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from explore_cluster.base.errors import InputError
from explore_cluster.base.plugins import load_plugin
from explore_cluster.reports.results import ComparedRuns, Printed, RunResult
from explore_cluster.runs.registry import KINDS
from explore_cluster.runs.spend.audit import with_latest_spend
from explore_cluster.runs.storage.directory import RunDirectory
from explore_cluster.runs.storage.manifest import Manifest

if TYPE_CHECKING:
    from explore_cluster.reports.checks import Verified
    from explore_cluster.reports.drill_records import ComparedTrack, UnitSetbacks
    from explore_cluster.reports.html.page import Page
    from explore_cluster.reports.item_history import ItemNames, PastResult, PendingWork

Rows = Callable[[], Iterator[dict[str, Any]]]


class Reader(ABC):
    """A run as of its last boundaries. It may still be running."""

    first_columns: Sequence[str]
    """Of `export --format csv`."""
    has_items = False
    """Whether it implements `rows_with_items`."""

    def __init__(self, directory: RunDirectory, manifest: Manifest) -> None:
        self.directory, self.manifest = directory, manifest

    @abstractmethod
    def result(self) -> RunResult: ...

    @abstractmethod
    def rows(self) -> Rows:
        """What `export` prints. Each call of what is returned gives the same rows again."""

    @abstractmethod
    def verify(self) -> "Verified":
        """Check the kind's own files. Raises `DamagedRunError`, which names the first bad one."""

    @abstractmethod
    def page(self) -> "Page":
        """The report. Import its charts in here, as matplotlib is slow to load."""

    @abstractmethod
    def past(self, item: str, names: "ItemNames") -> Iterable["PastResult"]:
        """An item's past results, for `explain`. Add every item's id to `names`, for
        suggestions."""

    @abstractmethod
    def planned(self, item: str, names: "ItemNames") -> Iterable[tuple["PendingWork", str]]:
        """The item's places in saved plans, each with its unit's label."""

    @abstractmethod
    def compared_tracks(self) -> list["ComparedTrack"]:
        """The records that `drill` expects to be the same with and without faults."""

    @abstractmethod
    def setbacks(self) -> Iterable["UnitSetbacks"]:
        """For each unit, its attempts that did not count."""

    def tree(self, candidate: str | None) -> tuple[str, Callable[[Path], None]]:
        """The id of a candidate, by default the champion, and what writes its files to a folder."""
        raise InputError(f"{self.directory.path} is no search, so it has no tree to write")

    def rows_with_items(self) -> Rows:
        """`rows`, each with an `origin`: its unit's `id`, its `item` and its `seed`."""
        raise self._lacks("export --with-items")

    def findings(self) -> Printed:
        raise self._lacks("findings")

    def rerun(
        self, unit_id: str, *, folder: Path | None, install: bool, confirm: Callable[[str], None]
    ) -> Printed:
        """Run a unit again here. `confirm` gets what is at stake, and raises if it is refused."""
        raise self._lacks("rerun")

    def compare(self, later: Sequence[Self]) -> ComparedRuns:
        """The verdict across this run and others of its kind."""
        raise self._lacks("compare")

    def _lacks(self, feature: str) -> InputError:
        return InputError(
            f"{self.directory.path} was made by `{KINDS[self.manifest.kind].command}`, and "
            f"`{feature}` does not take such runs; `show`, `report` and `export` do"
        )


def reader_of(directory: RunDirectory) -> Reader:
    manifest = directory.read_manifest()
    reader: Reader = load_plugin(KINDS[manifest.kind].reader)(directory, manifest)
    return reader


def compare_runs(directories: Sequence[RunDirectory]) -> ComparedRuns:
    if len({each.path.resolve() for each in directories}) < max(2, len(directories)):
        raise InputError("name two or more run directories, each once")
    first, *later = readers = [*map(reader_of, directories)]
    for reader in readers:
        if reader.manifest.kind != first.manifest.kind:
            raise InputError(
                f"{first.directory.path} and {reader.directory.path} are different kinds of run "
                f"({first.manifest.kind} and {reader.manifest.kind}); compare runs of one kind"
            )
        reader.manifest = with_latest_spend(reader.directory, reader.manifest)
    return first.compare(later)


def read_result(directory: RunDirectory) -> RunResult:
    reader = reader_of(directory)
    reader.manifest = with_latest_spend(directory, reader.manifest)
    return reader.result()
