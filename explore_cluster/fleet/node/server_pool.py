"""A node's servers on demand: started at a slot's first claim, shared, and stopped when idle.

A server's GPUs are *lent*: the heartbeat tells the script to grant them to no more units, and the
server starts once the units that had them have ended. When a GPU is wanted by another server, or by
units that could run on no other, a server gives it up as soon as it has no user. If it is never
without one, it takes no new users once it has had its *turn*.
"""

import contextlib
import logging
import math
import select
import socket
import threading
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from explore_cluster.base.text import count
from explore_cluster.base.threads import repeating_thread
from explore_cluster.fleet.node.server_process import ServerProcess, ServerSpec
from explore_cluster.fleet.protocol.resources import WHOLE_GPU
from explore_cluster.fleet.protocol.servers import MAX_MESSAGE_BYTES, ServerAnswer, ServerClaim
from explore_cluster.fleet.protocol.workspace import Workspace
from explore_cluster.fleet.slot.idle_gpus import IdleGpus

_POLL_SECONDS = 0.05
# A server whose last user has just left is likely to get the next unit of the same slot.
_LINGER_SECONDS = 0.5
# A turn lasts this many times as long as the server took to start, so swaps cost a tenth at most.
_TURN_FACTOR = 10
_SHORTEST_TURN_SECONDS = 10.0

log = logging.getLogger(__name__)


@dataclass(eq=False)
class _Claim:
    asked: ServerClaim
    spec: ServerSpec
    connection: socket.socket
    answered: bool = False


@dataclass(eq=False)
class _Server:
    spec: ServerSpec
    devices: list[str]
    idle_gpus: IdleGpus
    process: ServerProcess | None = None
    """None while its GPUs are being cleared."""
    turn_ends: float = math.inf
    """Infinite until it is healthy."""
    last_used: float = field(default_factory=time.monotonic)

    @property
    def healthy(self) -> bool:
        return self.turn_ends < math.inf


@dataclass(frozen=True)
class GpuNews:
    """What a heartbeat has learnt."""

    lent: Collection[str] = ()
    """The GPUs that the script knows to be lent."""
    granted: Collection[str] = ()
    wanted: bool = False
    """Units wait that cannot run here while those GPUs are lent."""


class ServerPool:
    """It works in a thread of its own."""

    def __init__(
        self,
        specs: Callable[[], dict[tuple[str, str], ServerSpec]],
        gpus: Sequence[str],
        workspace: Workspace,
        news: threading.Event,
        *,
        hides_gpus: bool,
    ) -> None:
        """`specs` gives the servers that may run now, by program and name."""
        self._specs, self._gpus, self._workspace = specs, gpus, workspace
        self._news, self._hides_gpus = news, hides_gpus
        self._requests, self.slots_end = socket.socketpair(type=socket.SOCK_DGRAM)
        self._claims: list[_Claim] = []
        self._servers: dict[ServerSpec, _Server] = {}
        self._lock, self._closed, self._has_request = threading.Lock(), False, False
        self.gpu_news = GpuNews()
        repeating_thread("Minding servers", self._wait, self._step).start()

    @property
    def lent(self) -> list[str]:
        return sorted({gpu for server in list(self._servers.values()) for gpu in server.devices})

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for server in list(self._servers.values()):
                self._stop(server, "the node is stopping")

    def _wait(self) -> bool:
        events, busy = select.poll(), self._servers or self._claims
        for each in (self._requests, *(claim.connection for claim in self._claims)):
            events.register(each, select.POLLIN)
        ready = {fd for fd, _ in events.poll(_POLL_SECONDS * 1000 if busy else None)}
        for claim in [each for each in self._claims if each.connection.fileno() in ready]:
            self._drop(claim)  # A slot only ever closes its end.
        self._has_request = self._requests.fileno() in ready
        return not self._closed

    def _step(self) -> None:
        with self._lock:
            if self._closed:
                return
            if self._has_request:
                self._take_claim()
            for each in list(self._servers.values()):
                self._mind(each)
            yielding = self._make_room()
            for claim in self._waiting():
                server = self._servers.get(claim.spec)
                if (
                    server
                    and server.healthy
                    and (server not in yielding or self._uses(claim, server))
                ):
                    assert server.process is not None
                    self._answer(claim, ServerAnswer(port=server.process.port))

    def _take_claim(self) -> None:
        message, descriptors, _, _ = socket.recv_fds(self._requests, MAX_MESSAGE_BYTES, 1)
        asked, connection = (
            ServerClaim.model_validate_json(message),
            socket.socket(fileno=descriptors[0]),
        )
        if (spec := self._specs().get((asked.program, asked.name))) is None:
            with connection, contextlib.suppress(OSError):
                unknown = ServerAnswer(problem=f"the run has no [servers.{asked.name}]; add it")
                connection.sendall(unknown.model_dump_json().encode())
            return
        self._claims.append(claim := _Claim(asked, spec, connection))
        server = self._servers.get(spec)
        # A unit that asks again has lost its connection, so the server may have stopped listening.
        if (
            server
            and server.process
            and self._uses(claim, server)
            and not server.process.is_healthy()
        ):
            self._stop(server, "it no longer answers")

    def _mind(self, server: _Server) -> None:
        spec, process, now = server.spec, server.process, time.monotonic()
        if any(claim.spec is spec for claim in self._claims):
            server.last_used = now
        if spec not in self._specs().values() and now - server.last_used > _LINGER_SECONDS:
            self._stop(server, "its run has ended")
        elif now - server.last_used > max(_LINGER_SECONDS, spec.options.idle_seconds):
            self._stop(server, "it was idle")
        elif process is None:
            self._start_if_clear(server)
        elif not process.alive:
            self._stop(server, None, failed=not server.healthy)
        elif not server.healthy and process.is_healthy():
            turn = max(_SHORTEST_TURN_SECONDS, _TURN_FACTOR * (now - process.started))
            server.turn_ends = now + turn
        elif not server.healthy and now - process.started > spec.options.start_seconds:
            late = f"it was not healthy within its start_seconds of {spec.options.start_seconds:g}"
            self._stop(server, late, failed=True)

    def _start_if_clear(self, server: _Server) -> None:
        news, devices = self.gpu_news, set(server.devices)
        for claim in self._waiting():
            if devices.intersection(claim.asked.devices):  # It would wait for itself.
                self._refuse(claim, "the unit holds a GPU that is lent to a server")
        clear = devices.issubset(news.lent) and devices.isdisjoint(news.granted)
        if clear and server.idle_gpus.evict_others(server.devices):
            try:
                server.process = ServerProcess(
                    server.spec, server.devices, hides_gpus=self._hides_gpus
                )
                log.info("started a server", extra={"server": server.spec.name})
            except OSError as error:
                self._stop(server, str(error), failed=True)

    def _make_room(self) -> list[_Server]:
        """Find GPUs for each server that is claimed. Returns the servers that take no new users."""
        rivals: list[_Server] = []
        for claim in self._waiting():
            if claim.spec in self._servers or (rivals and claim.spec.gpu_count):
                continue
            staying = sorted(self._servers.values(), key=lambda each: each.last_used)
            movable = [each for each in staying if each.devices and not self._uses(claim, each)]
            while (devices := self._place(claim, staying)) is None and movable:
                staying.remove(movable[0])
                rivals.append(movable.pop(0))
            if devices is None:
                rivals = []
                self._refuse(
                    claim,
                    f"the node's {count(len(self._gpus), 'GPU')} cannot hold it "
                    "beside the unit's own GPUs and its other servers; give each a share of one",
                )
            elif not (rivals and devices):
                self._servers[claim.spec] = _Server(claim.spec, devices, IdleGpus(self._workspace))
                self._news.set()
            else:
                rivals = [each for each in rivals if not {*each.devices}.isdisjoint(devices)]
        if self.gpu_news.wanted and not rivals:
            rivals = [each for each in self._servers.values() if each.devices]
        now = time.monotonic()
        for server in rivals:
            over = now > server.turn_ends
            if not self._is_used(server) and (over or now - server.last_used > _LINGER_SECONDS):
                self._stop(server, "its GPU is wanted")
        return [server for server in rivals if now > server.turn_ends]

    def _place(self, claim: _Claim, staying: Collection[_Server]) -> list[str] | None:
        """GPUs with room beside those servers: ones that are lent already first, then idle ones."""
        used = {g: sum(s.spec.gpu_share for s in staying if g in s.devices) for g in self._gpus}
        roomy = [
            gpu
            for gpu in sorted(
                self._gpus, key=lambda gpu: (-used[gpu], gpu in self.gpu_news.granted)
            )
            if used[gpu] + claim.spec.gpu_share <= WHOLE_GPU and gpu not in claim.asked.devices
        ]
        return roomy[: claim.spec.gpu_count] if len(roomy) >= claim.spec.gpu_count else None

    def _waiting(self) -> list[_Claim]:
        return [claim for claim in self._claims if not claim.answered]

    def _uses(self, claim: _Claim, server: _Server) -> bool:
        """Whether the claim's unit has been given this server already."""
        users = (each for each in self._claims if each.answered and each.spec is server.spec)
        return any(each.asked.token == claim.asked.token for each in users)

    def _is_used(self, server: _Server) -> bool:
        """A unit that waits for another server does not count, or two could wait for each other."""
        stuck = {each.asked.token for each in self._waiting() if each.spec not in self._servers}
        users = (each for each in self._claims if each.answered and each.spec is server.spec)
        return any(each.asked.token not in stuck for each in users)

    def _stop(self, server: _Server, why: str | None, *, failed: bool = False) -> None:
        """`why` is None if it ended by itself. Units that wait for one that has not `failed` get
        a new one."""
        ending, printed = server.process.close() if server.process else ("", "")
        server.idle_gpus.give_up()
        del self._servers[server.spec]
        why = why or f"it {ending}"
        log.info("stopped a server", extra={"server": server.spec.name, "reason": why})
        for claim in [each for each in self._claims if each.spec is server.spec]:
            if claim.answered:
                self._drop(claim)
            elif failed:
                self._refuse(claim, why + (f"; its last output: {printed}" if printed else ""))
        self._news.set()

    def _refuse(self, claim: _Claim, why: str) -> None:
        self._answer(claim, ServerAnswer(problem=f"servers.{claim.spec.name} did not start: {why}"))
        self._drop(claim)

    def _answer(self, claim: _Claim, answer: ServerAnswer) -> None:
        claim.answered = True
        with contextlib.suppress(OSError):  # Its unit has ended meanwhile.
            claim.connection.sendall(answer.model_dump_json().encode())

    def _drop(self, claim: _Claim) -> None:
        self._claims = [each for each in self._claims if each is not claim]
        claim.connection.close()
