"""The first process of a sandbox: `python -m explore_workers.kernel.inside.warden ORDERS_JSON`.

It forks the program, which confines itself, and stays outside the filter to watch it. Counting
processes falls to it because RLIMIT_NPROC ignores root, and counts all of an ordinary user's.
When the program ends or passes a limit, it reports a cause and a sentence, and exits. The keeper
then kills whatever is left.
"""

import contextlib
import errno
import json
import os
import resource
import select
import signal
import socket
import sys
import time
from typing import Any, NoReturn

from explore_workers.kernel.inside import (
    census,
    errands,
    interpreter,
    landlock,
    linux,
    seccomp,
    shared_memory,
    sockets,
    syscalls,
)

_PATROL_SECONDS, _RETRY_SECONDS = 0.1, 0.005
_CLONE_THREAD = 0x10000
_MIB = 2**20


class Over(Exception):
    """The program's end, as a cause and what it did."""


class Warden:
    def __init__(self, orders: dict[str, Any], program: int, listener: int) -> None:
        self._orders, self._limits = orders, orders["limits"]
        self._program, self._listener = program, listener
        self._names = {number: name for name, number in syscalls.for_this_machine()[1].items()}
        self._family = census.Family()
        self._has_forked = self._was_too_large = False
        self._most = {"processes": 1, "threads": 1}
        """Upper bounds: the last count, plus the starts allowed since."""
        self._signals_sent: set[int] = set()
        self._postponed: list[seccomp.Question] = []

    def watch(self) -> NoReturn:
        events = select.poll()
        events.register(self._listener, select.POLLIN)
        # Conda's Python has no os.pidfd_open.
        events.register(linux.call("syscall", syscalls.PIDFD_OPEN, self._program, 0), select.POLLIN)
        due = 0.0
        while True:
            wait = _RETRY_SECONDS if self._postponed else max(0, due - time.monotonic())
            ready = dict(events.poll(wait * 1000))
            self._reap()
            questions, self._postponed = self._postponed, []
            if ready.get(self._listener, 0) & select.POLLIN:
                with contextlib.suppress(FileNotFoundError, InterruptedError):
                    questions.append(seccomp.Question(self._listener))
            for question in questions:
                with contextlib.suppress(FileNotFoundError, InterruptedError):
                    self._decide(question)
            if time.monotonic() >= due:
                self._patrol()
                due = time.monotonic() + _PATROL_SECONDS

    def _reap(self) -> None:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == self._program:
                raise _ending(ended[1], {signal.SIGKILL, signal.SIGTERM} - self._signals_sent)

    def _decide(self, question: seccomp.Question) -> None:
        name = self._names[question.number]
        if name in seccomp.STARTS:
            is_thread = name == "clone" and question.arguments[0] & _CLONE_THREAD
            self._admit("threads" if is_thread else "processes")
            question.allow()
        elif name == "rt_sigaction":
            errands.restart_after_handler(question.thread, question.arguments[1])
            question.allow()
        elif name == "execve":
            errands.allow_reserving_memory(question.thread)
            question.allow()
        elif name in seccomp.ONLY_ON_ITSELF:
            if os.access(f"/proc/{question.thread}/task/{question.integer(0)}", os.F_OK):
                question.allow()
            else:
                question.settle(errno.EPERM)
        elif name not in seccomp.SIGNALS:
            self._act_for(question, name)
        elif self._is_its_own(question.integer(0), question.thread):
            self._signals_sent.add(question.integer(seccomp.SIGNALS[name]))
            question.allow()
        else:
            question.settle(errno.ESRCH)

    def _act_for(self, question: seccomp.Question, name: str) -> None:
        writable = self._orders["writable"]
        result: int | None = 0
        try:
            if name == "bind":
                sockets.bind(question)
            elif name == "connect":
                sockets.connect(question, writable)
            elif name == "utimensat":
                errands.set_times(question.thread, question.arguments, writable)
            elif name == "truncate":
                longest = self._limits["disk_mib"] * _MIB
                errands.truncate(question.thread, question.arguments, writable, longest)
            elif name in seccomp.CHMODS:
                errands.change_mode(name, question.thread, question.arguments, writable)
            else:
                result = shared_memory.redirect(name, question, self._orders["shared_memory"])
        except sockets.Busy:
            question.check_waiting()
            self._postponed.append(question)
        except (OSError, OverflowError, ValueError) as error:
            question.settle(getattr(error, "errno", None) or errno.EFAULT)
        else:
            if result is None:
                question.allow()
            else:
                question.settle(result=result)

    def _admit(self, kind: str) -> None:
        self._has_forked |= kind == "processes"
        limit = self._limits[kind]
        if self._most[kind] >= limit:
            members = self._family.members()
            extra_threads = sum(member.threads - 1 for member in members.values())
            self._most[kind] = len(members) if kind == "processes" else 1 + extra_threads
        if self._most[kind] >= limit:
            raise self._stop("processes", f"{limit} {kind}", kind)
        self._most[kind] += 1

    def _is_its_own(self, target: int, sender: int) -> bool:
        if target in (0, sender, self._program):  # It has a session, and so groups, of its own.
            return True
        members = self._family.members()
        groups = {member.group for member in members.values()}
        return target in members or (target < -1 and -target in groups)

    def _patrol(self) -> None:
        members = [*self._family.members()] if self._has_forked else [self._program]
        memory, disk = self._limits["memory_mib"], self._limits["disk_mib"]
        used = census.memory_used(members, memory * _MIB)
        too_large = sum(used) > memory * _MIB
        # Twice for a sum, because between fork and exec a child seems as large as its parent.
        if too_large and (self._was_too_large or max(used) > memory * _MIB):
            raise self._stop("memory", f"{memory} MiB of memory", "memory_mib")
        self._was_too_large = too_large
        writable = self._orders["writable"]
        if self._orders["mode"] == "bubblewrap":
            too_full = census.mounts_hold_more(writable, disk * _MIB)
        else:
            folders = [*writable, self._orders["shared_memory"]]
            too_full = census.folders_hold_more(folders, members, disk * _MIB)
        if too_full:
            raise self._stop("disk", f"{disk} MiB of files", "disk_mib")

    def _stop(self, cause: str, limit: str, option: str) -> Over:
        # Our exit would refuse its call a moment before killing it, and it could still reply.
        os.kill(self._program, signal.SIGKILL)
        return Over(cause, f"passed the sandbox's limit of {limit}; `{option}` raises it")


def _ending(status: int, foreign_signals: set[signal.Signals]) -> Over:
    code = os.waitstatus_to_exitcode(status)
    if code >= 0:
        return Over("exit", f"exited with status {code}")
    name = signal.Signals(-code).name if -code in set(signal.Signals) else f"signal {-code}"
    if -code in foreign_signals:
        return Over("outside", f"was killed by {name} from outside the sandbox")
    return Over("exit", f"was killed by {name}")


def _confine(orders: dict[str, Any], to_warden: socket.socket) -> None:
    linux.prctl(linux.PR_SET_PDEATHSIG, signal.SIGKILL)
    linux.prctl(linux.PR_SET_DUMPABLE, 1)
    for kind, most in (
        (resource.RLIMIT_DATA, orders["limits"]["memory_mib"] * _MIB),
        (resource.RLIMIT_FSIZE, orders["limits"]["disk_mib"] * _MIB),
        (resource.RLIMIT_NOFILE, linux.MAX_OPEN_FILES),
        (resource.RLIMIT_CORE, 0),
    ):
        ceiling = resource.getrlimit(kind)[1]
        allowed = most if ceiling == resource.RLIM_INFINITY else min(most, ceiling)
        # That on data only turns a huge allocation into a MemoryError; the patrol enforces it.
        resource.setrlimit(kind, (allowed, ceiling if kind == resource.RLIMIT_DATA else allowed))
    linux.drop_privileges()
    if orders["mode"] == "landlock":
        sockets.shorten_tmpdir()
        landlock.restrict(orders["readable"], orders["writable"])
    listener = seccomp.install(redirect_shared_memory=orders["mode"] == "landlock")
    socket.send_fds(to_warden, [b"."], [listener])
    os.close(listener)


def _become_program(orders: dict[str, Any], to_warden: socket.socket) -> NoReturn:
    channel, hatch, report = (socket.socket(fileno=each) for each in orders["sockets"])
    try:
        report.close()
        channel.set_inheritable(False)
        os.setsid()
        with to_warden:
            if orders["mode"] != "none":
                _confine(orders, to_warden)
        sys.argv[:] = [""]
        interpreter.serve(channel, hatch, orders["preload"])
    except BaseException as error:
        os.write(2, f"{error}\n".encode(errors="replace"))
    finally:
        os._exit(1)


def main() -> None:
    orders = json.loads(sys.argv[1])
    if orders["mode"] != "none":
        if sys.platform != "linux":
            sys.exit("it needs Linux")
        linux.prctl(linux.PR_SET_CHILD_SUBREAPER, 1)
        linux.prctl(linux.PR_SET_DUMPABLE, 0)  # which closes our entry in /proc to the program
        os.umask(0o077)
    if orders["mode"] == "landlock":  # In bubblewrap, all else is mounted read-only.
        try:
            landlock.restrict_sockets(orders["writable"])
        except OSError as error:
            sys.exit(str(error))
    ours, theirs = socket.socketpair()
    program = os.fork()
    if program == 0:
        ours.close()
        _become_program(orders, theirs)
    theirs.close()
    try:
        for listener in socket.recv_fds(ours, 1, 1)[1]:
            Warden(orders, program, listener).watch()
        raise _ending(os.waitpid(program, 0)[1], {signal.SIGKILL})
    except Over as over:
        os.write(orders["sockets"][2], " ".join(over.args).encode())
    os._exit(0)


if __name__ == "__main__":
    main()
