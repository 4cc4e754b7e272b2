"""`run --from`: what a run takes over from an earlier one.

It keeps its own copy of each unit that showed the earlier run something new, stored as one epoch,
so that it can be resumed and verified without that run.
"""

import itertools
from collections.abc import Iterator
from pathlib import Path

from pydantic import BaseModel

from explore_cluster.base.errors import InputError
from explore_cluster.kinds.arms.ledger import MemoryLedger, claims_of
from explore_cluster.kinds.arms.records import UnitEntry
from explore_cluster.kinds.arms.report.replicates import stored_replicates
from explore_cluster.runs.storage.directory import RunDirectory
from explore_cluster.runs.storage.history import History
from explore_cluster.runs.storage.manifest import Fields, Manifest
from explore_cluster.runs.tracks import Folded

STARTED_FROM = "started_from"
"""The trait that holds the earlier run's id."""
_FOLDER = "inherited"


class _Source(BaseModel):
    run_id: str


class Inheritance:
    def __init__(self, start_from: Path | None, resumed: RunDirectory | None) -> None:
        """A resume needs no `start_from`, once the copy is made. Raises `InputError`."""
        stored = resumed.read_manifest().traits.get(STARTED_FROM) if resumed else None
        self.traits: Fields = {STARTED_FROM: stored} if stored else {}
        self._earlier = RunDirectory(start_from) if start_from else None
        copied = resumed is not None and _history(resumed).epoch_path(1).exists()
        if self._earlier and (self._earlier.holds_run or not copied):
            self.traits = {STARTED_FROM: _manifest_of(self._earlier).run_id}
        elif stored and not copied:
            raise InputError(f"the run has not yet read run {stored}; give --from again")

    def keep_in(self, directory: RunDirectory) -> None:
        if self._earlier is None or _history(directory).epoch_path(1).exists():
            return
        manifest, ledger = _manifest_of(self._earlier), MemoryLedger()
        own = (e for each in stored_replicates(self._earlier, manifest) for _, e in each.entries())
        novel = [
            UnitEntry(records=[r.model_copy(update={"private": {}}) for r in entry.records])
            for entry in itertools.chain(inherited(self._earlier, manifest), own)
            if ledger.first_seen(claims_of(0, [entry]))
        ]
        source = _Source(run_id=manifest.run_id)
        _history(directory).write_epoch(1, "", Folded(source, novel, source))


def inherited(directory: RunDirectory, manifest: Manifest) -> Iterator[UnitEntry]:
    if STARTED_FROM in manifest.traits:
        yield from _history(directory).entries(1, UnitEntry)


def _manifest_of(earlier: RunDirectory) -> Manifest:
    try:
        manifest = earlier.read_manifest()
    except InputError as error:
        raise InputError(f"--from: {error}") from None
    if manifest.kind != "arms":
        raise InputError(f"--from: {earlier.path} is no run of arms; name one that `run` made")
    return manifest


def _history(directory: RunDirectory) -> History:
    return History(directory, _FOLDER)
