"""The coordinator: it locks a run directory, reaches a fleet, runs the loop and records the end."""

import contextlib
import logging
import threading
import time
from collections.abc import Iterable, Iterator, Sequence

from explore_cluster.base.errors import ExploreClusterError, InputError, describe
from explore_cluster.base.files import remove_unfinished_writes
from explore_cluster.fleet.client import flower
from explore_cluster.fleet.client.data_server import DataServer
from explore_cluster.fleet.client.run_lease import RunLease, Superseded
from explore_cluster.fleet.local.cluster import LocalCluster
from explore_cluster.fleet.protocol.program import Program
from explore_cluster.fleet.protocol.resources import Offer
from explore_cluster.fleet.store.connection import Store
from explore_cluster.runs import preflight
from explore_cluster.runs.caps import SPEND_EXHAUSTED
from explore_cluster.runs.clock import Clock
from explore_cluster.runs.data import RunData, read_data
from explore_cluster.runs.launch import Definition, Hosting, Launch, Prepared
from explore_cluster.runs.loop.boundary_loop import BoundaryLoop, Cancelled
from explore_cluster.runs.loop.crews import Crewed, crew_nodes
from explore_cluster.runs.loop.fleet_watcher import FleetWatcher
from explore_cluster.runs.loop.track_driver import TrackDriver
from explore_cluster.runs.spend.limiter import SpendLimiter
from explore_cluster.runs.spend.relay import Relay
from explore_cluster.runs.storage.directory import Owner, RunDirectory
from explore_cluster.runs.storage.history import History
from explore_cluster.runs.storage.manifest import Manifest, Status, now
from explore_cluster.runs.surroundings import surroundings
from explore_cluster.runs.tracks import Plan, Prepaid, RunFailure, Track

LOCAL = "local"
_HEARTBEAT_SECONDS = 0.5

log = logging.getLogger(__name__)


def coordinate(definition: Definition, launch: Launch) -> RunDirectory:
    """Start or resume a run, and see it to its end. The manifest then says how it ended."""
    run_id = preflight.new_run_id(definition.name)
    directory = RunDirectory(launch.run_dir or preflight.DEFAULT_ROOT / run_id)
    directory.check_usable()
    with contextlib.ExitStack() as held:
        stored, extension, data = None, None, read_data(definition)
        if directory.holds_run:
            held.enter_context(directory.lock())
            stored = preflight.stored_manifest(directory, definition, data)
        if stored:
            extension = preflight.extension_of(directory, stored, definition)
        if stored and stored.status == "passed" and not extension:
            preflight.say_it_has_passed(directory, stored, definition)
            return directory
        held.enter_context(surroundings(definition, install=launch.install))
        prepared = definition.prepare(directory if stored else None)
        if isinstance(prepared, Hosting):
            held.callback(prepared.close)
        preflight.check_fleet(launch, prepared)
        offers = preflight.local_nodes(
            launch, definition, prepared, [definition.experiment.resources.needs()]
        )
        if stored:
            manifest = preflight.resumed_manifest(
                directory, stored, definition, prepared, data, launch, extension
            )
        else:
            manifest = preflight.new_manifest(run_id, definition, prepared, data)
            held.enter_context(directory.lock())
            if directory.holds_run:
                raise InputError(f"another coordinator has just begun a run in {directory.path}")
        try:
            if not stored:
                directory.write_manifest(manifest)
            program = preflight.program_of(manifest.run_id, definition, prepared, data)
            _Session(directory, manifest, prepared, data, launch).serve(program, offers)
        except OSError as error:
            raise ExploreClusterError(_describe_disk_error(error, directory)) from None
    return directory


class _StoppedEarly(Exception):
    """One of the run's own limits stopped it. Every result is kept. The message is the reason."""


class _Session:
    """One coordinator's work on a run, from its start or resume until the coordinator exits."""

    def __init__(
        self,
        directory: RunDirectory,
        manifest: Manifest,
        prepared: Prepared,
        data: RunData,
        launch: Launch,
    ) -> None:
        self._directory, self._manifest = directory, manifest
        self._prepared, self._data, self._launch = prepared, data, launch
        self._data_server: DataServer | None = None
        last = directory.read_owner()
        self._clock = Clock(manifest.active_minutes * 60, last.track_seconds if last else {})
        self._cluster = LocalCluster(directory / LOCAL, launch.address)
        self._waves: list[list[TrackDriver]] = []
        self._wave = 0
        """The index of the first wave that has not yet been seen to finish."""
        metering = prepared.metering
        self._limiter = SpendLimiter(
            directory, manifest.journal_entries, metering.caps, metering.track_caps, self._clock
        )

    def serve(self, program: Program, offers: Sequence[Offer]) -> None:
        contents, me = self._prepared.bundle.contents, self._directory.coordinator()
        with self._cluster, Store(self._cluster.address, "this coordinator") as store:
            if self._launch.address is None:
                self._cluster.start_server()
            lease = RunLease(store, program, contents, me)
            lease.while_waiting = self._cluster.revive
            lease.acquire()
            try:
                remove_unfinished_writes(self._directory.path)
                self._directory.write_manifest(self._manifest)
                with self._ending_recorded(lease), self._heartbeat(lease, me.host, me.pid):
                    self._launch.on_start(self._directory, self._manifest)
                    self._run(lease, offers)
            finally:
                passed = self._manifest.status == "passed"
                lease.release(clear=passed and self._launch.address is not None)
            if passed:
                self._cluster.discard()
                self._directory.remove_owner()

    def _run(self, lease: RunLease, offers: Sequence[Offer]) -> None:
        launch, bundle, directory = self._launch, self._prepared.bundle, self._directory
        self._cluster.start_nodes(offers, bundle.folder, lease.program, self._data.paths_by_hash)
        crews = None
        if isinstance(self._prepared, Crewed):
            crews = self._prepared.crews(directory, lease, self._limiter)
        self._waves = waves = [
            [self._driver(track, lease) for track in wave]
            for wave in self._prepared.waves(directory, lease, self._limiter)
        ]
        watcher = FleetWatcher(
            self._manifest.name,
            waves,
            lease,
            self._clock,
            self._limiter.spend,
            launch.on_progress,
            crews,
            expects_nodes=launch.address is not None,
        )
        with contextlib.ExitStack() as monitors:
            if launch.flower:
                url = monitors.enter_context(flower.beside_run(self._cluster.address))
                log.info("Flower is at %s", url)
            self._data_server = DataServer(
                self._cluster.address, lease.program.run, self._data.sources
            )
            monitors.callback(self._data_server.close)
            lease.publish()
            self._cluster.wait_for_nodes(lease.program_name)
            with self._replies_awaited(driver.track for wave in waves for driver in wave):
                BoundaryLoop(directory, lease, waves, watcher, self._upkeep).run()
        self._fail_on_outage()
        for stop in (driver.stop for wave in waves for driver in wave if driver.stop):
            if stop.aborts or (stop.reason == SPEND_EXHAUSTED and self._limiter.exhausted()):
                raise _StoppedEarly(stop.reason)
        if crews:
            crews.finish()

    def _driver(self, track: Track, lease: RunLease) -> TrackDriver:
        history = History(self._directory, track.folder)
        free = isinstance(track, Prepaid) and track.units_are_free
        capped = self._limiter.is_out_of_time if free else self._limiter.exhausted
        return TrackDriver(
            track, history, lease, self._clock, lambda: capped(track.folder), self._before_submit
        )

    def _before_submit(self, plan: Plan) -> None:
        if not crew_nodes(self._prepared) and any(unit.resources for unit in plan.units):
            self._cluster.merge_nodes()

    @contextlib.contextmanager
    def _replies_awaited(self, tracks: Iterable[Track]) -> Iterator[None]:
        try:
            yield
        except (KeyboardInterrupt, RunFailure):
            self._limiter.grant_no_more()
            for track in tracks:
                if isinstance(track, Prepaid):
                    track.await_replies()
            raise

    def _upkeep(self) -> None:
        self._cluster.revive()
        self._limiter.check()
        if self._data_server:
            self._data_server.check()
        if self._launch.should_cancel():
            raise Cancelled
        self._fail_on_outage()

    def _fail_on_outage(self) -> None:
        if refusal := self._limiter.lasting_refusal:
            raise RunFailure(refusal)
        while self._wave < len(self._waves) and all(
            driver.finished for driver in self._waves[self._wave]
        ):
            for driver in self._waves[self._wave]:
                if driver.stop and driver.stop.outage:
                    raise RunFailure(driver.stop.outage)
            self._wave += 1

    @contextlib.contextmanager
    def _ending_recorded(self, lease: RunLease) -> Iterator[None]:
        try:
            with self._relaying_spend(lease):
                try:
                    yield
                except Cancelled:
                    self._limiter.grant_no_more()
                    lease.cancel()
                    raise
        except Superseded:
            raise
        except _StoppedEarly as stopped:
            self._end("aborted", reason=str(stopped))
        except Cancelled:
            self._end("aborted", reason="cancelled")
        except KeyboardInterrupt:
            self._end("aborted", reason="interrupted")
            raise
        except RunFailure as failure:
            self._end("failed", error=str(failure), traceback=failure.trace)
        except ExploreClusterError as error:
            self._end("failed", error=str(error))
        except OSError as error:
            self._end("failed", error=_describe_disk_error(error, self._directory))
        except BaseException as error:
            self._end("failed", error=describe(error))
            raise
        else:
            self._end("passed")

    @contextlib.contextmanager
    def _relaying_spend(self, lease: RunLease) -> Iterator[None]:
        passed = False
        try:
            with contextlib.closing(Relay(lease, self._limiter)):
                yield
            self._limiter.check()
            passed = True
        finally:
            self._limiter.close(for_good=passed)

    def _end(self, status: Status, **details: str | None) -> None:
        active, _ = self._clock.reading()
        ending = {"status": status, "ended_at": now(), "active_minutes": active / 60}
        manifest = self._limiter.stamped(self._manifest).model_copy(update=ending | details)
        self._directory.write_manifest(manifest)
        self._manifest = manifest

    @contextlib.contextmanager
    def _heartbeat(self, lease: RunLease, host: str, pid: int) -> Iterator[None]:
        """Keep writing the run's owner, active time and spend to disk, so that they survive a
        kill."""
        over = threading.Event()

        def beat() -> None:
            if not lease.held:  # Another coordinator may have the run by now.
                return
            active, tracks = self._clock.reading()
            owner = Owner(
                host=host,
                pid=pid,
                at=time.time(),
                redis=str(self._cluster.address),
                private=self._launch.address is None,
                active_seconds=active,
                track_seconds=tracks,
            )
            with contextlib.suppress(OSError):  # The next boundary will say that the disk is full.
                self._directory.write_owner(owner)
                if (stamped := self._limiter.stamped(self._manifest)) is not self._manifest:
                    self._directory.write_manifest(stamped)
                    self._manifest = stamped

        def beat_until_over() -> None:
            while not over.wait(_HEARTBEAT_SECONDS):
                beat()

        beat()
        heart = threading.Thread(target=beat_until_over, daemon=True)
        heart.start()
        try:
            yield
        finally:
            self._clock.count(set())
            over.set()
            heart.join()
            beat()


def _describe_disk_error(error: OSError, directory: RunDirectory) -> str:
    return (
        f"{error.strerror or error} (at {error.filename or directory.path}); "
        "mend that, then resume the run with the same command"
    )
