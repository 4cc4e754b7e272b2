"""The runs under a folder."""

import os
from datetime import datetime
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from explore_cluster.base.errors import ExploreClusterError, InputError
from explore_cluster.runs.storage.directory import RunDirectory, ShownStatus

_DEEPEST = 3


class ListedRun(BaseModel):
    run_dir: Path
    status: ShownStatus | Literal["unreadable"]
    run_id: str | None = None
    name: str | None = None
    kind: str | None = None
    started_at: datetime | None = None
    active_minutes: float | None = None
    error: str | None = None


def list_runs(root: Path) -> list[ListedRun]:
    """Oldest first. It looks three folders deep, and not in hidden ones."""
    if not root.is_dir():
        raise InputError(f"{root} is not a folder; name the one that holds your run directories")
    runs = []
    for folder, subfolders, _ in os.walk(root):
        directory = RunDirectory(folder)
        is_run = directory.looks_like_run
        if is_run:
            runs.append(_listed(directory))
        deep = len(Path(folder).relative_to(root).parts) >= _DEEPEST
        subfolders[:] = [] if is_run or deep else sorted(s for s in subfolders if s[0] != ".")
    return sorted(runs, key=lambda run: run.started_at.timestamp() if run.started_at else 0)


def _listed(directory: RunDirectory) -> ListedRun:
    try:
        manifest = directory.read_manifest()
        return ListedRun(
            run_dir=directory.path,
            status=directory.shown_status(manifest),
            active_minutes=directory.active_seconds(manifest) / 60,
            **manifest.model_dump(include={"run_id", "name", "kind", "started_at", "error"}),
        )
    except ExploreClusterError as error:
        return ListedRun(run_dir=directory.path, status="unreadable", error=str(error))
