"""A private /dev/shm under Landlock, where nothing can be mounted.

The C library keeps semaphores and shared memory in /dev/shm, which is the whole machine's and
stays closed. The warden makes the calls that name a file there in another folder, to which the
program cannot write by itself, and so cannot put a link in.
"""

# Importing pathlib would slow every start.
# ruff: noqa: PTH108
import os

from explore_workers.kernel.inside import errands
from explore_workers.kernel.inside.seccomp import SHARED_MEMORY, Question

_PLACE = b"/dev/shm"
_KEPT_FLAGS = os.O_ACCMODE | os.O_CREAT | os.O_EXCL | os.O_TRUNC | os.O_APPEND


def redirect(call: str, question: Question, folder: str) -> int | None:
    """The call's result, or None if it is not about /dev/shm, and so is for Landlock to judge."""
    positions, paths = SHARED_MEMORY[call], []
    for position in positions:
        try:
            path = errands.read_path(question.thread, question.arguments[position])
        except (OSError, OverflowError):
            return None
        parent, _, name = path.rpartition(b"/")
        if parent != _PLACE or name in (b"", b".", b".."):
            return None
        paths.append(os.fsencode(folder) + b"/" + name)
    if call.startswith("open"):
        flags = question.integer(positions[0] + 1)
        descriptor = os.open(paths[0], flags & _KEPT_FLAGS | os.O_NOFOLLOW, 0o600)
        try:
            return question.give(descriptor, flags)
        finally:
            os.close(descriptor)
    if call.startswith("link"):
        os.link(paths[0], paths[1])
    else:
        os.unlink(paths[0])
    return 0
