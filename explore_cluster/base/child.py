"""Starting a child under a keeper. Every long-lived child is started this way."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import BinaryIO

from explore_cluster.base import keeper
from explore_cluster.base.forks import Spare, take_spare
from explore_cluster.base.forks import module_command as module_command


class Child:
    """A command that dies, with all its descendants, when this process closes it or dies.

    It has `grace` seconds after SIGTERM, if any, and the folder `scratch` is removed after it.
    Without `own_group` it stays in our process group, and so is frozen and killed with us.
    """

    def __init__(
        self,
        command: Sequence[str],
        *,
        environment: Mapping[str, str],
        output: BinaryIO | None = None,
        folder: Path | None = None,
        inherits: Sequence[int] = (),
        own_group: bool = True,
        grace: float = 0,
        scratch: Path | None = None,
    ) -> None:
        theirs, ours = os.pipe()
        self._lifeline = os.fdopen(ours, "wb", buffering=0)
        options = keeper.Options(theirs, os.getpid(), own_group, grace, str(scratch or ""), child=0)
        self._keeper: subprocess.Popen[bytes] | Spare
        try:
            if spare := take_spare(command):
                streams = dict.fromkeys((1, 2), output.fileno() if output else 2)
                passed = {each: each for each in (theirs, *inherits)}
                spare.start(options, environment, folder, streams | passed)
                self._keeper = spare
            else:
                self._keeper = subprocess.Popen(
                    keeper.command_line(options, command),
                    env=environment,
                    cwd=folder,
                    stdin=subprocess.DEVNULL,
                    stdout=output or 2,
                    stderr=output,
                    pass_fds=[theirs, *inherits],
                    start_new_session=own_group,
                )
        finally:
            os.close(theirs)

    @property
    def alive(self) -> bool:
        return self._keeper.poll() is None

    @property
    def succeeded(self) -> bool:
        return self._keeper.returncode == 0

    @property
    def keeper_pid(self) -> int:
        return self._keeper.pid

    @property
    def keeper_was_killed(self) -> bool:
        return (self._keeper.returncode or 0) < 0

    def run_until(self, deadline: float) -> None:
        """Have the child suspended at this monotonic time, unless a later one is given."""
        with contextlib.suppress(BrokenPipeError):
            self._lifeline.write(keeper.DEADLINE.pack(deadline))

    def begin_closing(self) -> None:
        """Start what `close` waits for, so that several children can end at once."""
        if not self._lifeline.closed:
            self.run_until(keeper.END)
            self._lifeline.close()

    def close(self, patience: float = 0) -> str:
        """End the child, if it has not ended within `patience` seconds, and say how it ended."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._keeper.wait(patience)
        self.begin_closing()
        self._keeper.send_signal(signal.SIGCONT)
        status = self._keeper.wait()
        number = -status if status < 0 else status - 128
        if number in set(signal.Signals):
            return f"was killed by {signal.Signals(number).name}"
        return f"exited with status {status}"
