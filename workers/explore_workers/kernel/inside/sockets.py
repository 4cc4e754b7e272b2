"""Unix sockets between a program's own processes, as `multiprocessing`'s managers use.

An address lies in the program's memory, where another thread could change it once it had been
checked. So the warden makes the call itself, and puts its socket in place of the program's.
"""

# Importing pathlib would slow every start.
# ruff: noqa: PTH123
import errno
import os
import socket
import sys

from explore_workers.kernel.inside import errands
from explore_workers.kernel.inside.linux import TMPDIR_DESCRIPTOR
from explore_workers.kernel.inside.seccomp import Question

_FAMILY = socket.AF_UNIX.to_bytes(2, sys.byteorder)
_LONGEST_ADDRESS = 110
_LONGEST_TMPDIR = 60


class Busy(Exception):
    """The listener's queue is full. The caller goes on waiting, and the warden must not."""


def shorten_tmpdir() -> None:
    """Called by the program. A socket's path has at most 107 bytes, and a node's may be deep."""
    folder = os.environ["TMPDIR"]
    if len(os.fsencode(folder)) > _LONGEST_TMPDIR:
        opened = os.open(folder, os.O_PATH)
        os.dup2(opened, TMPDIR_DESCRIPTOR, inheritable=False)
        os.close(opened)
        os.environ["TMPDIR"] = f"/proc/{os.getpid()}/fd/{TMPDIR_DESCRIPTOR}"


def bind(question: Question) -> None:
    """The warden itself can make sockets only in the program's folders: see `warden.main`."""
    path, flags = _path(question), _flags(question)
    os.chdir(f"/proc/{question.thread}/cwd")  # The socket must keep the name as it was given.
    with socket.socket(socket.AF_UNIX) as made:
        made.bind(path)
        _substitute(question, made, flags)


def connect(question: Question, writable: list[str]) -> None:
    flags = _flags(question)
    path = errands.as_seen_by(question.thread, _path(question))
    with errands.own_file(path, writable) as held, socket.socket(socket.AF_UNIX) as made:
        made.setblocking(False)
        try:
            made.connect(held)
        except BlockingIOError:
            if flags & os.O_NONBLOCK:
                raise
            raise Busy from None
        _substitute(question, made, flags)


def _path(question: Question) -> bytes:
    size = min(question.arguments[2], _LONGEST_ADDRESS)
    address = errands.read(question.thread, question.arguments[1], size)
    path = address[2:].partition(b"\0")[0]
    # Without namespaces, abstract addresses, which have no path, are the whole machine's.
    if address[:2] != _FAMILY or not path:
        raise OSError(errno.ENETUNREACH, "only paths can be addresses")
    return path


def _flags(question: Question) -> int:
    with open(f"/proc/{question.thread}/fdinfo/{question.integer(0)}", "rb") as facts:
        return int(facts.read().partition(b"flags:")[2].split()[0], 8)


def _substitute(question: Question, made: socket.socket, flags: int) -> None:
    made.setblocking(not flags & os.O_NONBLOCK)
    question.give(made.fileno(), flags, replacing=question.integer(0))
