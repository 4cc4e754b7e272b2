"""A node's supervisor: it sends heartbeats, keeps Celery alive, and drains on a signal."""

import contextlib
import dataclasses
import hashlib
import logging
import os
import secrets
import signal
import socket
import threading
import time

import platformdirs

from explore_cluster.base.child import Child, module_command
from explore_cluster.base.errors import InputError
from explore_cluster.base.locks import is_locked, take_lock
from explore_cluster.base.logs import log_to_stderr
from explore_cluster.fleet.node.admission import Admission
from explore_cluster.fleet.node.heartbeat import (
    Conflict,
    HeartbeatReply,
    HeartbeatSender,
    beat_interval,
)
from explore_cluster.fleet.node.provisions import NodeTerms
from explore_cluster.fleet.node.server_pool import GpuNews, ServerPool
from explore_cluster.fleet.protocol.lease_board import LeaseBoard
from explore_cluster.fleet.protocol.messages import CONFIG_VARIABLE, ConsumerConfig, LocalNode
from explore_cluster.fleet.protocol.settings import NodeSettings, child_environment
from explore_cluster.fleet.protocol.sidecar import Sidecar, SidecarChannel
from explore_cluster.fleet.protocol.workspace import Workspace
from explore_cluster.fleet.store.address import Address
from explore_cluster.fleet.store.celery_app import inbox_key
from explore_cluster.fleet.store.connection import ScriptReply, Store, StoreError
from explore_cluster.fleet.store.probes import Probe, check_rights
from explore_cluster.fleet.store.survey import FULL_REASON, NodeSpec
from explore_cluster.version import VERSION

_EAGER_BEAT_SECONDS = 0.04
# A Celery worker that has not consumed for this long, while Redis answers, is started afresh.
# Each restart doubles the wait, so that Celery can start even on a very slow machine.
_START_PATIENCE_SECONDS, _LONGEST_PATIENCE_SECONDS = 20, 640
_RESTART_PAUSE_SECONDS = 2

log = logging.getLogger("explore_cluster.node")


def run_node(
    settings: NodeSettings,
    address: Address,
    sidecar: Sidecar | None = None,
    local: LocalNode | None = None,
) -> None:
    """Serve until a signal has drained the node. Call it from the main thread.

    A signal stops a `local` node at once, and any units that it runs with it.
    """
    if sidecar and settings.servers:
        raise InputError("a device's node opens no port; run the servers elsewhere, and give a url")
    terms = NodeTerms.of(settings, local)
    with Store.reach(address, f"node {settings.name}") as store:
        check_rights(store)
        workspace = _open_workspace(settings, address)
        # If this node was just killed, its processes may need a moment to release the lock.
        lock = take_lock(workspace.root / ".lock", patience=2)
        if lock is None:
            raise InputError(
                f"node {settings.name} is already running on this machine, in {workspace.root}; "
                "stop it, or give this one another --name and --work-dir"
            )
        with lock:
            log_to_stderr(address.scrub, node=settings.name)
            if sidecar:
                sidecar_channel = SidecarChannel(workspace.root / "sidecar")
                sidecar_channel.post_lease(None)
                sidecar.start(sidecar_channel)
                workspace = dataclasses.replace(workspace, sidecar_channel=sidecar_channel)
            _Supervisor(terms, workspace, store, sidecar).run()


def _open_workspace(settings: NodeSettings, address: Address) -> Workspace:
    state = platformdirs.user_state_path("explore-cluster")
    fleet = hashlib.sha256(str(address).encode()).hexdigest()[:8]
    root = (settings.work_dir or state / "nodes" / f"{settings.name}-{fleet}").absolute()
    workspace = Workspace(root, state / "keys")
    try:
        root.mkdir(parents=True, exist_ok=True, mode=0o700)
        for path in (root / ".lock", *map(workspace.key_lock, settings.owns)):
            path.touch()
    except OSError as error:
        raise InputError(
            f"{error.filename}: {error.strerror}; choose another --work-dir or XDG_STATE_HOME"
        ) from None
    return workspace


class _Supervisor:
    def __init__(
        self, terms: NodeTerms, workspace: Workspace, store: Store, sidecar: Sidecar | None
    ) -> None:
        settings = terms.settings
        self._settings, self._workspace, self._store = settings, workspace, store
        self._sidecar, self._drains = sidecar, terms.local is None
        self._offer = terms.offer
        self._idle_since = time.monotonic()
        workspace.leaving.unlink(missing_ok=True)
        self._incarnation = secrets.token_hex(8)
        self._news = threading.Event()
        self._admission = Admission(terms, workspace, Store(store.address), self._news)
        self._hides_gpus = settings.gpus is not None
        self._servers = ServerPool(
            lambda: self._admission.servers,
            terms.offer.gpus,
            workspace,
            self._news,
            hides_gpus=self._hides_gpus,
        )
        self._board = LeaseBoard.create(workspace.lease_board, settings.slots)
        self._signals = 0
        self._last = HeartbeatReply(drained=(workspace.root / "drained").exists())
        self._celery: Child | None = None
        self._celery_started, self._patience = -float("inf"), _START_PATIENCE_SECONDS
        self._probe: Probe | None = None
        self._consuming = False
        self._outage = False
        self._conflict_since: float | None = None
        self._heartbeats = HeartbeatSender(store)

    def run(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._on_signal)
        drained = False
        try:
            while self._signals < 2 and not (drained := self._step()):
                pause = beat_interval(self._last.fleet_size, self._store.lease)
                self._news.wait(pause if self._consuming else _EAGER_BEAT_SECONDS)
                self._news.clear()
        finally:
            self._leave(idle=drained and self._last.busy == 0)
            if self._sidecar:
                self._sidecar.close(drained=drained and self._signals < 2)

    def _on_signal(self, number: int, _: object) -> None:
        self._signals += 1
        if self._sidecar and number == signal.SIGINT:
            self._signals += 1
            threading.Thread(target=self._sidecar.interrupt).start()
        # A handler may not take the locks that logging and events take.
        threading.Thread(target=self._announce_signal).start()

    def _announce_signal(self) -> None:
        with contextlib.suppress(OSError):
            self._workspace.leaving.touch()
        self._news.set()
        if self._signals == 1 and self._drains:
            log.info("draining: running units finish; signal again to stop now")

    def _step(self) -> bool:
        """One heartbeat, and what follows from it. Returns whether the node has drained."""
        leaving = self._signals > 0 or self._has_idled_out()
        if self._sidecar:
            self._sidecar.check()
        try:
            self._check_consuming()
            reply = self._beat(leaving)
        except StoreError as error:
            if not self._outage:
                log.warning("lost Redis; trying until it answers", extra={"cause": str(error)})
            self._outage = True
            return leaving and not (self._drains and self._last.busy)
        if self._outage:
            log.info("Redis answers again")
            # Celery's connection may be dead without its knowing, so it must answer a probe again.
            self._outage, self._celery_started = False, time.monotonic()
            self._await_celery()
        if reply.conflict:
            self._yield_to(reply.conflict)
            return leaving
        self._conflict_since = None
        self._note_drain(reply.drained)
        if reply.full and not self._last.full:
            log.warning("waiting for Redis", extra={"cause": FULL_REASON})
        starting = not self._consuming and self._patience == _START_PATIENCE_SECONDS
        if reply.busy or reply.worked != self._last.worked or self._admission.at_work or starting:
            self._idle_since = time.monotonic()
        self._last = reply
        self._admission.want(reply.programs, reply.worth_preparing)
        if leaving and not (self._drains and reply.busy):
            return True
        self._keep_celery_alive(reply)
        return False

    def _has_idled_out(self) -> bool:
        limit = self._settings.exit_when_idle
        return bool(limit and not self._last.busy and time.monotonic() - self._idle_since > limit)

    def _beat(self, leaving: bool) -> HeartbeatReply:
        settings, preparing = self._settings, self._admission.preparing
        verdicts = self._admission.verdicts
        channel = self._workspace.sidecar_channel
        spec = NodeSpec(
            name=settings.name,
            incarnation=self._incarnation,
            host=socket.gethostname(),
            pid=os.getpid(),
            version=VERSION,
            **dict(self._offer),
            queues=list(dict.fromkeys(settings.queues)),
            owns=list(dict.fromkeys(settings.owns)),
            lease=round(self._store.lease * 1000),
            inbox=inbox_key(settings.name),
            consuming=self._consuming,
            leaving=leaving,
            waiting=channel.wait() if channel else None,
            accepts={program: True for program, why in verdicts.items() if why is None},
            refuses={program: why for program, why in verdicts.items() if why},
            preparing=preparing,
            lent_gpus=self._servers.lent,
            exits_when_idle=settings.exit_when_idle is not None,
        )
        # A runner holds its key's file lock while it works, so a free lock proves that it stopped.
        confirmed = {
            key: token
            for key, token in self._last.quarantined.items()
            if not is_locked(self._workspace.key_lock(key))
        }
        now, posted = time.monotonic(), enumerate(map(self._board.proof, range(settings.slots)))
        proofs = {slot: p for slot, p in posted if p and now - p.at < self._store.lease / 2}
        renewals = [
            {
                "unit": p.unit,
                "token": p.token,
                "claimant": p.claimant,
                "age": int((now - p.at) * 1000),
            }
            for p in proofs.values()
        ]
        reply = self._heartbeats.send(spec, confirmed, renewals, self._last)
        for slot, proof in proofs.items():
            renewed = reply.renewed_units.get(proof.unit) == proof.token
            self._board.answer(slot, proof._replace(renewed=renewed))
        if not reply.conflict:
            self._servers.gpu_news = GpuNews(spec.lent_gpus, reply.granted_gpus, reply.gpus_wanted)
        return reply

    def _yield_to(self, conflict: Conflict) -> None:
        """Wait one lease, in case the rival is dead and only its heartbeat is still fresh."""
        self._conflict_since = self._conflict_since or time.monotonic()
        if time.monotonic() - self._conflict_since > self._store.lease * 1.5:
            rival = f"node {conflict.node} (pid {conflict.pid} on {conflict.host})"
            if conflict.key:
                raise InputError(f"{rival} already owns {conflict.key}; stop that node first")
            raise InputError(f"{rival} is already in the fleet; choose another --name")

    def _note_drain(self, drained: bool) -> None:
        """Remember a drain on disk too, so that it outlasts Redis's memory and our own."""
        if drained != self._last.drained:
            log.info("drained by an operator" if drained else "undrained")
            marker = self._workspace.root / "drained"
            with contextlib.suppress(OSError):
                marker.touch() if drained else marker.unlink()

    def _await_celery(self) -> None:
        self._consuming, self._probe = False, Probe(self._store, self._settings.name)

    def _check_consuming(self) -> None:
        if self._probe and self._probe.answered():
            self._consuming, self._probe, self._patience = True, None, _START_PATIENCE_SECONDS
            log.info(
                "ready", extra={"slots": self._settings.slots, "queues": self._settings.queues}
            )

    def _keep_celery_alive(self, reply: HeartbeatReply) -> None:
        if reply.full and self._celery:  # No probe can reach it until Redis has memory again.
            self._celery_started = time.monotonic()
        age = time.monotonic() - self._celery_started
        if self._celery:
            deaf = reply.stalled or (not self._consuming and age > self._patience)
            if self._celery.alive and not (deaf and reply.busy == 0):
                return
            cause = "took no tasks" if self._celery.alive else self._celery.close()
            if self._celery.alive and not self._consuming:
                self._patience = min(2 * self._patience, _LONGEST_PATIENCE_SECONDS)
            log.warning("restarting Celery", extra={"cause": f"it {cause}"})
            self._celery.close()
            self._celery, self._consuming, self._probe = None, False, None
        elif age > _RESTART_PAUSE_SECONDS:
            self._celery, self._celery_started = self._start_celery(), time.monotonic()
            self._await_celery()

    def _start_celery(self) -> Child:
        config = ConsumerConfig(
            node=self._settings.name,
            incarnation=self._incarnation,
            slots=self._settings.slots,
            owns=self._settings.owns,
            workspace=self._workspace,
            hides_gpus=self._hides_gpus,
            server_requests=self._servers.slots_end.fileno(),
        )
        environment = child_environment(self._store.address.url)
        return Child(
            module_command("explore_cluster.fleet.consumer"),
            environment=environment | {CONFIG_VARIABLE: config.model_dump_json()},
            inherits=[config.server_requests],
            own_group=False,
        )

    def _leave(self, *, idle: bool) -> None:
        if idle:  # Its runners get to exit in good order before Celery is killed.
            self._admission.close()
        if self._celery:
            self._celery.close()
        self._servers.close()
        for marker in (self._workspace.lease_board, self._workspace.leaving):
            marker.unlink(missing_ok=True)
        self._admission.close()
        with contextlib.suppress(StoreError, InputError):
            self._store.call(
                "leave", ScriptReply, node=self._settings.name, incarnation=self._incarnation
            )
        log.info("stopped")
