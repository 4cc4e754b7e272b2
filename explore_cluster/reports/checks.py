"""What each kind of run uses to verify its own files."""

from abc import abstractmethod
from pathlib import Path

from pydantic import BaseModel

from explore_cluster.runs.caps import Spend
from explore_cluster.runs.storage.directory import damaged
from explore_cluster.runs.storage.history import History
from explore_cluster.runs.storage.manifest import Manifest
from explore_cluster.runs.storage.seals import seal_of
from explore_cluster.runs.tracks import Checkpoint


class Verified(BaseModel):
    """Each kind of run adds the counts of what it checked."""

    ok: bool = True
    journal_entries: int = 0
    spend: Spend = Spend()

    @abstractmethod
    def sentence(self) -> str: ...


def check_track(history: History, checkpoint: Checkpoint, manifest: Manifest, noun: str) -> None:
    """Check a track's chain of epochs, and that it ends as the run's status says."""
    if manifest.status == "passed" and not checkpoint.finished:
        stored = history.checkpoint_path.exists()
        how = f"does not show a finished {noun}" if stored else "is missing"
        raise damaged(history.checkpoint_path, f"{how}, although the run has passed")
    history.check_chain(checkpoint)
    if not history.directory.has_owner:
        history.check_end(checkpoint)


def check_artifact(path: Path) -> None:
    if not path.name.startswith(seal_of(path)):
        raise damaged(path, "does not have the hash in its name")
