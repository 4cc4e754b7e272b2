"""Spare forks: children that start with their owner's imports, and so in milliseconds.

Importing takes most of the time in which a node or a Celery worker starts. A fork skips that, but
is safe only before the owner has threads or users' code. So the owner forks early, and each spare
waits until `Child` is asked to run its module. It then splits into the same two processes that
`Child` would have started: the module, under a keeper.
"""

import contextlib
import ctypes
import fcntl
import gc
import importlib
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

from explore_cluster.base import keeper

_MOST_DESCRIPTORS = 16
_spares: list["Spare"] = []


def module_command(module: str, *arguments: str, python: str = sys.executable) -> list[str]:
    """The command that runs one of our modules, whatever files the working folder holds."""
    return [python, "-P", "-m", module, *arguments]


def fork_spares(module: str, count: int = 1) -> None:
    """Make the next `count` starts of this module quick. It must do its work in `main()`."""
    if sys.platform != "linux" or threading.active_count() > 1:
        return
    entry = importlib.import_module(module)
    if hasattr(entry, "__path__"):
        entry = importlib.import_module(f"{module}.__main__")
    # Collecting would copy every shared page, and could close a descriptor that has been reused.
    gc.freeze()
    _spares.extend(Spare(module_command(module), entry.main) for _ in range(count))


def take_spare(command: Sequence[str]) -> "Spare | None":
    for spare in _spares:
        if spare.command == list(command) and spare.poll() is None:
            _spares.remove(spare)
            return spare
    return None


def discard_spares() -> None:
    while _spares:
        _spares.pop().discard()


class Spare:
    """Once started it is the keeper, and answers as `subprocess.Popen` would."""

    def __init__(self, command: list[str], main: Callable[[], None]) -> None:
        self.command = command
        self.returncode: int | None = None
        self._socket, theirs = socket.socketpair()
        for stream in filter(None, (sys.stdout, sys.stderr)):
            stream.flush()
        self.pid = os.fork()
        if self.pid == 0:
            _exit_after(lambda: _serve(theirs, command, main))
        theirs.close()

    def start(
        self,
        options: keeper.Options,
        environment: Mapping[str, str],
        folder: Path | None,
        descriptors: Mapping[int, int],
    ) -> None:
        """`descriptors` has one of ours for each number that the child is to have open."""
        request = {
            "options": options,
            "environment": dict(environment),
            "folder": str(Path(folder or ".").absolute()),
            "numbers": list(descriptors),
        }
        # If it has just been killed, the owner finds a dead child, as it might at any time.
        with self._socket, contextlib.suppress(ConnectionError):
            socket.send_fds(self._socket, [b"!"], list(descriptors.values()))
            self._socket.sendall(json.dumps(request).encode())
            self._socket.shutdown(socket.SHUT_WR)  # A fork by users' code may hold it open.

    def discard(self) -> None:
        self._socket.close()
        self.send_signal(signal.SIGKILL)
        self.wait()

    def poll(self) -> int | None:
        return self._reap(os.WNOHANG)

    def wait(self, timeout: float | None = None) -> int:
        give_up = time.monotonic() + (timeout or 0)
        while (status := self._reap(0 if timeout is None else os.WNOHANG)) is None:
            if time.monotonic() >= give_up:
                raise subprocess.TimeoutExpired(self.command, timeout or 0)
            time.sleep(0.005)
        return status

    def send_signal(self, number: int) -> None:
        if self.poll() is None:
            os.kill(self.pid, number)

    def _reap(self, flags: int) -> int | None:
        if self.returncode is None:
            try:
                ended, status = os.waitpid(self.pid, flags)
            except ChildProcessError:  # Users' code has waited for it, or ignores SIGCHLD.
                ended, status = self.pid, 0
            if ended:
                self.returncode = os.waitstatus_to_exitcode(status)
        return self.returncode


def _serve(owner: socket.socket, command: list[str], main: Callable[[], None]) -> None:
    for number in keeper.TERMINAL_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    _spares.clear()
    _show_as(command)
    # It must hold none of the owner's pipes, locks or other spares open.
    null = os.open(os.devnull, os.O_RDWR)
    _keep_only({0: null, 1: null, 2: null, 3: owner.detach()})
    with socket.socket(fileno=3) as owner, owner.makefile("rb") as stream:
        _, received, _, _ = socket.recv_fds(owner, 1, _MOST_DESCRIPTORS)
        if not received:  # The owner has ended.
            return
        request: dict[str, Any] = json.load(stream)
    _keep_only({0: 0} | dict(zip(request["numbers"], received, strict=True)))
    os.chdir(request["folder"])
    os.environ.clear()
    os.environ.update(request["environment"])
    options = keeper.Options(*request["options"])
    if options.own_group:
        os.setsid()
    if pid := keeper.fork(options):
        # A new interpreter lets go of the owner's memory.
        os.execv(sys.executable, keeper.command_line(options._replace(child=pid), command))
    sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__
    sys.path[:0] = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    sys.path[:] = dict.fromkeys(sys.path)
    importlib.invalidate_caches()
    main()


def _keep_only(descriptors: Mapping[int, int]) -> None:
    """Give each descriptor the number that it is listed under, and close all others."""
    above = max(descriptors) + 1
    copies = {n: fcntl.fcntl(each, fcntl.F_DUPFD, above) for n, each in descriptors.items()}
    for number, copy in copies.items():
        os.dup2(copy, number)
    for number in {int(each.name) for each in Path("/proc/self/fd").iterdir()} - set(descriptors):
        with contextlib.suppress(OSError):  # One was that of the listing.
            os.close(number)


def _show_as(command: Sequence[str]) -> None:
    """Have `ps` show this, as far as it fits, and not the owner's arguments with any password."""
    room = len(Path("/proc/self/cmdline").read_bytes())
    first_argument = ctypes.c_void_p.in_dll(ctypes.CDLL(None), "program_invocation_name")
    shown = os.fsencode("\0".join(command))[: room - 1].ljust(room, b"\0")
    ctypes.memmove(first_argument, shown, room)


def _exit_after(work: Callable[[], None]) -> NoReturn:
    """Never return into the owner's code, nor run its exit handlers."""
    status = 1
    try:
        work()
        status = 0
    except SystemExit as ending:
        status = ending.code if isinstance(ending.code, int) else int(ending.code is not None)
    except BaseException:
        traceback.print_exc()
    finally:
        with contextlib.suppress(Exception):
            sys.stdout.flush()
            sys.stderr.flush()
        os._exit(status)
