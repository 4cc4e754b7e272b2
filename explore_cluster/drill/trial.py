"""One run of an experiment on its own fleet: strike each fault when due, and time the recovery."""

import contextlib
import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from explore_cluster.base.errors import ExploreClusterError
from explore_cluster.drill.injector import DrillSetup, Injector, Undo
from explore_cluster.drill.schedule import COORDINATOR, REDIS, Fault, FaultKind
from explore_cluster.fleet.store.connection import Store, Unreachable
from explore_cluster.fleet.store.survey import Fleet, RunInFleet, survey_fleet, survey_work
from explore_cluster.reports.readers import reader_of
from explore_cluster.runs.storage.directory import RunDirectory

_LOOK_SECONDS = 0.05
# A failed attempt is blamed on a fault only within this many leases of the fault's end.
_BLAME_LEASES = 3

log = logging.getLogger(__name__)


class InjectedFault(Fault):
    """A fault that happened, and how the fleet recovered from it."""

    at_seconds: float
    units_redone: int = 0
    """Units that it interrupted on its node."""
    redone_after_seconds: float | None = None
    """Seconds from the fault until the last of those units began again. Only arms record it."""
    back_after_seconds: float | None = None
    """From the fault's end until its target served again. None if the run ended first, and for a
    slot or a runner."""


@dataclass
class _Ongoing:
    """A fault whose target has not recovered yet. `ended` is when the fault was undone."""

    strike: InjectedFault
    undo: Undo
    ended: float | None = None

    @property
    def starts_a_client(self) -> bool:
        """Whether undoing it starts a node or coordinator, which refuses to start without Redis."""
        return self.strike.kind in (FaultKind.KILL_NODE, FaultKind.KILL_COORDINATOR)


@dataclass(frozen=True)
class _View:
    """One survey of the fleet and of the drilled run."""

    fleet: Fleet
    run: RunInFleet | None

    def is_live(self, name: str) -> bool:
        return name in self.fleet.nodes and self.fleet.nodes[name].working

    @property
    def is_accepted(self) -> bool:
        return any(node.accepts for node in self.fleet.nodes.values())

    def check_accepted(self) -> None:
        """Nobody else will join, so a run that every node refuses would wait for ever."""
        refusals = [next(iter(node.refuses.values()), None) for node in self.fleet.nodes.values()]
        if refusals and all(refusals):
            raise ExploreClusterError(f"this machine cannot run it: {refusals[0]}")


def run_trial(
    setup: DrillSetup,
    run_dir: Path,
    schedule: Sequence[Fault] = (),
    watch: Callable[[Injector], None] = lambda _: None,
) -> list[InjectedFault]:
    """Run the experiment to its end. The fleet's logs go beside `run_dir`, under fleets/."""
    home = run_dir.parent / "fleets" / run_dir.name
    with Injector(setup, home) as injector, Store(injector.address) as store:
        injector.start_fleet()
        trial = _Trial(injector, store, schedule)
        trial.wait_for_nodes()
        injector.start_coordinator(run_dir)
        while not (ended := injector.ended()):
            trial.step()
            watch(injector)
            time.sleep(_LOOK_SECONDS)
        directory = RunDirectory(run_dir)
        over = directory.holds_run and directory.read_manifest().status != "running"
        if ended != [COORDINATOR] or not over:
            raise injector.ending(ended[0])
        injector.discard()
    trial.count_redone_units(directory)
    return trial.strikes


class _Trial:
    """Injects a schedule's faults as they fall due, and follows each until its target is back."""

    def __init__(self, injector: Injector, store: Store, schedule: Sequence[Fault]) -> None:
        self._injector, self._store, self._waiting = injector, store, list(schedule)
        self._ongoing: dict[str, _Ongoing] = {}
        self._began: float | None = None
        self._began_in_redis = 0
        self._latest: _View | None = None
        self.strikes: list[InjectedFault] = []

    def wait_for_nodes(self) -> None:
        while not ((view := self._look()) and all(map(view.is_live, self._injector.setup.nodes))):
            if ended := self._injector.ended():
                raise self._injector.ending(ended[0])
            time.sleep(_LOOK_SECONDS)

    def step(self) -> None:
        if self._began is not None and not (self._waiting or self._ongoing):
            return
        view = self._look()
        self._latest = view or self._latest
        if self._began is None and view:
            view.check_accepted()
            if view.run and view.run.plans and view.is_accepted:
                self._began, self._began_in_redis = time.monotonic(), view.fleet.now
        if self._began is None:
            return
        now = time.monotonic() - self._began
        for ongoing in list(self._ongoing.values()):
            self._follow(ongoing, view, now)
        for fault in [fault for fault in self._waiting if fault.due_seconds <= now]:
            if self._can_strike(fault) and (undo := self._injector.strike(fault)):
                log.info("%6.1f s  %s: %s", now, fault.kind, fault.target)
                self._waiting.remove(fault)
                self.strikes.append(InjectedFault(**dict(fault), at_seconds=round(now, 3)))
                self._ongoing[fault.target] = _Ongoing(self.strikes[-1], undo)

    def count_redone_units(self, directory: RunDirectory) -> None:
        """Attribute each failed attempt that the run recorded to the fault that caused it, if
        any."""
        for setbacks, began in reader_of(directory).setbacks() if self.strikes else ():
            causes = (
                self._cause(each.node, each.kind, self._seconds(each.at)) for each in setbacks
            )
            for strike in filter(None, causes):
                strike.units_redone += 1
                if began:
                    delay = round(self._seconds(began) - strike.at_seconds, 3)
                    strike.redone_after_seconds = max(delay, strike.redone_after_seconds or 0)

    def _cause(self, node: str, kind: str, at: float) -> InjectedFault | None:
        for strike in reversed(self.strikes):
            effect = "crashed" if strike.kind is FaultKind.KILL_RUNNER else "lost"
            span = strike.outage_seconds + _BLAME_LEASES * self._store.lease
            if (strike.target, effect) == (node, kind) and 0 <= at - strike.at_seconds <= span:
                return strike
        return None

    def _seconds(self, redis_time: int) -> float:
        return (redis_time - self._began_in_redis) / 1000

    def _look(self) -> _View | None:
        if REDIS in self._ongoing and self._ongoing[REDIS].ended is None:
            return None  # A frozen server would keep us waiting past the fault's end.
        with contextlib.suppress(Unreachable):
            runs = survey_work(self._store).runs.values()
            return _View(survey_fleet(self._store), next(iter(runs), None))
        return None

    def _can_strike(self, fault: Fault) -> bool:
        """Whether a fault may start now. Faults may overlap, but not on one target."""
        if fault.target in self._ongoing:
            return False
        if fault.target == REDIS:
            return not any(each.starts_a_client and each.ended for each in self._ongoing.values())
        if not fault.kind.strikes_inside_a_node:
            return True
        node = self._latest and self._latest.fleet.nodes.get(fault.target)
        return bool(node and node.busy)

    def _follow(self, ongoing: _Ongoing, view: _View | None, now: float) -> None:
        strike = ongoing.strike
        if ongoing.ended is None:
            lasted = now - strike.at_seconds
            if lasted >= strike.outage_seconds and (view or not ongoing.starts_a_client):
                ongoing.undo()
                ongoing.ended = now
                strike.outage_seconds = round(lasted, 3) if strike.kind.lasts else 0
        elif view and self._serves(strike.target, view):
            if not strike.kind.strikes_inside_a_node:
                strike.back_after_seconds = round(now - ongoing.ended, 3)
            del self._ongoing[strike.target]

    def _serves(self, target: str, view: _View) -> bool:
        if target == REDIS:
            nodes = [name for name in self._injector.setup.nodes if name not in self._ongoing]
            return not view.fleet.quiet and all(map(view.is_live, nodes))
        # For a moment, Redis still shows a killed predecessor as alive.
        process = self._injector.process(target)
        if process is None:
            return False
        if target == COORDINATOR:
            return bool(view.run and view.run.attended and view.run.coordinator.pid == process.pid)
        return view.is_live(target) and view.fleet.nodes[target].pid == process.pid
