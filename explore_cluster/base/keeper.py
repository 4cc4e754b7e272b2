"""A process that runs one command, and sees to it that nothing of it outlives its owner.

    keeper.py OPTIONS... COMMAND...

The owner writes deadlines to the lifeline, as doubles on the monotonic clock. Past the latest one,
the command and its descendants are suspended, until a later one arrives. When the lifeline closes,
the owner dies or the command ends, all of them are killed. The exit status is the command's, or
128 plus the signal that ended it.

There is one for every runner, so it uses only the standard library and starts without `site`.
"""

import contextlib
import ctypes
import math
import os
import select
import signal
import struct
import sys
import time
from collections import defaultdict, namedtuple
from collections.abc import Sequence

DEADLINE = struct.Struct("d")
END = -math.inf  # As a deadline, this counts as closing the lifeline.
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
# A fork of the owner may hold the lifeline open, so the owner's life is also checked this often.
_POLL_SECONDS = 0.25
TERMINAL_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

# `child` is the command's pid if it has been started already, and else 0. Importing `typing` or
# `json` would add half to the time in which a keeper starts.
Options = namedtuple("Options", "lifeline owner own_group grace scratch child")
_OPTION_TYPES = (int, int, int, float, str, int)


def command_line(options: Options, command: Sequence[str]) -> list[str]:
    words = (str(kind(value)) for kind, value in zip(_OPTION_TYPES, options, strict=True))
    return [sys.executable, "-I", "-S", __file__, *words, *command]


def fork(options: Options) -> int:
    """As `os.fork`. The child is made ready to run the command, and this process to keep it."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)  # so that a daemon stays our descendant
    if pid := os.fork():
        return pid
    os.close(options.lifeline)
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if options.own_group:
        os.setpgid(0, 0)
    for number in TERMINAL_SIGNALS:  # In the owner's group, those are meant for the owner.
        signal.signal(number, signal.SIG_DFL if options.own_group else signal.SIG_IGN)
    return 0


class Kept:
    """The command's process and all that descend from it."""

    def __init__(self, pid: int, own_group: bool) -> None:
        self.status: int | None = None
        self._pid, self._own_group = pid, own_group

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


def _start(command: list[str], options: Options) -> int:
    if pid := fork(options):
        return pid
    try:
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
    words, command = sys.argv[1 : 1 + len(_OPTION_TYPES)], sys.argv[1 + len(_OPTION_TYPES) :]
    options = Options(*(kind(word) for kind, word in zip(_OPTION_TYPES, words, strict=True)))
    alarm, ring = os.pipe()
    os.set_blocking(ring, False)
    signal.set_wakeup_fd(ring, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, *TERMINAL_SIGNALS):
        signal.signal(number, lambda *_: None)
    kept = Kept(options.child or _start(command, options), options.own_group)
    try:
        _watch(kept, options.lifeline, options.owner, alarm)
    finally:
        kept.end(options.grace)
        if options.scratch:
            import shutil

            shutil.rmtree(options.scratch, ignore_errors=True)
    assert kept.status is not None
    return kept.status if kept.status >= 0 else 128 - kept.status


if __name__ == "__main__":
    sys.exit(main())
