"""System calls that the init process makes or adjusts on behalf of the program.

The seccomp filter suspends the calling thread meanwhile. `thread` is that thread's id, and
`arguments` are the raw arguments of its call.
"""

# Importing pathlib would slow every start.
# ruff: noqa: PTH101, PTH115, PTH116, PTH118, PTH123
import contextlib
import ctypes
import errno
import os
import resource
import signal
import stat
import struct
from collections.abc import Iterator

from explore_workers.kernel.inside import linux

_AT_FDCWD = -100
_LONGEST_PATH = 4096
_TIMES_SIZE = 32
_ACTION, _SA_RESTART = struct.Struct("QQ"), 0x10000000


@contextlib.contextmanager
def own_file(path: bytes, writable: list[str], flags: int = 0) -> Iterator[str]:
    """Open a file in the program's writable folders, and yield its /proc/self/fd path.

    That path names the file that was checked, even if the program then swaps in a link. Raises
    `OSError` for a file anywhere else.
    """
    descriptor = os.open(path, os.O_PATH | flags)
    try:
        held = f"/proc/self/fd/{descriptor}"
        beneath = f"{os.readlink(held)}/".startswith(tuple(f"{folder}/" for folder in writable))
        # In bubblewrap, a package from the machine's /tmp is mounted within the program's own.
        if not beneath or os.statvfs(descriptor).f_flag & os.ST_RDONLY:
            raise OSError(errno.EACCES, "it is outside the sandbox")
        yield held
    finally:
        os.close(descriptor)


def change_mode(call: str, thread: int, arguments: list[int], writable: list[str]) -> None:
    """Carry out a thread's `chmod`, `fchmod` or `fchmodat`.

    Landlock does not govern these, and bubblewrap's devices are the machine's own. So we make the
    call, on a file that we have checked.
    """
    if call == "fchmod":
        path, mode = f"/proc/{thread}/fd/{arguments[0]}".encode(), arguments[1]
    else:
        folder, address, mode, *_ = [_AT_FDCWD, *arguments] if call == "chmod" else arguments
        path = as_seen_by(thread, read_path(thread, address), folder)
    with own_file(path, writable) as held:
        # The init process must still be able to list a folder, to measure it.
        kept = 0o700 if stat.S_ISDIR(os.stat(held).st_mode) else 0
        os.chmod(held, mode & 0o777 | kept)


def set_times(thread: int, arguments: list[int], writable: list[str]) -> None:
    """Carry out a thread's `utimensat`, which `make` needs, on a file that we have checked."""
    folder, address, times, flags, *_ = arguments
    path = f"/proc/{thread}/fd/{folder}".encode()
    if address:
        path = as_seen_by(thread, read_path(thread, address), folder)
    given = read(thread, times, _TIMES_SIZE).ljust(_TIMES_SIZE, b"\0") if times else None
    with own_file(path, writable, os.O_NOFOLLOW if address and flags else 0) as held:
        linux.call("utimensat", _AT_FDCWD, held.encode(), given, 0)


def truncate(thread: int, arguments: list[int], writable: list[str], longest: int) -> None:
    address, length, *_ = arguments
    with own_file(as_seen_by(thread, read_path(thread, address)), writable) as held:
        if length > longest:
            raise OSError(errno.EFBIG, "it is past the limit")
        os.truncate(held, length)


def allow_reserving_memory(thread: int) -> None:
    """Lift RLIMIT_DATA from a thread that is about to `exec` another program.

    Node, Java and sanitizers reserve far more than they use. What they use is measured.
    """
    with contextlib.suppress(OSError):
        ceiling = resource.prlimit(thread, resource.RLIMIT_DATA)[1]
        resource.prlimit(thread, resource.RLIMIT_DATA, (ceiling, ceiling))


def restart_after_handler(thread: int, action: int) -> None:
    """Add SA_RESTART to the `sigaction` that a thread is about to set for SIGCHLD.

    A signal can interrupt a fork that waits for the init process's approval, though it cannot
    interrupt a plain fork. Without SA_RESTART, a shell fails to start a pipeline's last command
    whenever the first has just finished.
    """
    with contextlib.suppress(OSError, OverflowError, struct.error):
        handler, flags = _ACTION.unpack(read(thread, action, _ACTION.size))
        if handler not in (signal.SIG_DFL, signal.SIG_IGN):
            write(thread, action, _ACTION.pack(handler, flags | _SA_RESTART))


def as_seen_by(thread: int, path: bytes, folder: int = _AT_FDCWD) -> bytes:
    """Translate a thread's path, relative to its descriptor `folder`, to one that we can open."""
    start = "cwd" if (folder - _AT_FDCWD) % 2**32 == 0 else f"fd/{folder}"
    # The C library uses such a path to change a mode by descriptor.
    if path.startswith(b"/proc/self/"):
        path = path.replace(b"self", b"%d" % thread, 1)
    return os.path.join(f"/proc/{thread}/{start}".encode(), path)


def read_path(thread: int, address: int) -> bytes:
    return read(thread, address, _LONGEST_PATH).partition(b"\0")[0]


def read(thread: int, address: int, size: int) -> bytes:
    """Read bytes from a thread's memory."""
    with open(f"/proc/{thread}/mem", "rb", buffering=0) as memory:
        return os.pread(memory.fileno(), size, address)


def write(thread: int, address: int, data: bytes) -> None:
    source = ctypes.create_string_buffer(data)  # In bubblewrap, /proc is read-only.
    here, there = (struct.pack("PN", at, len(data)) for at in (ctypes.addressof(source), address))
    linux.call("process_vm_writev", thread, here, 1, there, 1, 0)
