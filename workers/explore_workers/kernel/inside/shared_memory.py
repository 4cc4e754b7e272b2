"""A private /dev/shm under Landlock, where nothing can be mounted.

The C library keeps semaphores and shared memory in /dev/shm, which the whole machine shares and the
program may not open. So the init process carries out calls that name a file there, in a private
folder. The program cannot write to that folder directly, and so cannot plant a link in it.
"""

# Importing pathlib would slow every start.
# ruff: noqa: PTH108
import os

from explore_workers.kernel.inside import syscall_emulation
from explore_workers.kernel.inside.seccomp import SHARED_MEMORY, Notification

_SHM_FOLDER = b"/dev/shm"
_KEPT_FLAGS = os.O_ACCMODE | os.O_CREAT | os.O_EXCL | os.O_TRUNC | os.O_APPEND


def redirect(call: str, notification: Notification, folder: str) -> int | None:
    """Carry out a call on /dev/shm in `folder`, and return its result.

    Returns None for any other path. That call then goes ahead, subject to Landlock.
    """
    positions, paths = SHARED_MEMORY[call], []
    for position in positions:
        try:
            path = syscall_emulation.read_path(
                notification.thread, notification.arguments[position]
            )
        except (OSError, OverflowError):
            return None
        parent, _, name = path.rpartition(b"/")
        if parent != _SHM_FOLDER or name in (b"", b".", b".."):
            return None
        paths.append(os.fsencode(folder) + b"/" + name)
    if call.startswith("open"):
        flags = notification.integer(positions[0] + 1)
        descriptor = os.open(paths[0], flags & _KEPT_FLAGS | os.O_NOFOLLOW, 0o600)
        try:
            return notification.add_descriptor(descriptor, flags)
        finally:
            os.close(descriptor)
    if call.startswith("link"):
        os.link(paths[0], paths[1])
    else:
        os.unlink(paths[0])
    return 0
