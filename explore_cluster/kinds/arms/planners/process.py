"""The coordinator's end of the process in which a user's planner lives."""

import contextlib
import os
import sys
import tempfile
from collections.abc import Callable
from multiprocessing.connection import Pipe
from pathlib import Path
from typing import Any

from explore_cluster.base.child import Child
from explore_cluster.base.stacks import as_traceback
from explore_cluster.fleet.protocol.settings import child_environment
from explore_cluster.fleet.protocol.workspace import EXIT_SECONDS
from explore_cluster.kinds.arms.planners import host
from explore_cluster.runs.tracks import RunFailure

_POLL_SECONDS = 0.05


class PlannerProcess:
    def __init__(self, folder: Path, timeout: float, while_waiting: Callable[[], None]) -> None:
        self._timeout, self._while_waiting = timeout, while_waiting
        self._stacks = tempfile.TemporaryFile()  # noqa: SIM115
        self._pipe, theirs = Pipe()
        inherited = theirs.fileno(), self._stacks.fileno()
        # Not with -m, under which the classes that are pickled would belong to `__main__`.
        start = f"import {host.__name__} as host; host.serve(*{inherited}, {timeout})"
        path = os.pathsep.join(str(Path(each).absolute()) for each in sys.path)
        with theirs:
            self._child = Child(
                [sys.executable, "-P", "-c", start],
                environment={"PYTHONHASHSEED": "0"} | child_environment() | {"PYTHONPATH": path},
                folder=folder,
                inherits=inherited,
            )
        self._busy = False

    def call(self, name: str, argument: object, where: str) -> Any:
        """Call a method of the host. A failure's message starts with `where`."""
        self._busy = True
        try:
            self._pipe.send((name, argument))
            while not self._pipe.poll(_POLL_SECONDS):
                self._while_waiting()
            answer = self._pipe.recv()
        except (EOFError, ConnectionError):
            raise self._death(where) from None
        self._busy = False
        if isinstance(answer, host.Fault):
            raise RunFailure(f"{where} {answer.what}", answer.trace)
        return answer

    def close(self) -> None:
        """An idle planner exits as a Python program does, so that its files are written."""
        with self._pipe, self._stacks:
            if not self._busy:
                with contextlib.suppress(ConnectionError):
                    self._pipe.send(None)
            self._child.close(0 if self._busy else EXIT_SECONDS)

    def _death(self, where: str) -> RunFailure:
        ending = self._child.close(EXIT_SECONDS)
        self._stacks.seek(0)
        stacks = self._stacks.read().decode(errors="replace")
        if stacks.startswith("Timeout ("):
            ending = (
                f"took longer than {self._timeout:g} s; if it needs that long, raise the arm's "
                "planner_timeout_seconds"
            )
        return RunFailure(f"{where} {ending}", as_traceback(stacks))
