"""The boundary loop. It runs the epochs of a wave's tracks until all stop, then the next wave."""

import contextlib
import gc
from collections.abc import Callable, Iterator, Sequence

from explore_cluster.fleet.client.run_lease import Halt, RunLease
from explore_cluster.runs.loop.collector import Collector
from explore_cluster.runs.loop.fleet_watcher import FleetWatcher
from explore_cluster.runs.loop.track_driver import TrackDriver
from explore_cluster.runs.storage.directory import RunDirectory
from explore_cluster.runs.tracks import RunFailure

_WAIT_SECONDS = 0.05


class Cancelled(Exception):
    """An operator or the caller cancelled the run."""


@contextlib.contextmanager
def _rare_garbage_collection() -> Iterator[None]:
    """Collect garbage less often while the loop runs.

    An epoch's many objects live until its boundary, and scanning them took a third of the
    coordinator's time.
    """
    usual = gc.get_threshold()
    gc.set_threshold(200_000)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


class BoundaryLoop:
    """Drives tracks through their epochs.

    `upkeep` is called often, even while Redis is unreachable, and may raise to end the loop.
    """

    def __init__(
        self,
        directory: RunDirectory,
        lease: RunLease,
        waves: Sequence[Sequence[TrackDriver]],
        watcher: FleetWatcher,
        upkeep: Callable[[], None],
    ) -> None:
        self._directory, self._lease, self._waves = directory, lease, waves
        self._watcher, self._upkeep = watcher, upkeep
        self._generation: object = None
        self._folded_plans: set[str] = set()
        self._collector = Collector(directory, lease)
        self._wave: Sequence[TrackDriver] = ()
        lease.while_waiting, lease.while_full = self._while_waiting, self._while_full

    @_rare_garbage_collection()
    def run(self) -> None:
        for index, wave in enumerate(self._waves):
            self._watcher.watch(index)
            for driver in wave:
                driver.begin()
            for driver in wave:
                driver.reset_clock()
            self._wave = wave
            self._collect_all(wave)  # What Redis has kept of a resumed run is not submitted again.
            self._submit(wave)
            while not all(driver.finished for driver in wave):
                self._step(wave)
            self._watcher.report(now=True)
            for driver in wave:
                driver.end()
        self._collector.close()

    def _step(self, wave: Sequence[TrackDriver]) -> None:
        self._check_for_stop()
        self._recover_if_forgotten(wave)
        self._watcher.report()
        for driver in wave:
            driver.plan_ahead()
        self._folded_plans = {plan for plan in self._folded_plans if not self._lease.drop(plan)}
        self._watcher.survey()
        self._watcher.report()
        self._collector.collect(wave, min(self._patience(wave), _WAIT_SECONDS))
        if self._watcher.memory_is_short:
            self._collector.free_memory(wave)
        if self._collector.must_resubmit():
            self._submit(wave)
        for driver in wave:
            if self._epoch_is_over(driver):
                self._folded_plans.add(driver.commit(self._watcher.slots_for(driver)).id)
            if driver.finished and driver.stop and driver.stop.failure:
                raise RunFailure(driver.stop.failure)

    def _epoch_is_over(self, driver: TrackDriver) -> bool:
        if driver.pending_epochs and driver.pending_epochs[0].complete:
            return True
        if not driver.close_if_due():
            return False
        self._collect_all([driver])
        self._lease.confirm()
        # A unit that halted the run, or was cancelled, is not merely skipped.
        self._check_for_stop()
        return True

    def _patience(self, wave: Sequence[TrackDriver]) -> float:
        going = [driver for driver in wave if driver.pending_epochs]
        if any(driver.pending_epochs[0].complete for driver in going):
            return 0
        return min(
            (max(0.002, driver.seconds_left or _WAIT_SECONDS) for driver in going), default=0
        )

    def _submit(self, wave: Sequence[TrackDriver]) -> None:
        for driver in wave:
            for pending in driver.pending_epochs:
                driver.submit(pending)

    def _collect_all(self, drivers: Sequence[TrackDriver]) -> None:
        while self._collector.collect(drivers, wait=0):
            pass

    def _check_for_stop(self) -> None:
        self._directory.check_in_place()
        self._upkeep()
        state = self._lease.confirm() if self._lease.state.refused else self._lease.state
        if state.cancelled:
            raise Cancelled
        if state.halt:
            raise RunFailure(_describe(state.halt), state.halt.trace)

    def _recover_if_forgotten(self, wave: Sequence[TrackDriver]) -> None:
        """Make Redis agree with the run directory: at the start, and after any loss of its data."""
        while self._generation != self._lease.generation:
            self._generation = self._lease.generation
            self._lease.publish()
            saved = {
                pending.id
                for each in self._waves
                for driver in each
                for pending in driver.pending_epochs
            }
            self._folded_plans = {
                p for p in self._lease.plans() if p not in saved and not self._lease.drop(p)
            }
            self._submit(wave)

    def _while_waiting(self) -> None:
        self._directory.check_in_place()
        self._upkeep()
        self._watcher.report()

    def _while_full(self) -> None:
        """While Redis is out of memory, collect results to make room for the units that wait."""
        self._check_for_stop()
        self._collector.collect(self._wave, 0)
        self._collector.free_memory(self._wave)


def _describe(halt: Halt) -> str:
    where = ", ".join(
        f"{name} {value}" for name, value in sorted(halt.plan_label.items()) if name != "run"
    )
    return f"item {halt.label} ({where}) failed on node {halt.node}: {halt.reason}"
