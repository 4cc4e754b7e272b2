"""What NVIDIA's driver needs besides its device files. It fails to start without any of these."""

import os
import re

from explore_workers.kernel.inside import syscall_emulation
from explore_workers.kernel.inside.seccomp import SHARED_MEMORY, Notification

READABLE = (
    *("/proc/devices", "/proc/modules", "/proc/sys/vm/mmap_min_addr"),
    *("/proc/driver/nvidia", "/proc/driver/nvidia-uvm"),
)
SOCKET_PREFIX = b"\0cuda-uvmfd-"
"""The start of the abstract address at which each process that uses CUDA listens."""

_THREAD_NAME = re.compile(rb"/proc/(self|\d+)/task/\d+/comm")
_OWN_FACTS = re.compile(rb"/proc/self/(cmdline|comm|maps|stat|statm|status)")


def open_in_proc(call: str, notification: Notification) -> int | None:
    """Carry out an `open` of the caller's own files in /proc. Returns None for any other path.

    The driver names its threads by writing to /proc, which is read-only here, so it gets /dev/null.
    It also reads its memory map, which Landlock can allow only to a process that already exists.
    """
    position, thread = SHARED_MEMORY[call][0], notification.thread
    try:
        path = syscall_emulation.read_path(thread, notification.arguments[position])
    except (OSError, OverflowError):
        return None
    flags = notification.integer(position + 1)
    if flags & os.O_ACCMODE != os.O_RDONLY and _THREAD_NAME.fullmatch(path):
        descriptor = os.open(os.devnull, os.O_RDWR)
    elif flags & os.O_ACCMODE == os.O_RDONLY and (own := _OWN_FACTS.fullmatch(path)):
        descriptor = os.open(b"/proc/%d/%s" % (thread, own[1]), os.O_RDONLY)
    else:
        return None
    try:
        return notification.add_descriptor(descriptor, flags)
    finally:
        os.close(descriptor)
