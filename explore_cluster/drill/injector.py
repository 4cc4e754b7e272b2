"""The fault injector: a local cluster and its coordinator, any part of which can be struck.

It signals only the children that it started, and their descendants. Each child has a keeper, so
none outlives this process, even while frozen.
"""

import contextlib
import functools
import os
import shutil
import signal
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from explore_cluster.base.child import Child, module_command
from explore_cluster.drill.schedule import COORDINATOR, REDIS, Fault, FaultKind
from explore_cluster.fleet.local.cluster import LocalCluster, divide_machine, on_node_paths
from explore_cluster.fleet.protocol.messages import LocalNode
from explore_cluster.fleet.protocol.settings import NodeSettings, child_environment
from explore_cluster.fleet.store.connection import Store
from explore_cluster.fleet.store.survey import ANY_QUEUE
from explore_cluster.runs.data import RunData

Undo = Callable[[], None]
_DEMOTED = "redis-demoted"


@dataclass(frozen=True)
class DrillSetup:
    """An experiment, and the fleet that it is drilled on."""

    file: Path
    overrides: Sequence[str]
    plugins: Sequence[str]
    node_count: int
    slots: int
    command: str = "run"
    """What starts and resumes the experiment."""
    data: RunData = field(default_factory=RunData)

    @property
    def nodes(self) -> list[str]:
        return [f"node-{number}" for number in range(1, self.node_count + 1)]


class Injector(LocalCluster):
    """A local cluster that restarts a killed part only when its fault is undone."""

    def __init__(self, setup: DrillSetup, home: Path) -> None:
        super().__init__(home)
        self.setup = setup
        self._killed: set[str] = set()

    def start_fleet(self) -> None:
        self.start_server()
        setup = self.setup
        offers = divide_machine(setup.node_count * setup.slots, alike=setup.node_count)
        for name, offer in zip(setup.nodes, offers, strict=True):
            settings = NodeSettings.model_construct(
                name=name,
                slots=self.setup.slots,
                queues=[ANY_QUEUE],
                allow=list(self.setup.plugins),
                accept_code=True,
                data=on_node_paths(setup.data.sets),
                work_dir=self._home / "nodes" / name,
            )
            local = LocalNode(offer=offer, data=setup.data.paths_by_hash)
            self._add(name, functools.partial(self._spawn_node, settings, local, setup.file.parent))

    def start_coordinator(self, run_dir: Path) -> None:
        words = [self.setup.command, str(self.setup.file), "--run-dir", str(run_dir)]
        words += [f"--set={assignment}" for assignment in self.setup.overrides]

        def spawn() -> Child:
            with self._log(COORDINATOR) as output:
                command = module_command("explore_cluster", *words)
                environment = child_environment(self.address.url)
                return Child(command, environment=environment, output=output)

        self._add(COORDINATOR, spawn)

    def stop(self) -> None:
        for name in self.setup.nodes:  # A frozen node would keep us waiting for it to leave.
            with contextlib.suppress(KeyError, ProcessLookupError):
                if leader := self.process(name):
                    os.killpg(leader.pid, signal.SIGCONT)
        super().stop()

    def discard(self) -> None:
        self._retire_demoted()
        super().discard()

    def ended(self) -> list[str]:
        """The parts that have ended, though no fault killed them."""
        return [n for n, (c, _) in self._children.items() if not (c.alive or n in self._killed)]

    def ending(self, name: str) -> Exception:
        return self._failure(name, f"{self._children[name][0].close()}, and no fault did that")

    def process(self, name: str) -> psutil.Process | None:
        """The server, the coordinator or a node's supervisor, if it is running."""
        child = self._children[name][0]
        with contextlib.suppress(psutil.NoSuchProcess):
            return _kept_by(psutil.Process(child.keeper_pid)) if child.alive else None
        return None

    def slots(self, node: str) -> list[psutil.Process]:
        supervisor = self.process(node)
        celeries = map(_kept_by, _children(supervisor))
        return [slot for celery in celeries for slot in _children(celery)]

    def runners(self, node: str) -> list[psutil.Process]:
        keepers = (keeper for slot in self.slots(node) for keeper in _children(slot))
        return list(filter(None, map(_kept_by, keepers)))

    def strike(self, fault: Fault) -> Undo | None:
        """Inject a fault. Returns a function that ends it, or None if its target is not there
        yet."""
        with contextlib.suppress(psutil.NoSuchProcess, ProcessLookupError):
            if fault.kind is FaultKind.FLUSH_REDIS:
                return self._flush()
            if fault.kind is FaultKind.FULL_REDIS:
                return self._exhaust_memory()
            if fault.kind is FaultKind.FAILOVER:
                return self._fail_over()
            if fault.kind.strikes_inside_a_node:
                return self._strike_inside(fault)
            return self._strike_group(fault)
        return None

    def _flush(self) -> Undo:
        self._command("FLUSHALL")
        return lambda: None

    def _exhaust_memory(self) -> Undo:
        self._command("CONFIG", "SET", "maxmemory", 1)
        return lambda: self._command("CONFIG", "SET", "maxmemory", 0)

    def _fail_over(self) -> Undo:
        """Fail over like a managed Redis: clients stay connected to the demoted server."""
        self._retire_demoted()
        self._command("REPLICAOF", "127.0.0.1", 0)  # Nothing can listen there.
        self._command("CONFIG", "SET", "appendonly", "no")  # Its files are now complete.

        def promote() -> None:
            shutil.copytree(self._data.rename(self._home / _DEMOTED), self._data)
            self._children[_DEMOTED] = self._children[REDIS]
            self._add(REDIS, self._spawn_server)

        return promote

    def _retire_demoted(self) -> None:
        if _DEMOTED in self._children:
            child, _ = self._children.pop(_DEMOTED)
            # Kill it outright: on a clean exit, it and its keeper would remove the new server's
            # socket.
            if child.alive:
                os.kill(child.keeper_pid, signal.SIGKILL)
            child.close()
            shutil.rmtree(self._home / _DEMOTED)

    def _command(self, *words: object) -> None:
        with Store(self.address) as store, store.client() as client:
            client.execute_command(*words)  # type: ignore[no-untyped-call]

    def _strike_inside(self, fault: Fault) -> Undo | None:
        found = self.slots if fault.kind.victim == "slot" else self.runners
        victim = next(iter(found(fault.target)), None)
        if victim is None:
            return None
        victim.send_signal(signal.SIGKILL if fault.kind.action == "kill" else signal.SIGSTOP)

        def resume() -> None:
            with contextlib.suppress(psutil.NoSuchProcess):
                victim.resume()

        return resume

    def _strike_group(self, fault: Fault) -> Undo | None:
        """Kill or freeze a whole process group.

        A node's group has its Celery and its slots, but not its runners' keepers, which react as in
        a real failure.
        """
        name, leader = fault.target, self.process(fault.target)
        if leader is None:
            return None
        if fault.kind.action == "freeze":
            os.killpg(leader.pid, signal.SIGSTOP)
            return lambda: os.killpg(leader.pid, signal.SIGCONT)
        os.killpg(leader.pid, signal.SIGKILL)
        child, spawn = self._children[name]
        child.close()
        self._killed.add(name)

        def restart() -> None:
            self._killed.remove(name)
            self._add(name, spawn)

        return restart


def _children(process: psutil.Process | None) -> list[psutil.Process]:
    """Oldest first."""
    with contextlib.suppress(psutil.NoSuchProcess):
        return sorted(process.children(), key=psutil.Process.create_time) if process else []
    return []


def _kept_by(keeper: psutil.Process) -> psutil.Process | None:
    """The process that a keeper guards: its oldest child. The others are adopted orphans."""
    return next(iter(_children(keeper)), None)
