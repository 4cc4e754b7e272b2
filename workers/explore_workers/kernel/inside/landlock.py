"""Limiting a process to some paths with Landlock, for machines where bubblewrap cannot run."""

import os
import stat
import struct

from explore_workers.kernel.inside import linux

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION, _PATH_BENEATH = 1, 1

_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR, _TRUNCATE = 1, 2, 4, 8, 1 << 14
_MAKE_DEVICES = 1 << 6 | 1 << 11
_MAKE_SOCKET, _MOVE = 1 << 9, 1 << 13
_READ = _EXECUTE | _READ_FILE | _READ_DIR
_FOR_FILES = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE
# The number of access rights in each Landlock version. Seccomp covers those added later.
_RIGHTS_BY_VERSION = {1: 13, 2: 14}

_HARMLESS = (
    *("/dev/random", "/dev/urandom", "/dev/zero", "/proc/cpuinfo", "/proc/meminfo"),
    *("/proc/self/fd", "/proc/self/maps", "/proc/self/statm", "/proc/self/status"),
    *("/proc/self/stat", "/proc/stat", "/proc/loadavg"),
)


def restrict(readable: list[str], writable: list[str]) -> None:
    """From now on, this process and its children can open only these paths and `_HARMLESS`."""
    known = _known_rights()
    ruleset = linux.call("syscall", _CREATE_RULESET, struct.pack("Q", known), 8, 0)
    for path in [*readable, *filter(os.path.exists, _HARMLESS)]:
        _allow(ruleset, path, _READ)
    for path in [*writable, os.devnull]:
        _allow(ruleset, path, known & ~_MAKE_DEVICES)
    linux.call("syscall", _RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def restrict_sockets(writable: list[str]) -> None:
    """From now on, this process and its children can make sockets only in these folders."""
    # Every ruleset forbids moving files between folders, unless it says otherwise.
    rights = (_MAKE_SOCKET | _MOVE) & _known_rights()
    ruleset = linux.call("syscall", _CREATE_RULESET, struct.pack("Q", rights), 8, 0)
    for path in writable:
        _allow(ruleset, path, rights)
    linux.prctl(linux.PR_SET_NO_NEW_PRIVS, 1)
    linux.call("syscall", _RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def _known_rights() -> int:
    try:
        version = linux.call("syscall", _CREATE_RULESET, None, 0, _ASK_VERSION)
    except OSError as error:
        raise OSError(f"this system does not offer Landlock ({error.strerror})") from None
    return (1 << _RIGHTS_BY_VERSION.get(version, 15)) - 1


def _allow(ruleset: int, path: str, rights: int) -> None:
    descriptor = os.open(path, os.O_PATH)
    if not stat.S_ISDIR(os.fstat(descriptor).st_mode):
        rights &= _FOR_FILES
    rule = struct.pack("=Qi", rights, descriptor)
    linux.call("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, rule, 0)
    os.close(descriptor)
