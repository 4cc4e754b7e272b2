"""Watches the fleet for a run: finds blocked units, pauses budgets and reports progress."""

import logging
import math
import time
from collections.abc import Callable, Mapping, Sequence

from explore_cluster.fleet.client.run_lease import RunLease
from explore_cluster.fleet.local.cluster import too_small
from explore_cluster.fleet.protocol.units import Route
from explore_cluster.fleet.store.survey import FULL_REASON, BlockedReason, Fleet, join_command
from explore_cluster.runs.caps import Spend
from explore_cluster.runs.clock import Clock
from explore_cluster.runs.loop.crews import CrewAssignment, Crews, pinned_outside, too_large_for
from explore_cluster.runs.loop.track_driver import TrackDriver
from explore_cluster.runs.progress import Progress, TrackProgress
from explore_cluster.runs.tracks import RunFailure

# The least and the most time between surveys. It grows for as long as they find no change.
_SURVEY_SECONDS = 0.5, 2.0
_STRANDED_SURVEY_SECONDS = 0.05, 0.5
_SECONDS_A_NODE = 0.002  # A survey reads every node, so a large fleet is surveyed less often.
_REPORT_SECONDS = 0.1
_MOST_REASONS = 8
_PASSING_SECONDS = 15  # A wait that should pass by itself goes unmentioned for this long.

log = logging.getLogger(__name__)


class FleetWatcher:
    def __init__(
        self,
        name: str,
        waves: Sequence[Sequence[TrackDriver]],
        lease: RunLease,
        clock: Clock,
        spend: Callable[[], Spend],
        on_progress: Callable[[Progress], None],
        crews: Crews | None = None,
        *,
        expects_nodes: bool = True,
    ) -> None:
        """Without `expects_nodes`, a unit that fits no present node fails the run."""
        self._expects_nodes = expects_nodes
        self._name, self._waves, self._lease, self._clock = name, waves, lease, clock
        self._spend, self._on_progress = spend, on_progress
        self._join = join_command(lease.store.address, lease.program.code)
        self._crews = crews
        self._assignments: Mapping[str, CrewAssignment] = {}
        self._confined: object = None
        self._crew_slots: dict[str, int] = {}
        self._wave: Sequence[TrackDriver] = ()
        self._later_seconds, self._done = 0.0, 0
        self._latest: dict[str, TrackProgress] = {}
        self._stranded: set[str] = set()
        self._reasons: list[str] = []
        self._told: set[str] = set()
        self._queues: set[str] = set()
        self._surveyed = self._reported = self._last_unblocked = -math.inf
        self._findings: object = None
        self._changed = self._survey_interval = 0.0
        self.memory_is_short = False
        self.slots = 0
        """How many slots could work for the run, at the last survey that found any."""

    def watch(self, index: int) -> None:
        """Start watching the wave at this index."""
        self._done += len(self._wave)
        self._wave, self._surveyed = self._waves[index], -math.inf
        self._last_unblocked = time.monotonic()
        later = self._waves[index + 1 :]
        self._later_seconds = sum(max(driver.seconds_left for driver in wave) for wave in later)

    def slots_for(self, driver: TrackDriver) -> int:
        return self._crew_slots.get(driver.track.plan_options.share, self.slots)

    def survey(self) -> None:
        """If a survey is due, find the units that no node can run.

        A track that has only such units is stranded, and its clock stops.
        """
        if time.monotonic() - self._surveyed < self._survey_interval:
            return
        fleet, program = self._lease.survey(), self._lease.program_name
        special = {*fleet.owners, *fleet.quarantine}
        routes = {driver: set(driver.routes(special)) for driver in self._wave}
        queues = {route.queue for each in routes.values() for route in each}
        self._queues |= queues
        self.slots = fleet.slots_for(program, self._queues) or self.slots
        self.memory_is_short = fleet.memory.nearly_full
        self._assign_crews(fleet, queues)
        self._stranded, reasons = set(), dict[str, None]()
        patient = time.monotonic() - self._last_unblocked < _PASSING_SECONDS
        for driver in self._wave:
            found = [self._blocked_reason(fleet, driver, route) for route in routes[driver]]
            if found and all(found):
                self._stranded.add(driver.track.folder)
                if not self._expects_nodes and all(each and each.too_large for each in found):
                    raise RunFailure(_too_large(fleet, routes[driver].pop()))
            reasons |= {
                each.reason: None for each in found if each and not (each.passing and patient)
            }
        self._reasons = [] if fleet.quiet else sorted(reasons)[:_MOST_REASONS]
        self._surveyed = time.monotonic()
        self._last_unblocked = self._last_unblocked if self._stranded else self._surveyed
        self._survey_interval = self._interval_after(fleet)

    def report(self, *, now: bool = False) -> None:
        """Start or stop the tracks' clocks, and publish progress. It never calls Redis."""
        state, reachable = self._lease.state, self._lease.reachable
        held = state.paused or state.quiet or self._lease.full or not reachable
        going = {driver.track.folder for driver in self._wave if not (held or driver.finished)}
        self._clock.count(going - self._stranded)
        if not now and time.monotonic() - self._reported < _REPORT_SECONDS:
            return
        self._reported = time.monotonic()
        self._latest |= {
            driver.track.plan_options.share: self._progress(driver) for driver in self._wave
        }
        left = self._later_seconds + max((driver.seconds_left for driver in self._wave), default=0)
        progress = Progress(
            name=self._name,
            tracks=list(self._latest.values()),
            tracks_done=self._done + sum(driver.finished for driver in self._wave),
            track_count=sum(map(len, self._waves)),
            minutes_left=left / 60,
            busy_slots=state.running,
            slots=max(self.slots, state.running),  # The last survey may be older than a node.
            waiting=self._waiting(),
            spend=self._spend(),
        )
        self._lease.progress = progress.model_dump_json().encode()
        self._on_progress(progress)

    def _interval_after(self, fleet: Fleet) -> float:
        states = [(node.name, node.state) for node in fleet.nodes.values()]
        findings = (self._wave, self.slots, self._stranded, states)
        # A crew must be rebuilt, and results moved out of Redis, as soon as there is cause.
        urgent = self._crews or 0 < fleet.memory.limit < 2 * fleet.memory.used
        if urgent or findings != self._findings:
            self._findings, self._changed = findings, self._surveyed
        least, most = _STRANDED_SURVEY_SECONDS if self._stranded else _SURVEY_SECONDS
        calm = min((self._surveyed - self._changed) / 4, most, self._lease.store.lease / 2)
        return max(least, calm, len(fleet.nodes) * _SECONDS_A_NODE)

    def _assign_crews(self, fleet: Fleet, queues: set[str]) -> None:
        # A resumed run passes through its finished waves, which must not disband a later crew.
        going = [driver.track for driver in self._wave if not driver.finished]
        if not (self._crews and going):
            return
        self._assignments = self._crews.assign(fleet, going, queues)
        crews = {share: each.crew for share, each in self._assignments.items() if each.crew}
        if self._confined != (wanted := (self._lease.generation, crews)):
            self._lease.confine(crews)
            self._confined = wanted
        for share, crew in crews.items():
            self._crew_slots[share] = sum(n.slots for n in fleet.nodes.values() if n.name in crew)

    def _blocked_reason(
        self, fleet: Fleet, driver: TrackDriver, route: Route
    ) -> BlockedReason | None:
        queue, keys, needs = route
        found = fleet.blocked_reason(self._lease.program_name, queue, keys, self._join, needs)
        if assignment := self._assignments.get(driver.track.plan_options.share):
            crew = assignment.crew
            found = found or assignment.blocked_reason or pinned_outside(fleet, crew, keys)
            return found or too_large_for(fleet, crew, needs)
        return found

    def _progress(self, driver: TrackDriver) -> TrackProgress:
        progress, plan_options = driver.progress(), driver.track.plan_options
        if plan_options.confined and not driver.finished:
            progress.crew = list(self._assignments.get(plan_options.share, CrewAssignment()).crew)
        return progress

    def _waiting(self) -> list[str]:
        if not self._lease.reachable:
            return ["Redis does not answer"]  # The lease has logged the cause.
        if self._lease.full:
            return [FULL_REASON]
        if self._lease.state.paused:
            reasons = ["the run is paused; `explore-cluster unpause RUN` lets it go on"]
        elif self._lease.state.quiet:
            reasons = ["Redis is new or was away, so nodes get a few seconds to reconnect"]
        else:
            reasons = self._reasons
        for reason in reasons:
            if reason not in self._told:
                log.warning("Waiting: %s", reason)
        self._told = set(reasons)
        return reasons


def _too_large(fleet: Fleet, route: Route) -> str:
    largest = max(fleet.nodes.values(), key=lambda node: (len(node.gpus), node.slots))
    return too_small(largest.shortfall(route.needs) or f"a unit needs {route.needs}")
