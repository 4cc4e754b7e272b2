"""Taking results, and the files that they name, out of Redis."""

import logging
from collections.abc import Sequence

from explore_cluster.fleet.handlers import KEPT_FILE_NAME
from explore_cluster.fleet.run_lease import RunLease
from explore_cluster.fleet.units import Result
from explore_cluster.runs.artifacts import Artifacts
from explore_cluster.runs.course import STREAM_START, Course, Flight
from explore_cluster.runs.directory import RunDirectory
from explore_cluster.runs.tracks import RunFailure

log = logging.getLogger(__name__)


class Collector:
    def __init__(self, directory: RunDirectory, lease: RunLease) -> None:
        self._lease, self._artifacts = lease, Artifacts(directory)
        self._rejected: set[tuple[str, int]] = set()
        self._resubmit = False
        self._freed: dict[str, bytes] = {}
        """For each plan, the cursor up to which Redis has been told to forget its results."""

    def collect(self, courses: Sequence[Course], wait: float) -> int:
        """Give each course its new results, and return how many came."""
        flights = {flight.id: (course, flight) for course in courses for flight in course.flights}
        if not flights:
            return 0
        cursors = {plan: flight.cursor for plan, (_, flight) in flights.items()}
        results, pieces = self._lease.read(cursors, wait)
        if pieces:
            self._artifacts.write(pieces)
            self._lease.drop_pieces(pieces)
        rejected: dict[str, list[int]] = {}
        for plan, result in results:
            course, flight = flights[plan]
            flight.cursor = cursors[plan]
            if not result.files or self._has_files(flight, result):
                course.accept(flight, result)
            else:
                rejected.setdefault(plan, []).append(result.position)
        for plan, positions in rejected.items():
            self._forget(flights[plan][1], positions)
            self._resubmit = True
        return len(results)

    def must_resubmit(self) -> bool:
        """Whether a unit must run again, as its result was rejected since this was last asked."""
        due, self._resubmit = self._resubmit, False
        return due

    def free_memory(self, courses: Sequence[Course]) -> None:
        """Have Redis forget the results that have been read.

        An epoch can then be larger than Redis. The price is that those units run again if this
        coordinator dies before the boundary.
        """
        flights = [flight for course in courses for flight in course.flights]
        for flight in flights:
            if flight.cursor not in (STREAM_START, self._freed.get(flight.id)):
                self._forget(flight)
        self._freed = {flight.id: flight.cursor for flight in flights}

    def close(self) -> None:
        """Call it once every track has finished."""
        self._artifacts.discard_incomplete()

    def _forget(self, flight: Flight, rejected: Sequence[int] = ()) -> None:
        self._lease.forget_results(flight.id, flight.cursor, [*flight.results, *rejected])

    def _has_files(self, flight: Flight, result: Result) -> bool:
        """They are missing if their pieces went to another copy of the run directory."""
        for name in result.files:
            if not KEPT_FILE_NAME.fullmatch(name):
                raise RunFailure(f"node {result.node} sent a file with the bad name {name!r:.80}")
        known = result.position in flight.results
        if known or all(self._artifacts.complete(*file) for file in result.files.items()):
            return True
        label = flight.plan.units[result.position].label
        if (flight.id, result.position) in self._rejected:
            raise RunFailure(f"the files of item {label} from node {result.node} are damaged")
        self._rejected.add((flight.id, result.position))
        log.warning("The files of item %s are not in this run directory, so it runs again.", label)
        return False
