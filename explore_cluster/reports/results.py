"""A run's result: what `--json` prints and the API returns. Each kind of run adds its own."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel
from rich.console import RenderableType

from explore_cluster.base.plugins import load_plugin
from explore_cluster.runs.caps import Spend
from explore_cluster.runs.registry import KINDS, KindName
from explore_cluster.runs.storage.directory import RunDirectory, ShownStatus
from explore_cluster.runs.storage.manifest import Extension, Manifest
from explore_cluster.runs.storage.nodes import NodeSoftware, read_nodes


class ComparedRuns(BaseModel):
    """What `compare` prints. Each kind of run that can be compared adds its own fields."""

    runs: list[Path]
    verdict: str

    @abstractmethod
    def _parts(self) -> Iterable[RenderableType]:
        """What a terminal shows, with the verdict."""


class RunResult(BaseModel):
    run_id: str
    run_dir: Path
    kind: KindName
    name: str
    status: ShownStatus
    reason: str | None
    """Why an aborted run stopped."""
    error: str | None
    """Why a failed run failed."""
    started_at: datetime
    ended_at: datetime | None
    active_minutes: float
    spend: Spend
    nodes: list[NodeSoftware] = []
    """The Python and packages with which each node worked."""
    extensions: list[Extension] = []
    """Each time that the run was given more to do."""

    @classmethod
    def _read(cls, directory: RunDirectory, manifest: Manifest, /, **own: object) -> Self:
        """A result from the manifest, and the fields that the kind adds."""
        shown = {
            "run_dir": directory.path,
            "nodes": read_nodes(directory),
            "status": directory.shown_status(manifest),
            "active_minutes": directory.active_seconds(manifest) / 60,
        }
        return cls.model_validate(dict(manifest) | shown | own)

    def records(self) -> Iterator[dict[str, Any]]:
        """Every record in fold order, as `export` prints it. They are read from disk as needed."""
        directory = RunDirectory(self.run_dir)
        reader = load_plugin(KINDS[self.kind].reader)(directory, directory.read_manifest())
        rows: Iterator[dict[str, Any]] = reader.rows()()
        return rows

    @abstractmethod
    def _verdict(self) -> str:
        """What the run showed, in a sentence."""

    @abstractmethod
    def _parts(self) -> Iterable[RenderableType]:
        """What `show` prints between the run's status and its directory."""

    def __repr_args__(self) -> list[tuple[str, object]]:
        # A notebook shows this, and the details would fill it.
        shown = {"run_dir": str(self.run_dir), "status": self.status, "reason": self.reason}
        shown |= {"error": self.error, "verdict": self._verdict()}
        return [(name, value) for name, value in shown.items() if value]
