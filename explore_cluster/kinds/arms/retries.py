"""`run --retry-failed`: one more epoch for each replicate, of its units that ended in an error."""

from collections.abc import Iterator

from explore_cluster.kinds.arms.records import UnitEntry
from explore_cluster.kinds.arms.state import ReplicateState
from explore_cluster.runs.storage.history import History
from explore_cluster.runs.storage.manifest import Manifest

RETRY_FAILED = "--retry-failed"


def open_retry(manifest: Manifest) -> int | None:
    """Which of the run's extensions asked for a retry, if one has since the run last passed."""
    for number, extension in reversed(list(enumerate(manifest.extensions))):
        if manifest.status != "passed" and RETRY_FAILED in extension.requests:
            return number
        if extension.had_passed:
            break
    return None


def failed_entries(history: History, state: ReplicateState, last_epoch: int) -> Iterator[UnitEntry]:
    """The units that no retry has mended. An earlier retry's epoch stands for all before it."""
    first = max(state.retry_epochs, default=1)
    for epoch in range(first, last_epoch + 1) if state.totals.error_count else ():
        if epoch not in state.given_back:  # Those were repeated whole.
            settled = ("ok",) if epoch in state.retry_epochs else ("ok", "skipped")
            for entry in history.entries(epoch, UnitEntry):
                if entry.job and any(r.execution_status not in settled for r in entry.records):
                    yield entry
