"""A slot's end of one runner: starting it, talking to it, watching it and ending it."""

import contextlib
import math
import os
import re
import signal
import socket
import sys
import time
from collections.abc import Mapping

from pydantic import ValidationError

from explore_cluster.base import processes
from explore_cluster.base.child import Child, module_command
from explore_cluster.base.frames import Channel
from explore_cluster.fleet.protocol.environments import activated, python_of
from explore_cluster.fleet.protocol.messages import STACK_SIGNAL, Assignment, RunnerConfig
from explore_cluster.fleet.protocol.program import Installation
from explore_cluster.fleet.protocol.requests import RunnerRequest
from explore_cluster.fleet.protocol.units import AttemptOutcome
from explore_cluster.fleet.protocol.workspace import EXIT_SECONDS
from explore_cluster.fleet.slot.runner_output import RunnerOutput

# Telling the keeper of a new deadline costs a wake-up, so small moves are not told.
_DEADLINE_STEP = 0.1
_STACK_SECONDS = 0.1
# What `faulthandler` prints, and the lines of it that are our own frames.
_STACKS = re.compile(
    r"(?ms)^(Fatal Python error: |(Current thread|Thread) 0x\w+ .{0,80}most recent call first).*"
)
_OUR_FRAMES = re.compile(r'(?m)^  File "(<frozen |.*/explore_(cluster/(fleet|base)|workers)/).*\n')

RunnerMessage = tuple[AttemptOutcome, bytes] | RunnerRequest | None


class Runner:
    def __init__(
        self,
        config: RunnerConfig,
        installed: Installation,
        environment: Mapping[str, str],
        output: RunnerOutput,
    ) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            self._child = Child(
                module_command(
                    "explore_cluster.fleet.runner",
                    str(theirs.fileno()),
                    python=python_of(installed.environment),
                ),
                environment=activated(installed.environment, dict(environment)),
                output=output.pipe,
                inherits=[theirs.fileno(), config.batch_buffer],
            )
        self._channel = Channel(ours)
        self._channel.send(config.model_dump_json().encode())
        self._deadline = math.inf
        self.output, self._closed = output, False
        self.keep_output, self._software = installed.program.keep_output, installed.software
        self._descendants = processes.Descendants(self._child.keeper_pid)
        self._assignments = 0
        self._exit_by = -math.inf
        self.pid: int | None = None
        """Known once the handler is loaded."""

    @property
    def alive(self) -> bool:
        return not self._closed and self._child.alive

    @property
    def is_warm(self) -> bool:
        return self.pid is not None and self.alive

    @property
    def exiting(self) -> bool:
        """It has been retired, and still has time to run its exit handlers."""
        return self._child.alive and time.monotonic() < self._exit_by

    def run_until(self, deadline: float) -> None:
        if not self._closed and not self._deadline <= deadline < self._deadline + _DEADLINE_STEP:
            self._deadline = deadline
            self._child.run_until(deadline)

    def assign(self, assignment: Assignment, payload: bytes) -> None:
        self._assignments += 1
        self.output.begin_unit()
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
            self.output.log_tail()
            note = f"the runner {ending}"
            return AttemptOutcome(
                status="crashed", retry=True, note=note, trace=self._stacks()
            ), b""
        if outcome.status == "crashed":
            outcome.retry = True
            self.close()
        elif outcome.retires:
            self.retire()
        return outcome, frame[1]

    def annotate(self, outcome: AttemptOutcome) -> None:
        """Add what the slot knows of the attempt and the runner does not."""
        if self.keep_output == "all" or (self.keep_output == "failed" and outcome.status != "ok"):
            outcome.output = self.output.of_unit() or None
        if self._software:
            outcome.software = self._software
            self._software = None if outcome.status == "ok" else self._software

    def kill_at_timeout(self, seconds: float) -> AttemptOutcome:
        """It first has the runner print its stack, which shows where the unit hung."""
        if self.pid:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, STACK_SIGNAL)
            give_up, stacks = time.monotonic() + _STACK_SECONDS, None
            # The stack comes a few bytes at a time, so wait until it has stopped growing.
            while time.monotonic() < give_up and not (stacks and stacks == self._stacks()):
                stacks = self._stacks()
                time.sleep(0.01)
        self.close()
        note = f"took longer than {seconds:g} s"
        return AttemptOutcome(status="timeout", note=note, trace=self._stacks())

    def kill_if_over(self, limit_mib: int) -> AttemptOutcome | None:
        """Kill the runner if it uses more memory than this, with all that it started."""
        limit = limit_mib * 2**20
        members = self._descendants.members() if sys.platform == "linux" else {}
        if (used := sum(processes.memory_used(members, limit))) <= limit:
            return None
        self.close()
        return AttemptOutcome(
            status="crashed",
            note=f"ran out of memory: it used {math.ceil(used / 2**20):,} MiB, and its "
            f"resources.memory_mib is {limit_mib:,}",
            out_of_memory=True,
            rerun=self._assignments > 1 or None,  # Earlier units may have left some of that.
        )

    def _stacks(self) -> str | None:
        found = _STACKS.search(self.output.of_unit())
        return _OUR_FRAMES.sub("", found[0].partition("\nExtension modules:")[0]) if found else None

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
