"""A slot's side of its runners: one for each program, kept warm between units."""

import contextlib
import math
import os
import signal
import socket
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping

from pydantic import ValidationError

from explore_cluster.base.frames import Channel
from explore_cluster.base.machine import thread_limits, usable_memory
from explore_cluster.base.threads import repeating_thread
from explore_cluster.fleet.protocol import batch
from explore_cluster.fleet.protocol.messages import Assignment, RunnerConfig
from explore_cluster.fleet.protocol.requests import RunnerRequest
from explore_cluster.fleet.protocol.settings import child_environment
from explore_cluster.fleet.protocol.units import AttemptOutcome
from explore_cluster.fleet.protocol.workspace import EXIT_SECONDS, Workspace
from explore_cluster.fleet.runner.child import Child, module_command
from explore_cluster.fleet.slot.runner_output import RunnerOutput

# Telling the keeper of a new deadline costs a wake-up, so small moves are not told.
_DEADLINE_STEP = 0.1
# A runner is replaced once it has grown by this much of its slot's share of the machine's memory.
_GROWTH_SHARE = 0.5
_RETIRING_POLL_SECONDS = 0.1

RunnerMessage = tuple[AttemptOutcome, bytes] | RunnerRequest | None


class Runner:
    def __init__(
        self, config: RunnerConfig, environment: Mapping[str, str], output: RunnerOutput
    ) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            self._child = Child(
                module_command("explore_cluster.fleet.runner", str(theirs.fileno())),
                environment=environment,
                output=output.pipe,
                inherits=[theirs.fileno(), config.batch_buffer],
            )
        self._channel = Channel(ours)
        self._channel.send(config.model_dump_json().encode())
        self._deadline = math.inf
        self._output, self._closed = output, False
        self._exit_by = -math.inf
        self.pid: int | None = None
        """Known once the handler is loaded."""

    @property
    def alive(self) -> bool:
        return not self._closed and self._child.alive

    @property
    def exiting(self) -> bool:
        """It has been retired, and still has time to run its exit handlers."""
        return self._child.alive and time.monotonic() < self._exit_by

    def run_until(self, deadline: float) -> None:
        if not self._closed and not self._deadline <= deadline < self._deadline + _DEADLINE_STEP:
            self._deadline = deadline
            self._child.run_until(deadline)

    def assign(self, assignment: Assignment, payload: bytes) -> None:
        self._channel.send(assignment.model_dump_json().encode(), payload)

    def answer(self, request: RunnerRequest, body: bytes) -> None:
        self._channel.send(b"%d" % request.number, body)

    def wait(self, timeout: float) -> RunnerMessage:
        """What the runner says next, or None for now. After a crash the runner is gone."""
        try:
            frame = self._channel.receive(timeout)
            if frame is None:
                if self._child.alive:
                    return None
                raise EOFError  # Its keeper was killed, and a fork of it holds the socket open.
            if request := RunnerRequest.read(frame):
                return request
            outcome = AttemptOutcome.model_validate_json(frame[0])
        except (EOFError, ValidationError):
            ending = self.close(patience=0.5)
            self._output.log_tail()
            return AttemptOutcome(status="crashed", retry=True, note=f"the runner {ending}"), b""
        if outcome.status == "crashed":
            outcome.retry = True
            self.close()
        elif outcome.retires:
            self.retire()
        return outcome, frame[1]

    def retire(self) -> None:
        """Let it exit as a Python program does. Call `close` once it is no longer `exiting`."""
        if self.alive:
            self.run_until(math.inf)
            self._closed, self._exit_by = True, time.monotonic() + EXIT_SECONDS
            self._channel.close()

    def close(self, patience: float = 0) -> str:
        """Kill the runner and all that it started, wait for that, and say how it ended."""
        self._closed = True
        ending = self._child.close(patience)
        if self._child.keeper_was_killed and self.pid:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
            self.pid = None
        self._channel.close()
        return ending


class RunnerPool:
    def __init__(self, workspace: Workspace, node: str, slot: int, slots: int) -> None:
        """`slots` is how many the node has."""
        self._slots, self._max_growth = slots, int(usable_memory() * _GROWTH_SHARE / slots)
        usual = {"PYTHONHASHSEED": "0", "PYTHONUTF8": "1"}
        self._environment = usual | child_environment() | thread_limits(slots)
        self._environment["PYTHONUNBUFFERED"] = "1"
        self._outputs: dict[str, RunnerOutput] = {}
        self._workspace, self._node, self._slot = workspace, node, slot
        self._runners: dict[str, Runner] = {}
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

    def is_exiting(self, program: str) -> bool:
        """Whether its last runner may still hold a port or a device that the next would need."""
        return program in self._runners and self._runners[program].exiting

    def get(self, program: str) -> Runner | None:
        """The program's runner, or None if the node no longer has the program."""
        runner = self._runners.get(program)
        if runner is None or not runner.alive:
            if runner is not None:
                self._runners.pop(program).close()
            if not self._workspace.installation(program).exists():
                return None
            if program not in self._outputs:
                self._outputs[program] = RunnerOutput(self._slots)
            config = RunnerConfig(
                workspace=self._workspace,
                program=program,
                node=self._node,
                slot=self._slot,
                batch_buffer=self._batch_buffer_descriptor,
                max_growth=self._max_growth,
            )
            runner = Runner(config, self._environment, self._outputs[program])
            self._runners[program] = runner
        return runner

    def _retire_unwanted(self) -> None:
        with self._lock:
            for program in list(self._outputs):
                runner = self._runners.get(program)
                wanted = self._workspace.installation(program).exists()
                if runner and not wanted:
                    runner.retire()
                if runner and not (runner.alive or runner.exiting):
                    self._runners.pop(program).close()
                if not (wanted or program in self._runners):
                    self._outputs.pop(program).close()


def _pause() -> bool:
    time.sleep(_RETIRING_POLL_SECONDS)
    return True
