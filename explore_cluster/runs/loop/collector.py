"""Taking results, and the files that they name, out of Redis."""

import logging
from collections.abc import Sequence

from explore_cluster.fleet.client.run_lease import RunLease
from explore_cluster.fleet.protocol.handlers import KEPT_FILE_NAME
from explore_cluster.fleet.protocol.units import Result
from explore_cluster.runs.loop.track_driver import STREAM_START, PendingEpoch, TrackDriver
from explore_cluster.runs.storage.artifacts import Artifacts
from explore_cluster.runs.storage.directory import RunDirectory
from explore_cluster.runs.storage.nodes import NodeLog
from explore_cluster.runs.tracks import RunFailure

log = logging.getLogger(__name__)


class Collector:
    """Reads results from Redis, stores their artifacts, and hands them to track drivers."""

    def __init__(self, directory: RunDirectory, lease: RunLease) -> None:
        self._lease, self._artifacts = lease, Artifacts(directory)
        self._rejected: set[tuple[str, int]] = set()
        self._resubmit, self._nodes = False, NodeLog(directory)
        self._freed: dict[str, bytes] = {}
        """For each plan, the cursor up to which Redis has been told to forget its results."""

    def collect(self, drivers: Sequence[TrackDriver], wait: float) -> int:
        """Give each driver its new results, and return how many came."""
        pending_epochs = {
            pending.id: (driver, pending) for driver in drivers for pending in driver.pending_epochs
        }
        if not pending_epochs:
            return 0
        cursors = {plan: pending.cursor for plan, (_, pending) in pending_epochs.items()}
        results, pieces = self._lease.read(cursors, wait)
        if pieces:
            self._artifacts.write(pieces)
            self._lease.drop_pieces(pieces)
        rejected: dict[str, list[int]] = {}
        for plan, result in results:
            driver, pending = pending_epochs[plan]
            pending.cursor = cursors[plan]
            if result.software:
                self._nodes.note(result.node, result.software)
            if not result.files or self._has_files(pending, result):
                driver.accept(pending, result)
            else:
                rejected.setdefault(plan, []).append(result.position)
        for plan, positions in rejected.items():
            self._forget(pending_epochs[plan][1], positions)
            self._resubmit = True
        return len(results)

    def must_resubmit(self) -> bool:
        """Whether any result was rejected since the last call, so that its unit must run again."""
        due, self._resubmit = self._resubmit, False
        return due

    def free_memory(self, drivers: Sequence[TrackDriver]) -> None:
        """Have Redis forget the results that have been read.

        An epoch can then be larger than Redis. The price is that those units run again if this
        coordinator dies before the boundary.
        """
        pending_epochs = [pending for driver in drivers for pending in driver.pending_epochs]
        for pending in pending_epochs:
            if pending.cursor not in (STREAM_START, self._freed.get(pending.id)):
                self._forget(pending)
        self._freed = {pending.id: pending.cursor for pending in pending_epochs}

    def close(self) -> None:
        """Remove partly received artifacts. Call it once every track has finished."""
        self._artifacts.discard_incomplete()

    def _forget(self, pending: PendingEpoch, rejected: Sequence[int] = ()) -> None:
        self._lease.forget_results(pending.id, pending.cursor, [*pending.results, *rejected])

    def _has_files(self, pending: PendingEpoch, result: Result) -> bool:
        """Whether the files that a result names have arrived whole.

        They are missing if their pieces went to another copy of the run directory.
        """
        for name in result.files:
            if not KEPT_FILE_NAME.fullmatch(name):
                raise RunFailure(f"node {result.node} sent a file with the bad name {name!r:.80}")
        known = result.position in pending.results
        if known or all(self._artifacts.complete(*file) for file in result.files.items()):
            return True
        label = pending.plan.units[result.position].label
        if (pending.id, result.position) in self._rejected:
            raise RunFailure(f"the files of item {label} from node {result.node} are damaged")
        self._rejected.add((pending.id, result.position))
        log.warning("The files of item %s are not in this run directory, so it runs again.", label)
        return False
