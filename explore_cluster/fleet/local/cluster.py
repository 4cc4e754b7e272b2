"""The cluster that starts when no Redis URL is given: a private server, and ordinary nodes."""

import contextlib
import functools
import importlib
import json
import logging
import os
import secrets
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import BinaryIO, Self

from explore_cluster.base.child import Child, module_command
from explore_cluster.base.errors import ExploreClusterError
from explore_cluster.base.forks import discard_spares, fork_spares
from explore_cluster.base.locks import take_lock
from explore_cluster.base.machine import thread_limits, usable_cores
from explore_cluster.fleet.local.installing import require_server
from explore_cluster.fleet.protocol.built_ins import built_ins
from explore_cluster.fleet.protocol.data import DataSet, NodeData
from explore_cluster.fleet.protocol.messages import LOCAL_VARIABLE, LocalNode
from explore_cluster.fleet.protocol.program import Program
from explore_cluster.fleet.protocol.resources import Offer
from explore_cluster.fleet.protocol.settings import (
    PREFIX,
    MachineSettings,
    NodeSettings,
    child_environment,
    read_settings,
)
from explore_cluster.fleet.protocol.workspace import EXIT_SECONDS
from explore_cluster.fleet.store.address import Address
from explore_cluster.fleet.store.connection import Incompatible, ScriptReply, Store, Unreachable
from explore_cluster.fleet.store.survey import ANY_QUEUE, survey_fleet

MAX_LOCAL_NODES = 64
SERVER_OPTIONS = [
    *("--port", "0", "--unixsocketperm", "700", "--maxmemory-policy", "noeviction"),
    *("--appendonly", "yes", "--appendfsync", "everysec", "--save", ""),
]
_SERVER_GRACE_SECONDS = 5
_LEAVING_SECONDS = EXIT_SECONDS + 1  # for a node's runners to exit, and for it to leave the fleet
_START_PATIENCE_SECONDS = 120
_LONGEST_SOCKET_FOLDER = 60  # A socket's whole path must fit in about 100 bytes.
_REVIVALS_A_MINUTE = 10
_NODE_MODULE = "explore_cluster.fleet.node"

log = logging.getLogger(__name__)


def default_slots() -> int:
    return usable_cores()


def fork_nodes_early() -> None:
    """Let the usual two nodes start with this process's imports. Call it before users' code."""
    importlib.import_module("explore_cluster.fleet.consumer")  # once, and not in each node
    fork_spares(_NODE_MODULE, 2)


def divide_machine(slots: int, alike: int = 0, *, whole: bool = False) -> list[Offer]:
    """Two nodes where there are slots for two, so that a failed unit has another to try.

    With `whole`, one node has the whole machine, for wide units or servers. With `alike`, there
    are that many, with equal slots and memory.
    """
    machine = read_settings(MachineSettings).offer(slots)
    if alike:
        shares = [max(1, slots // alike)] * alike
    elif whole:
        shares = [slots]
    else:
        shares = [share for share in (slots - slots // 2, slots // 2) if share]
    # GPUs are dealt out among nodes that must be alike. Otherwise the first node has them all.
    dealt = len(shares) if alike else 1
    return [
        Offer(
            slots=share,
            memory_mib=machine.memory_mib * share // sum(shares),
            gpus=machine.gpus[index::dealt] if index < dealt else [],
        )
        for index, share in enumerate(shares)
    ]


def too_small(shortfall: str) -> str:
    return (
        f"this machine's node is too small: {shortfall}; ask for less, give more --local-slots, "
        "or name a fleet with --redis"
    )


class LocalCluster:
    """Keeps its files under `home`. Its processes end when this one does, however that happens."""

    def __init__(self, home: Path, fleet: Address | None = None) -> None:
        """With `fleet` there is no private server, and the nodes join that fleet."""
        self._private = fleet is None
        self._home, self._data = home, home / "redis"
        self._children: dict[str, tuple[Child, Callable[[], Child]]] = {}
        self._revivals: list[float] = []
        self._offers: Sequence[Offer] = ()
        self._start_again: Callable[[Sequence[Offer]], None] = lambda _: None
        self._thread_limits: dict[str, str] = {}
        """Set here, as no single node knows that it shares the machine with the others."""
        short = len(tempfile.gettempdir().encode()) <= _LONGEST_SOCKET_FOLDER
        self._tag = secrets.token_hex(6)
        self._sockets = Path(tempfile.gettempdir() if short else "/tmp", f"xc-{self._tag}")
        self.address = fleet or Address.of_socket(self._sockets / "redis.sock")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start_server(self) -> None:
        self._add("redis", self._spawn_server)
        if self._wait_for_server():
            return
        if any(self._data.glob("*.aof*")) or (self._data / "appendonlydir").exists():
            aside = self._data.rename(self._home / f"redis-unreadable-{time.time_ns()}")
            log.warning("The private server could not load its data, which is now in %s.", aside)
            self._add("redis", self._spawn_server)
            if self._wait_for_server():
                return
        raise self._failure("redis", "did not start")

    def start_nodes(
        self, offers: Sequence[Offer], folder: Path, program: Program, data: Mapping[str, Path]
    ) -> None:
        """`data` has the path of each data set that the run sends, by its hash."""
        self._offers = offers
        self._start_again = lambda others: self.start_nodes(others, folder, program, data)
        queue = built_ins().home_queue(program.handler, program.code.plugins.values())
        self._thread_limits = thread_limits(sum(o.slots for o in offers)) if offers[1:] else {}
        for number, offer in enumerate(offers, 1):
            name = f"local-{number}" if self._private else f"local-{self._tag[:6]}-{number}"
            settings = NodeSettings.model_construct(
                name=name,
                slots=offer.slots,
                queues=[ANY_QUEUE if self._private else queue],
                allow=list(program.code.plugins.values()),
                endpoints=[str(m.endpoint) for m in program.models.values() if m.endpoint],
                accept_code=self._private,  # in case the folder is edited while the run goes on
                data=on_node_paths(program.data),
                work_dir=self._home / "nodes" / f"local-{number}",
            )
            local = LocalNode(offer=offer, data=dict(data), program=program.digest())
            self._add(name, functools.partial(self._spawn_node, settings, local, folder))
        discard_spares()

    def merge_nodes(self) -> None:
        """Replace several nodes by one with all that they had, as items ask for resources."""
        if len(self._offers) > 1:
            self._stop_nodes()
            self._start_again([Offer.total(self._offers)])

    def wait_for_nodes(self, program: str) -> None:
        """Wait until each node consumes, and has judged the program."""
        give_up = time.monotonic() + _START_PATIENCE_SECONDS
        with Store(self.address) as store:
            while late := self._children.keys() - {"redis"} - _started_nodes(store, program):
                self.revive()
                if time.monotonic() > give_up:
                    raise self._failure(min(late), "did not start")
                time.sleep(0.01)
            if self._private:  # No other node will come, so the run would wait for ever.
                refusals = [n.refuses.get(program) for n in survey_fleet(store).nodes.values()]
                if refusals and all(refusals):
                    raise ExploreClusterError(f"this machine cannot run it: {refusals[0]}")

    def revive(self) -> None:
        """Start again whatever has died."""
        for name, (child, spawn) in list(self._children.items()):
            if not child.alive:
                ending, now = child.close(), time.monotonic()
                self._revivals = [when for when in self._revivals if now - when < 60] + [now]
                if len(self._revivals) > _REVIVALS_A_MINUTE:
                    raise self._failure(name, "keeps dying")
                log.warning("The local cluster's %s %s; starting it again.", name, ending)
                self._add(name, spawn)

    def stop(self) -> None:
        self._stop_nodes()
        for child, _ in self._children.values():
            child.close()
        self._children.clear()
        shutil.rmtree(self._sockets, ignore_errors=True)

    def discard(self) -> None:
        """Stop, and remove what only a resume would need. What adapters wrote on nodes stays."""
        self.stop()
        shutil.rmtree(self._data, ignore_errors=True)
        for node in (self._home / "nodes").glob("*"):
            shutil.rmtree(node / "programs", ignore_errors=True)
            (node / ".lock").unlink(missing_ok=True)
        for folder, _, _ in os.walk(self._home / "nodes", topdown=False):
            with contextlib.suppress(OSError):
                Path(folder).rmdir()

    def _stop_nodes(self) -> None:
        """The server stays meanwhile, as a node asks it whether it is idle."""
        nodes = [self._children.pop(name)[0] for name in self._children.keys() - {"redis"}]
        for node in nodes:
            node.begin_closing()
        for node in nodes:
            node.close()

    def _add(self, name: str, spawn: Callable[[], Child]) -> None:
        self._children[name] = spawn(), spawn

    def _spawn_server(self) -> Child:
        self._data.mkdir(parents=True, exist_ok=True, mode=0o700)
        if not self._sockets.exists():
            self._sockets.mkdir(mode=0o700)
        # The server inherits the lock, so its successor waits until it has written its last.
        lock = take_lock(self._data / ".lock", patience=2 * _SERVER_GRACE_SECONDS)
        if lock is None:
            raise ExploreClusterError(f"another server still uses {self._data}; stop it")
        with lock, self._log("redis") as output:
            return Child(
                [require_server(), *SERVER_OPTIONS, "--unixsocket", f"{self._sockets}/redis.sock"],
                environment=child_environment(),
                output=output,
                folder=self._data,
                inherits=[lock.fileno()],
                grace=_SERVER_GRACE_SECONDS,
                scratch=self._sockets,
            )

    def _wait_for_server(self) -> bool:
        with Store(self.address) as store:
            while self._children["redis"][0].alive:
                with contextlib.suppress(Unreachable):
                    try:
                        store.call("restart_private", ScriptReply)
                        return True
                    except Incompatible:
                        _keep_only_results(store)
                time.sleep(0.003)
        self._children["redis"][0].close()
        return False

    def _spawn_node(self, settings: NodeSettings, local: LocalNode, folder: Path) -> Child:
        environment = child_environment(self.address.url) | self._thread_limits
        shared = set(MachineSettings.model_fields)
        for name, value in settings.model_dump(mode="json", exclude=shared).items():
            text = value if isinstance(value, str) else json.dumps(value)
            environment[PREFIX + name.upper()] = "" if value is None else text
        environment[LOCAL_VARIABLE] = local.model_dump_json()
        environment["PYTHONPATH"] = os.pathsep.join(str(Path(path).absolute()) for path in sys.path)
        with self._log(settings.name) as output:
            return Child(
                module_command(_NODE_MODULE),
                environment=environment,
                output=output,
                folder=folder,
                grace=_LEAVING_SECONDS,
            )

    def _log(self, name: str) -> BinaryIO:
        (self._home / "logs").mkdir(parents=True, exist_ok=True)
        return (self._home / "logs" / f"{name}.log").open("ab")

    def _failure(self, name: str, what: str) -> ExploreClusterError:
        path = self._home / "logs" / f"{name}.log"
        last = path.read_bytes()[-400:].decode(errors="replace").strip().rpartition("\n")[2]
        return ExploreClusterError(f"the local cluster's {name} {what}; {path} ends with: {last}")


def on_node_paths(data: Mapping[str, DataSet]) -> list[Path]:
    """What local nodes allow: the user who starts them has named these paths."""
    return [Path(d.path) for d in data.values() if isinstance(d, NodeData)]


def _keep_only_results(store: Store) -> None:
    """Another release left this data. The run directory has all but what units have sent back."""
    with store.client() as client:
        for key in client.scan_iter(count=1000):
            if not key.startswith((b"xc:results:", b"xc:mail:")):
                client.unlink(key)


def _started_nodes(store: Store, program: str) -> set[str]:
    with contextlib.suppress(Unreachable):
        fleet = survey_fleet(store)
        if fleet.memory.full:  # No probe can be sent. The run goes on to wait, and says why.
            return set(fleet.nodes)
        return {n.name for n in fleet.nodes.values() if n.consuming and n.has_judged(program)}
    return set()
