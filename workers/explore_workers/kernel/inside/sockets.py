"""Unix sockets between a program's own processes, as `multiprocessing`'s managers use.

An address lies in the program's memory, where another thread could change it after we had checked
it. So the init process binds or connects a socket itself, and puts that in place of the program's.
"""

# Importing pathlib would slow every start.
# ruff: noqa: PTH108, PTH123
import errno
import os
import socket
import sys

from explore_workers.kernel.inside import cuda, syscall_emulation
from explore_workers.kernel.inside.linux import TMPDIR_DESCRIPTOR
from explore_workers.kernel.inside.seccomp import Notification

_FAMILY = socket.AF_UNIX.to_bytes(2, sys.byteorder)
_LONGEST_ADDRESS = 110
_LONGEST_TMPDIR = 60


class Busy(Exception):
    """The listener's backlog is full. The init process must not block, so it retries later."""


def shorten_tmpdir() -> None:
    """Give TMPDIR a short alias if its path is long, since a socket's path has at most 107 bytes.

    Unlike the rest of this module, it runs in the program's process.
    """
    folder = os.environ["TMPDIR"]
    if len(os.fsencode(folder)) > _LONGEST_TMPDIR:
        opened = os.open(folder, os.O_PATH)
        os.dup2(opened, TMPDIR_DESCRIPTOR, inheritable=False)
        os.close(opened)
        os.environ["TMPDIR"] = f"/proc/{os.getpid()}/fd/{TMPDIR_DESCRIPTOR}"


def bind(notification: Notification, writable: list[str]) -> None:
    """Bind a socket for the program.

    The path needs no check: the init process can itself make sockets only in the program's folders.
    See `init_process.main`.
    """
    address, flags = _address(notification), _flags(notification)
    with socket.socket(socket.AF_UNIX) as made:
        if address.startswith(_FAMILY + cuda.SOCKET_PREFIX):  # It may listen, and nobody can call.
            os.chdir(writable[0])
            made.bind(name := os.urandom(8).hex())
            os.unlink(name)
        else:
            os.chdir(f"/proc/{notification.thread}/cwd")  # It must keep the name as it was given.
            made.bind(_path(address))
        _substitute(notification, made, flags)


def connect(notification: Notification, writable: list[str]) -> None:
    flags = _flags(notification)
    path = syscall_emulation.as_seen_by(notification.thread, _path(_address(notification)))
    with syscall_emulation.own_file(path, writable) as held, socket.socket(socket.AF_UNIX) as made:
        made.setblocking(False)
        try:
            made.connect(held)
        except BlockingIOError:
            if flags & os.O_NONBLOCK:
                raise
            raise Busy from None
        _substitute(notification, made, flags)


def _address(notification: Notification) -> bytes:
    size = min(notification.arguments[2], _LONGEST_ADDRESS)
    return syscall_emulation.read(notification.thread, notification.arguments[1], size)


def _path(address: bytes) -> bytes:
    path = address[2:].partition(b"\0")[0]
    # Without namespaces, abstract addresses, which have no path, are the whole machine's.
    if address[:2] != _FAMILY or not path:
        raise OSError(errno.ENETUNREACH, "only paths can be addresses")
    return path


def _flags(notification: Notification) -> int:
    with open(f"/proc/{notification.thread}/fdinfo/{notification.integer(0)}", "rb") as facts:
        return int(facts.read().partition(b"flags:")[2].split()[0], 8)


def _substitute(notification: Notification, made: socket.socket, flags: int) -> None:
    made.setblocking(not flags & os.O_NONBLOCK)
    notification.add_descriptor(made.fileno(), flags, replacing=notification.integer(0))
