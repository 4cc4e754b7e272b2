"""The process of a `command` or `python` proposer."""

import os
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from explore_cluster.base.child import Child
from explore_cluster.fleet.protocol.settings import child_environment
from explore_cluster.kinds.search.proposers.request import ProposalRequest

POLL_SECONDS = 0.01
_KEPT_OUTPUT_BYTES = 2**20


class ProposerProcess:
    """A child process with a time limit. It is killed when the `with` block or the coordinator
    ends."""

    def __init__(
        self,
        command: Sequence[str],
        folder: Path,
        variables: dict[str, str],
        timeout: float,
        inherits: Sequence[int] = (),
    ) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._timeout, self._deadline = timeout, time.monotonic() + timeout
        environment = child_environment() | variables
        self._child = Child(
            command, environment=environment, output=self._log, folder=folder, inherits=inherits
        )
        self.ending, self.output, self.was_late = "", "", False

    def __enter__(self) -> "ProposerProcess":
        return self

    def __exit__(self, *_: object) -> None:
        self.was_late = self._child.alive
        self.ending = self._child.close()
        if self.was_late:
            self.ending = f"passed its time limit of {self._timeout:g} s"
        with self._log:
            self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - _KEPT_OUTPUT_BYTES))
            self.output = self._log.read().decode(errors="replace")

    @property
    def was_interfered_with(self) -> bool:
        return self._child.keeper_was_killed

    def goes_on(self, request: ProposalRequest) -> bool:
        request.check()
        return self._child.alive and time.monotonic() < self._deadline
