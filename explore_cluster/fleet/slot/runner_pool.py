"""A slot's runners: one for each program and share of the node, kept warm between units."""

import contextlib
import math
import os
import tempfile
import threading
import time
from collections.abc import Iterator
from typing import NamedTuple

from explore_cluster.base.machine import thread_limits, usable_memory, with_gpus
from explore_cluster.base.threads import repeating_thread
from explore_cluster.fleet.protocol import batch
from explore_cluster.fleet.protocol.messages import RunnerConfig
from explore_cluster.fleet.protocol.program import Installation
from explore_cluster.fleet.protocol.sandboxing import GRANTED_GPUS_VARIABLE
from explore_cluster.fleet.protocol.settings import child_environment
from explore_cluster.fleet.protocol.units import Work
from explore_cluster.fleet.protocol.workspace import Workspace
from explore_cluster.fleet.slot.idle_gpus import IdleGpus
from explore_cluster.fleet.slot.runner import Runner
from explore_cluster.fleet.slot.runner_output import RunnerOutput

# A runner is replaced once it has grown by this much of its slots' share of the machine's memory.
_GROWTH_SHARE = 0.5
_RETIRING_POLL_SECONDS = 0.1
# A slot keeps this many runners at most. The one that has gone unused for longest makes way.
MAX_RUNNERS = 4


class RunnerKey(NamedTuple):
    """Libraries read the thread counts and the GPUs once, so a runner keeps those for life."""

    program: str
    slots: int
    devices: tuple[str, ...] | None


class RunnerPool:
    def __init__(
        self, workspace: Workspace, node: str, slot: int, slots: int, *, hides_gpus: bool = False
    ) -> None:
        """`slots` is how many the node has."""
        self._slots, self._max_growth = slots, int(usable_memory() * _GROWTH_SHARE / slots)
        usual = {"PYTHONHASHSEED": "0", "PYTHONUTF8": "1"}
        self._environment = usual | child_environment() | {"PYTHONUNBUFFERED": "1"}
        self._outputs: dict[str, RunnerOutput] = {}
        self._workspace, self._node, self._slot = workspace, node, slot
        self._runners: dict[RunnerKey, Runner] = {}
        """The least recently used comes first."""
        self._usual_devices = () if hides_gpus else None
        self.idle_gpus = IdleGpus(workspace)
        self._lock = threading.Lock()
        with tempfile.TemporaryFile() as file:
            file.truncate(batch.SIZE)
            self._batch_buffer_descriptor = os.dup(file.fileno())
        self.batch_buffer = batch.BatchBuffer(self._batch_buffer_descriptor)
        repeating_thread("Retiring runners", _pause, self._retire_unwanted).start()

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """Hold this around a task. No lease covers an idle runner, so none is left suspended."""
        with self._lock:
            try:
                yield
            except BaseException:
                for runner in self._runners.values():
                    runner.close()
                raise
            for runner in self._runners.values():
                runner.run_until(math.inf)

    @property
    def is_full(self) -> bool:
        """A unit of another program would cost a warm runner its place."""
        return len(self._runners) >= MAX_RUNNERS

    def key_of(self, work: Work) -> RunnerKey:
        devices = self._usual_devices if work.devices is None else work.devices
        return RunnerKey(work.program, work.needs.slots, devices)

    def make_way(self, key: RunnerKey) -> bool:
        """Clear away what would be in this runner's way. Call it until it returns True.

        That is a predecessor that is still exiting, and may hold a port or a device; this slot's
        runner on other GPUs; and, for a new runner, those that would exceed `MAX_RUNNERS`, and
        other slots' idle runners on its GPUs.
        """
        others = [runner for each, runner in self._runners.items() if each.devices and each != key]
        if len(self._runners) >= MAX_RUNNERS and not self._is_warm(key):
            others += self._surplus(key)
        for runner in others:
            runner.retire()
        own = self._runners.get(key)
        if any(runner.exiting for runner in ([own, *others] if own else others)):
            return False
        for runner in others:
            runner.close()
        self.idle_gpus.release()
        return bool(own and own.alive) or self.idle_gpus.evict_others(key.devices or ())

    def _is_warm(self, key: RunnerKey) -> bool:
        return key in self._runners and self._runners[key].is_warm

    def _surplus(self, key: RunnerKey) -> list[Runner]:
        """The least recently used of those that could stay, so that one more has room."""
        staying = [
            runner
            for each, runner in self._runners.items()
            if each != key and not each.devices and (runner.alive or runner.exiting)
        ]
        return staying[: max(0, len(staying) + 1 - MAX_RUNNERS)]

    def get(self, key: RunnerKey) -> Runner | None:
        """A runner, or None if the node no longer has the program."""
        runner = self._runners.get(key)
        if runner is None or not runner.alive:
            if runner is not None:
                self._runners.pop(key).close()
            try:
                stored = self._workspace.installation(key.program).read_bytes()
            except FileNotFoundError:
                return None
            if key.program not in self._outputs:
                self._outputs[key.program] = RunnerOutput(self._slots)
            config = RunnerConfig(
                workspace=self._workspace,
                program=key.program,
                node=self._node,
                slot=self._slot,
                batch_buffer=self._batch_buffer_descriptor,
                max_growth=self._max_growth * key.slots,
            )
            installed, output = Installation.model_validate_json(stored), self._outputs[key.program]
            runner = Runner(config, installed, self._variables(key), output)
        self._runners.pop(key, None)
        self._runners[key] = runner
        return runner

    def _variables(self, key: RunnerKey) -> dict[str, str]:
        variables = self._environment | thread_limits(self._slots, key.slots)
        if key.devices is None:
            return variables
        granted = {GRANTED_GPUS_VARIABLE: ",".join(key.devices)} if key.devices else {}
        return with_gpus(variables, key.devices) | granted

    def _retire_unwanted(self) -> None:
        with self._lock:
            wanted = {name for name in self._outputs if self._workspace.installation(name).exists()}
            for key, runner in list(self._runners.items()):
                if key.program not in wanted or (key.devices and self.idle_gpus.are_wanted()):
                    runner.retire()
                if not (runner.alive or runner.exiting):
                    self._runners.pop(key).close()
            if not any(key.devices for key in self._runners):
                self.idle_gpus.release()
            for program in self._outputs.keys() - wanted - {key.program for key in self._runners}:
                self._outputs.pop(program).close()


def _pause() -> bool:
    time.sleep(_RETIRING_POLL_SECONDS)
    return True
