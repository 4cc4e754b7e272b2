"""A process that runs one command, and sees to it that nothing of it outlives its owner.

    keeper.py LIFELINE_FD OWNER_PID OPTIONS_JSON COMMAND...

The owner writes deadlines to the lifeline, as doubles on the monotonic clock. Past the latest one,
the command and its descendants are suspended, until a later one arrives. When the lifeline closes,
the owner dies or the command ends, all of them are killed. The exit status is the command's, or
128 plus the signal that ended it.

There is one for every runner, so it uses only the standard library and starts without `site`.
"""

import contextlib
import ctypes
import json
import math
import os
import select
import signal
import struct
import sys
import time
from collections import defaultdict

DEADLINE = struct.Struct("d")
END = -math.inf  # As a deadline, this counts as closing the lifeline.
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
# A fork of the owner may hold the lifeline open, so the owner's life is also checked this often.
_POLL_SECONDS = 0.25
_TERMINAL_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Kept:
    """The command's process and all that descend from it."""

    def __init__(self, command: list[str], lifeline: int, own_group: bool) -> None:
        self.status: int | None = None
        self._own_group = own_group
        _prctl(_PR_SET_CHILD_SUBREAPER, 1)  # so that a daemon stays our descendant
        self._pid = os.fork()
        if self._pid == 0:
            _become(command, lifeline, own_group)

    def reap(self) -> bool:
        """Collect the children that have ended. Returns whether any is left."""
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self._pid:
                    self.status = os.waitstatus_to_exitcode(ended[1])
            return True
        return False

    def signal_all(self, number: int) -> None:
        if self._own_group:
            _send(-self._pid, number)
        if self.status is None:
            _send(self._pid, number)
        for pid in _descendants():
            _send(pid, number)

    def end(self, grace: float) -> None:
        if grace and self.status is None:
            _send(self._pid, signal.SIGTERM)
            give_up = time.monotonic() + grace
            while self.reap() and self.status is None and time.monotonic() < give_up:
                time.sleep(0.01)
        self.signal_all(signal.SIGKILL)
        while self.reap():
            time.sleep(0.002)
            self.signal_all(signal.SIGKILL)


def _become(command: list[str], lifeline: int, own_group: bool) -> None:
    try:
        os.close(lifeline)
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if own_group:
            os.setpgid(0, 0)
        for number in _TERMINAL_SIGNALS:  # In the owner's group, those are meant for the owner.
            signal.signal(number, signal.SIG_DFL if own_group else signal.SIG_IGN)
        os.execvp(command[0], command)
    except OSError as error:
        print(f"cannot start {command[0]}: {error.strerror}", file=sys.stderr, flush=True)
    finally:
        os._exit(127)


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), 0, 0, 0)


def _send(pid: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.kill(pid, number)


def _descendants() -> list[int]:
    children = defaultdict(list)
    for entry in os.listdir("/proc") if sys.platform == "linux" else ():  # noqa: PTH208
        if entry.isdigit():
            with (
                contextlib.suppress(OSError, IndexError),
                open(f"/proc/{entry}/stat", "rb") as file,  # noqa: PTH123
            ):
                children[int(file.read().rpartition(b")")[2].split()[1])].append(int(entry))
    found = children.pop(os.getpid(), [])
    for pid in found:
        found.extend(children.pop(pid, ()))
    return found


def _watch(kept: Kept, lifeline: int, owner: int, alarm: int) -> None:
    deadline, suspended = math.inf, False
    events = select.poll()
    events.register(lifeline, select.POLLIN)
    events.register(alarm, select.POLLIN)
    while kept.reap() and kept.status is None and os.getppid() == owner and deadline != END:
        left = deadline - time.monotonic()
        if suspended != (left <= 0):
            suspended = not suspended
            kept.signal_all(signal.SIGSTOP if suspended else signal.SIGCONT)
        wait = _POLL_SECONDS if suspended else min(left, _POLL_SECONDS)
        for descriptor, _ in events.poll(wait * 1000):
            received = os.read(descriptor, 512 * DEADLINE.size)
            if not received:
                return
            if descriptor == lifeline:
                (deadline,) = DEADLINE.unpack(received[-DEADLINE.size :])


def main() -> int:
    lifeline, owner, options = int(sys.argv[1]), int(sys.argv[2]), json.loads(sys.argv[3])
    alarm, ring = os.pipe()
    os.set_blocking(ring, False)
    signal.set_wakeup_fd(ring, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, *_TERMINAL_SIGNALS):
        signal.signal(number, lambda *_: None)
    kept = Kept(sys.argv[4:], lifeline, options["own_group"])
    try:
        _watch(kept, lifeline, owner, alarm)
    finally:
        kept.end(options["grace"])
        if options["scratch"]:
            import shutil

            shutil.rmtree(options["scratch"], ignore_errors=True)
    assert kept.status is not None
    return kept.status if kept.status >= 0 else 128 - kept.status


if __name__ == "__main__":
    sys.exit(main())
