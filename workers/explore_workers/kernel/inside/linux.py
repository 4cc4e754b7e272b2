"""The system calls that Python has no function for."""

import ctypes
import os

PR_SET_PDEATHSIG, PR_SET_DUMPABLE, PR_SET_CHILD_SUBREAPER, PR_SET_NO_NEW_PRIVS = 1, 4, 36, 38
MAX_OPEN_FILES = 1024
TMPDIR_DESCRIPTOR = 200
"""A descriptor of the working folder. Its /proc path is TMPDIR when the real path is too long."""
_CAPABILITY_VERSION = 0x20080522
_CAP_DAC_READ_SEARCH = 2

_libc = ctypes.CDLL(None, use_errno=True)


def call(function: str, *arguments: int | bytes | None) -> int:
    """Call a function of the C library. Raises `OSError` if it fails."""
    words = [ctypes.c_long(each) if isinstance(each, int) else each for each in arguments]
    result: int = getattr(_libc, function)(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def prctl(option: int, value: int) -> None:
    call("prctl", option, value, 0, 0, 0)


def drop_privileges() -> None:
    """Drop root's capabilities for good, except that of reading files, which Landlock limits."""
    prctl(PR_SET_NO_NEW_PRIVS, 1)
    header, sets = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0), (ctypes.c_uint32 * 6)()
    call("capget", ctypes.addressof(header), ctypes.addressof(sets))
    kept = sets[1] & 1 << _CAP_DAC_READ_SEARCH  # Root may be using another user's Python.
    sets[:] = [kept, kept, 0, 0, 0, 0]
    call("capset", ctypes.addressof(header), ctypes.addressof(sets))
