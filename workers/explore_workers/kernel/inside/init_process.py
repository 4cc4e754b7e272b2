"""The init process: the first process of a sandbox, which supervises the program.

It is run as `python -m explore_workers.kernel.inside.init_process CONFIG_JSON`. It forks the
program, which confines itself, and stays outside the seccomp filter to answer the program's system
calls and measure its usage. It counts processes itself, because RLIMIT_NPROC does not apply to
root, and for other users counts their processes outside the sandbox too.

When the program ends or exceeds a limit, it sends the owner a cause and a description, and exits.
The keeper then kills whatever is left.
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

from explore_cluster.base import processes
from explore_workers.kernel.inside import (
    cuda,
    disk_usage,
    interpreter,
    landlock,
    linux,
    loopback,
    seccomp,
    shared_memory,
    sockets,
    syscall_emulation,
    syscalls,
)

_USAGE_CHECK_SECONDS, _RETRY_SECONDS = 0.1, 0.005
_CLONE_THREAD = 0x10000
_MIB = 2**20


class ProgramEnded(Exception):
    """The program has ended. The arguments are an `errors.Cause`, and a phrase for the message."""


class InitProcess:
    """Answers the program's seccomp notifications, and checks its memory and disk at intervals."""

    def __init__(self, config: dict[str, Any], program: int, listener: int) -> None:
        self._config, self._limits = config, config["limits"]
        self._program, self._listener = program, listener
        self._names = {number: name for name, number in syscalls.for_this_machine()[1].items()}
        self._descendants = processes.Descendants(os.getpid())
        self._has_forked = self._was_too_large = False
        self._count_bounds = {"processes": 1, "threads": 1}
        """Upper bounds that save a count at each start: the last count, plus the starts since."""
        self._signals_sent: set[int] = set()
        self._postponed: list[seccomp.Notification] = []
        self._loopback = loopback.Loopback(config["sockets"][3])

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
            notifications, self._postponed = self._postponed, []
            if ready.get(self._listener, 0) & select.POLLIN:
                with contextlib.suppress(FileNotFoundError, InterruptedError):
                    notifications.append(seccomp.Notification(self._listener))
            for notification in notifications:
                with contextlib.suppress(FileNotFoundError, InterruptedError):
                    self._decide(notification)
            if time.monotonic() >= due:
                self._check_usage()
                due = time.monotonic() + _USAGE_CHECK_SECONDS

    def _reap(self) -> None:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == self._program:
                raise _ending(ended[1], {signal.SIGKILL, signal.SIGTERM} - self._signals_sent)

    def _decide(self, notification: seccomp.Notification) -> None:
        name = self._names[notification.number]
        if name in seccomp.STARTS:
            is_thread = name == "clone" and notification.arguments[0] & _CLONE_THREAD
            self._admit("threads" if is_thread else "processes")
            notification.allow()
        elif name == "rt_sigaction":
            syscall_emulation.restart_after_handler(notification.thread, notification.arguments[1])
            notification.allow()
        elif name == "execve":
            syscall_emulation.allow_reserving_memory(notification.thread)
            notification.allow()
        elif name in seccomp.ONLY_ON_ITSELF:
            if os.access(f"/proc/{notification.thread}/task/{notification.integer(0)}", os.F_OK):
                notification.allow()
            else:
                notification.respond(errno.EPERM)
        elif name not in seccomp.SIGNALS:
            self._emulate(notification, name)
        elif self._is_its_own(notification.integer(0), notification.thread):
            self._signals_sent.add(notification.integer(seccomp.SIGNALS[name]))
            notification.allow()
        else:
            notification.respond(errno.ESRCH)

    def _emulate(self, notification: seccomp.Notification, name: str) -> None:
        writable = self._config["writable"]
        result: int | None = 0
        try:
            if name == "bind":
                sockets.bind(notification, writable)
            elif name == "socket":
                result = self._loopback.open_socket(notification)
            elif name in seccomp.SOCKET_NAMES:
                result = self._loopback.name_socket(name, notification)
            elif name == "connect":
                if not (self._config["gateway"] and self._loopback.connects(notification)):
                    sockets.connect(notification, writable)
            elif name == "utimensat":
                syscall_emulation.set_times(notification.thread, notification.arguments, writable)
            elif name == "truncate":
                longest = self._limits["disk_mib"] * _MIB
                syscall_emulation.truncate(
                    notification.thread, notification.arguments, writable, longest
                )
            elif name in seccomp.CHMODS:
                syscall_emulation.change_mode(
                    name, notification.thread, notification.arguments, writable
                )
            else:
                result = self._redirect(notification, name)
        except sockets.Busy:
            notification.check_waiting()
            self._postponed.append(notification)
        except (OSError, OverflowError, ValueError) as error:
            notification.respond(getattr(error, "errno", None) or errno.EFAULT)
        else:
            if result is None:
                notification.allow()
            else:
                notification.respond(result=result)

    def _redirect(self, notification: seccomp.Notification, name: str) -> int | None:
        """Carry out a call that names a file which we stand in for. None if it names no such."""
        config, result = self._config, None
        if config["gpu_devices"] and name.startswith("open"):
            result = cuda.open_in_proc(name, notification)
        if result is None and config["mode"] == "landlock":
            result = shared_memory.redirect(name, notification, config["shared_memory"])
        return result

    def _admit(self, kind: str) -> None:
        """Count a new process or thread, or kill the program if that would exceed its limit."""
        self._has_forked |= kind == "processes"
        limit = self._limits[kind]
        if self._count_bounds[kind] >= limit:
            members = self._descendants.members()
            extra_threads = sum(member.threads - 1 for member in members.values())
            self._count_bounds[kind] = len(members) if kind == "processes" else 1 + extra_threads
        if self._count_bounds[kind] >= limit:
            raise self._stop("processes", f"{limit} {kind}", kind)
        self._count_bounds[kind] += 1

    def _is_its_own(self, target: int, sender: int) -> bool:
        """Whether a signal's target is a process or a process group of the program."""
        # 0 is the sender's group, which is safe: the program has its own session.
        if target in (0, sender, self._program):
            return True
        members = self._descendants.members()
        groups = {member.group for member in members.values()}
        return target in members or (target < -1 and -target in groups)

    def _check_usage(self) -> None:
        members = [*self._descendants.members()] if self._has_forked else [self._program]
        memory, disk = self._limits["memory_mib"], self._limits["disk_mib"]
        used = processes.memory_used(members, memory * _MIB)
        too_large = sum(used) > memory * _MIB
        # A sum must be over the limit at two checks in a row, because between fork and exec a child
        # seems as large as its parent.
        if too_large and (self._was_too_large or max(used) > memory * _MIB):
            raise self._stop("memory", f"{memory} MiB of memory", "memory_mib")
        self._was_too_large = too_large
        writable = self._config["writable"]
        if self._config["mode"] == "bubblewrap":
            too_full = disk_usage.mounts_hold_more(writable, disk * _MIB)
        else:
            folders = [*writable, self._config["shared_memory"]]
            too_full = disk_usage.folders_hold_more(folders, members, disk * _MIB)
        if too_full:
            raise self._stop("disk", f"{disk} MiB of files", "disk_mib")

    def _stop(self, cause: str, limit: str, option: str) -> ProgramEnded:
        # Kill it now. If we only exited, its suspended call would fail just before it was killed,
        # and it could still send a reply.
        os.kill(self._program, signal.SIGKILL)
        return ProgramEnded(cause, f"passed the sandbox's limit of {limit}; `{option}` raises it")


def _ending(status: int, foreign_signals: set[signal.Signals]) -> ProgramEnded:
    """Describe a wait status. Death by one of `foreign_signals` is not the program's own doing."""
    code = os.waitstatus_to_exitcode(status)
    if code >= 0:
        return ProgramEnded("exit", f"exited with status {code}")
    name = signal.Signals(-code).name if -code in set(signal.Signals) else f"signal {-code}"
    if -code in foreign_signals:
        return ProgramEnded("outside", f"was killed by {name} from outside the sandbox")
    return ProgramEnded("exit", f"was killed by {name}")


def _confine(config: dict[str, Any], to_init: socket.socket) -> None:
    """In the program's process: set resource limits, drop privileges, and install the filters."""
    linux.prctl(linux.PR_SET_PDEATHSIG, signal.SIGKILL)
    linux.prctl(linux.PR_SET_DUMPABLE, 1)
    for kind, most in (
        (resource.RLIMIT_DATA, config["limits"]["memory_mib"] * _MIB),
        (resource.RLIMIT_FSIZE, config["limits"]["disk_mib"] * _MIB),
        (resource.RLIMIT_NOFILE, linux.MAX_OPEN_FILES),
        (resource.RLIMIT_CORE, 0),
    ):
        ceiling = resource.getrlimit(kind)[1]
        allowed = most if ceiling == resource.RLIM_INFINITY else min(most, ceiling)
        # RLIMIT_DATA only turns a huge allocation into a MemoryError, so its hard limit stays.
        # `_check_usage` enforces the memory limit.
        resource.setrlimit(kind, (allowed, ceiling if kind == resource.RLIMIT_DATA else allowed))
    linux.drop_privileges()
    devices = config["gpu_devices"]
    if config["mode"] == "landlock":
        sockets.shorten_tmpdir()
        driver = filter(os.path.exists, cuda.READABLE if devices else ())
        landlock.restrict([*config["readable"], *driver], [*config["writable"], *devices])
    listener = seccomp.install(
        redirect_shared_memory=config["mode"] == "landlock",
        cuda=bool(devices),
        gateway=config["gateway"],
    )
    socket.send_fds(to_init, [b"."], [listener])
    os.close(listener)


def _become_program(config: dict[str, Any], to_init: socket.socket) -> NoReturn:
    channel, fd_socket, report, to_gateway = (
        socket.socket(fileno=each) for each in config["sockets"]
    )
    try:
        report.close()
        to_gateway.close()
        channel.set_inheritable(False)
        os.setsid()
        with to_init:
            if config["mode"] != "none":
                _confine(config, to_init)
        sys.argv[:] = [""]
        interpreter.serve(channel, fd_socket, config["preload"])
    except BaseException as error:
        os.write(2, f"{error}\n".encode(errors="replace"))
    finally:
        os._exit(1)


def main() -> None:
    config = json.loads(sys.argv[1])
    if config["mode"] != "none":
        if sys.platform != "linux":
            sys.exit("it needs Linux")
        linux.prctl(linux.PR_SET_CHILD_SUBREAPER, 1)
        linux.prctl(linux.PR_SET_DUMPABLE, 0)  # This keeps the program out of our entry in /proc.
        os.umask(0o077)
    if config["mode"] == "landlock":  # In bubblewrap, all else is mounted read-only.
        try:
            landlock.restrict_sockets(config["writable"])
        except OSError as error:
            sys.exit(str(error))
    ours, theirs = socket.socketpair()
    program = os.fork()
    if program == 0:
        ours.close()
        _become_program(config, theirs)
    theirs.close()
    try:
        for listener in socket.recv_fds(ours, 1, 1)[1]:
            InitProcess(config, program, listener).watch()
        raise _ending(os.waitpid(program, 0)[1], {signal.SIGKILL})
    except ProgramEnded as ended:
        os.write(config["sockets"][2], " ".join(ended.args).encode())
    os._exit(0)


if __name__ == "__main__":
    main()
