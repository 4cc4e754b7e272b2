"""A run's result: what `--json` prints and the API returns. Each kind of run adds its own."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from datetime import datetime
from importlib import import_module
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel
from rich.console import RenderableType

from explore_cluster.base.errors import InputError
from explore_cluster.base.plugins import load_plugin
from explore_cluster.runs.caps import Spend
from explore_cluster.runs.registry import KINDS, KindName
from explore_cluster.runs.storage.directory import RunDirectory, ShownStatus
from explore_cluster.runs.storage.manifest import Extension, Manifest
from explore_cluster.runs.storage.nodes import NodeSoftware, read_nodes

_COPIED_TO_RECORDS = ("item_id", "family", "is_variant")


class Printed(BaseModel):
    """The answer of a command whose fields and look are the kind of run's own."""

    @abstractmethod
    def _parts(self) -> Iterable[RenderableType]:
        """What a terminal shows."""


class ComparedRuns(Printed):
    """What `compare` prints. Each kind of run that can be compared adds its own fields."""

    runs: list[Path]
    verdict: str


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

    def records(self, *, with_items: bool = False) -> Iterator[dict[str, Any]]:
        """Every record in fold order, as `export` prints it. They are read from disk as needed.

        With `with_items`, each has an `origin`: its unit's `id`, its `item` and its `seed`.
        """
        reader = self._reader()
        rows: Iterator[dict[str, Any]] = (
            reader.rows_with_items() if with_items else reader.rows()
        )()
        return rows

    def to_dataframe(self) -> Any:
        """The records as a pandas data frame, with a column for each field of their items too.

        An item's field is named `item.NAME` if records have one of that name.
        """
        try:
            pandas = import_module("pandas")
        except ImportError:
            raise InputError("to_dataframe needs pandas; run: pip install pandas") from None
        if not self._reader().has_items:
            return pandas.DataFrame(self.records())
        rows = list(self.records(with_items=True))
        origins, taken = [row.pop("origin") for row in rows], {n for row in rows for n in row}
        for row, origin in zip(rows, origins, strict=True):
            for name, value in (origin["item"] or {}).items():
                if name not in _COPIED_TO_RECORDS:
                    row[f"item.{name}" if name in taken else name] = value
            row |= {"origin.id": origin["id"], "origin.seed": origin["seed"]}
        return pandas.DataFrame(rows)

    def _reader(self) -> Any:
        directory = RunDirectory(self.run_dir)
        return load_plugin(KINDS[self.kind].reader)(directory, directory.read_manifest())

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
