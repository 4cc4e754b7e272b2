"""The seccomp system call filter.

It is used under both bubblewrap and Landlock, so that a program behaves alike in the two.

It blocks what Landlock leaves open (the network, other processes, files' attributes), and Linux's
rarely used calls. Calls that are safe only for some targets are passed to the init process, which
decides each one.
"""

import contextlib
import ctypes
import errno
import fcntl
import os
import signal
import socket
import struct
import termios

from explore_workers.kernel.inside import linux, syscalls

BpfProgram = list[tuple[int, int, int, int]]

_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_NUMBER_AT, _ARCHITECTURE_AT, _ARGUMENTS_AT = 0, 4, 16
_SET_MODE_FILTER, _NEW_LISTENER, _CONTINUE = 1, 8, 1
_WAIT_KILLABLE, _SET_DESCRIPTOR = 32, 1
_RECEIVE, _SEND, _IS_WAITING, _ADD_DESCRIPTOR = 0xC0502100, 0xC0182101, 0x80082102, 0x40182103
_NOTIFICATION, _RESPONSE = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI")
_NEW_NAMESPACES = 0x7E020000
_F_SETOWN_EX = 15

_ALLOW: BpfProgram = [(_RETURN, 0, 0, 0x7FFF0000)]
_ASK_INIT: BpfProgram = [(_RETURN, 0, 0, 0x7FC00000)]
_KILL: BpfProgram = [(_RETURN, 0, 0, 0x80000000)]

CHMODS = ("chmod", "fchmod", "fchmodat")
SOCKET_NAMES = ("getsockname", "getpeername")
STARTS = ("clone", "fork", "vfork")
SIGNALS = {"kill": 1, "tkill": 1, "tgkill": 2, "rt_sigqueueinfo": 1, "rt_tgsigqueueinfo": 2}
"""Calls that send a signal, and the position of its number. The target is argument 0."""
SHARED_MEMORY = {
    "open": (0,),
    "openat": (1,),
    "link": (0, 1),
    "linkat": (1, 3),
    "unlink": (0,),
    "unlinkat": (1,),
}
"""The calls behind `sem_open`, `shm_open` and the like, and the positions of their paths."""

_REFUSED = (
    *("ptrace", "process_vm_readv", "process_vm_writev", "kcmp", "migrate_pages", "move_pages"),
    *("unshare", "setns", "mount", "umount2", "pivot_root", "chroot", "quotactl", "syslog"),
    *("bpf", "perf_event_open", "userfaultfd", "keyctl", "add_key", "request_key", "ioprio_set"),
    *("open_by_handle_at", "name_to_handle_at", "fanotify_init", "inotify_init", "inotify_init1"),
    "seccomp",
    # These hold memory that no limit counts, and without namespaces they are the whole machine's.
    *("shmget", "shmat", "shmctl", "semget", "semop", "semctl", "semtimedop", "memfd_create"),
    *("msgget", "msgsnd", "msgrcv", "msgctl", "mq_open", "mq_unlink"),
)
_UNSUPPORTED = (
    *("setxattr", "lsetxattr", "fsetxattr", "removexattr", "lremovexattr", "fremovexattr"),
    *("getxattr", "lgetxattr", "listxattr", "llistxattr"),
    "fallocate",  # It can take space past the limit on a file's size.
)
# These report success, because tools that copy and unpack call them. They do nothing, because they
# could change any file. Current libraries set times with `utimensat` instead.
_IGNORED = ("chown", "fchown", "lchown", "fchownat", "utime", "utimes", "futimesat")
ONLY_ON_ITSELF = (
    *("prlimit64", "sched_setaffinity", "sched_setattr", "sched_setparam", "sched_setscheduler"),
)
_IOCTLS = ("TCGETS", "TIOCGWINSZ", "FIONREAD", "FIONBIO", "FIOCLEX", "FIONCLEX")
_NVIDIA_IOCTL_TYPE, _UVM_START_AND_END, _UVM_IOCTLS = 0x4600, [0x30000001, 0x30000002], 0x7FF


def install(*, redirect_shared_memory: bool, cuda: bool, gateway: bool) -> int:
    """Filter this process and its children. Returns the descriptor that gets notifications."""
    architecture, numbers = syscalls.for_this_machine()
    program = [(_LOAD, 0, 0, _ARCHITECTURE_AT), (_IF_EQUAL, 1, 0, architecture), *_KILL]
    program.append((_LOAD, 0, 0, _NUMBER_AT))
    named = _rules() | (_shared_memory_rules() if redirect_shared_memory else {})
    named |= _cuda_rules(named) if cuda else {}
    named |= _gateway_rules(named) if gateway else {}
    rules = {numbers[name]: rule for name, rule in named.items() if name in numbers}
    rules |= dict.fromkeys(
        (syscalls.CLOSE_RANGE, syscalls.FACCESSAT2, syscalls.EPOLL_PWAIT2), _ALLOW
    )
    for number, rule in rules.items():
        program += [(_IF_EQUAL, 0, len(rule), number), *rule]
    # Newer calls (io_uring, clone3, openat2, any to come) fail with ENOSYS, on which libraries fall
    # back to older ones.
    program += [(_IF_AT_LEAST, 0, 1, syscalls.FIRST_SHARED), *_fail(errno.ENOSYS), *_ALLOW]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
    description = struct.pack("HP", len(program), ctypes.addressof(code))
    call = ("syscall", numbers["seccomp"], _SET_MODE_FILTER)
    # From Linux 5.19, we can keep a signal from interrupting a call that the init process has begun
    # to carry out.
    with contextlib.suppress(OSError):
        return linux.call(*call, _NEW_LISTENER | _WAIT_KILLABLE, description)
    try:
        return linux.call(*call, _NEW_LISTENER, description)
    except OSError as error:
        raise OSError(f"this system refused the seccomp filter ({error.strerror})") from None


class Notification:
    """A system call of the program, suspended until the init process answers it.

    Reading or answering one raises `OSError` if the calling thread has gone.
    """

    def __init__(self, listener: int) -> None:
        received = bytearray(_NOTIFICATION.size)
        fcntl.ioctl(listener, _RECEIVE, received)
        self._id, self.thread, _, self.number, _, _, *self.arguments = _NOTIFICATION.unpack(
            received
        )
        self._listener = listener

    def integer(self, position: int) -> int:
        """An argument of type `int`, whose upper half the kernel ignores."""
        return ctypes.c_int32(self.arguments[position]).value

    def allow(self) -> None:
        fcntl.ioctl(self._listener, _SEND, _RESPONSE.pack(self._id, 0, 0, _CONTINUE))

    def respond(self, error: int = 0, result: int = 0) -> None:
        """Return an errno or a result to the caller, without Linux running the call."""
        fcntl.ioctl(self._listener, _SEND, _RESPONSE.pack(self._id, result, -error, 0))

    def check_waiting(self) -> None:
        """Raises `FileNotFoundError` if the caller has gone."""
        fcntl.ioctl(self._listener, _IS_WAITING, struct.pack("Q", self._id))

    def add_descriptor(self, descriptor: int, flags: int, replacing: int | None = None) -> int:
        """Copy one of our descriptors to the caller, and return its number there."""
        how, number = (0, 0) if replacing is None else (_SET_DESCRIPTOR, replacing)
        request = struct.pack("QIIiI", self._id, how, descriptor, number, flags & os.O_CLOEXEC)
        return int(fcntl.ioctl(self._listener, _ADD_DESCRIPTOR, bytearray(request)))


def _rules() -> dict[str, BpfProgram]:
    refuse = _fail(errno.EPERM)
    ioctls = [getattr(termios, name) for name in _IOCTLS]
    no_network = _fail(errno.ENETUNREACH)
    # A datagram socket can send to any address, even as one of a pair.
    stream = _if(1, [socket.SOCK_STREAM], _ALLOW, refuse, mask=0xF)
    connected = _if(1, [socket.SOCK_STREAM, socket.SOCK_SEQPACKET], _ALLOW, refuse, mask=0xF)
    # The program must keep the signal that we set. Tools that set one for a child stop if they
    # cannot, and the child ends with the sandbox anyway.
    parent_death = _if(0, [linux.PR_SET_PDEATHSIG], _fail(0), _ALLOW)
    return {
        **dict.fromkeys(_REFUSED, refuse),
        **dict.fromkeys(_UNSUPPORTED, _fail(errno.EOPNOTSUPP)),
        **dict.fromkeys(_IGNORED, _fail(0)),
        **dict.fromkeys(ONLY_ON_ITSELF, _if(0, [0], _ALLOW, _ASK_INIT)),
        **dict.fromkeys([*STARTS, *SIGNALS, *CHMODS], _ASK_INIT),
        **dict.fromkeys(["bind", "connect", "execve", "truncate", "utimensat"], _ASK_INIT),
        "clone": _if(0, [0], _ASK_INIT, refuse, mask=_NEW_NAMESPACES),
        "rt_sigaction": _if(0, [signal.SIGCHLD], _if(1, [0], _ALLOW, _ASK_INIT), _ALLOW),
        "setpriority": _if(0, [os.PRIO_PROCESS], _if(1, [0], _ALLOW, refuse), refuse),
        "socket": _if(0, [socket.AF_UNIX], stream, no_network),
        "socketpair": _if(0, [socket.AF_UNIX], connected, no_network),
        "ioctl": _if(1, ioctls, _ALLOW, _fail(errno.ENOTTY)),
        # F_SETOWN could direct signals at another process, and F_SETLEASE would block others who
        # open the file.
        "fcntl": _if(1, [fcntl.F_SETOWN, _F_SETOWN_EX, fcntl.F_SETLEASE], refuse, _ALLOW),
        "open": _opening(1, _ALLOW),
        "openat": _opening(2, _ALLOW),
        # The init process must be able to measure every process and folder.
        "prctl": _if(0, [linux.PR_SET_DUMPABLE], refuse, parent_death),
        "mkdir": _if(1, [0o700], _ALLOW, refuse, mask=0o700),
        "mkdirat": _if(2, [0o700], _ALLOW, refuse, mask=0o700),
        "umask": _if(0, [0], _ALLOW, _fail(0), mask=0o700),
    }


def _shared_memory_rules() -> dict[str, BpfProgram]:
    """Rules that pass to the init process the calls that may name a file in /dev/shm.

    A filter cannot read a path. So it picks out an `open` by the flags that `sem_open` and
    `shm_open` use, and nearly all others go ahead without delay.
    """
    rules = dict.fromkeys(SHARED_MEMORY, _ASK_INIT)
    telling = [os.O_EXCL, os.O_NOFOLLOW, os.O_EXCL | os.O_NOFOLLOW]
    mask = os.O_EXCL | os.O_NOFOLLOW | os.O_DIRECTORY
    for name, flags in (("open", 1), ("openat", 2)):
        rules[name] = _opening(flags, _if(flags, telling, _ASK_INIT, _ALLOW, mask=mask))
    return rules


def _cuda_rules(usual: dict[str, BpfProgram]) -> dict[str, BpfProgram]:
    """The rules that differ in a sandbox that has a GPU. See also `cuda`."""
    ioctl = _if(1, [_NVIDIA_IOCTL_TYPE], _ALLOW, usual["ioctl"], mask=0xFF00)
    ioctl = _if(1, [0], _ALLOW, ioctl, mask=0xFFFFFFFF & ~_UVM_IOCTLS)
    packets = _if(1, [socket.SOCK_SEQPACKET], _ALLOW, usual["socket"], mask=0xF)
    return {
        "ioctl": _if(1, _UVM_START_AND_END, _ALLOW, ioctl),
        "socket": _if(0, [socket.AF_UNIX], packets, usual["socket"]),
        "memfd_create": _ALLOW,
        "open": _opening(1, _ASK_INIT),
        "openat": _opening(2, _ASK_INIT),
    }


def _gateway_rules(usual: dict[str, BpfProgram]) -> dict[str, BpfProgram]:
    """The rules with which a Unix socket passes for a TCP one. See `loopback`."""
    stream = _if(1, [socket.SOCK_STREAM], _ASK_INIT, _fail(errno.ENETUNREACH), mask=0xF)
    return {
        **dict.fromkeys(SOCKET_NAMES, _ASK_INIT),
        "socket": _if(0, [socket.AF_INET], stream, usual["socket"]),
        "setsockopt": _if(1, [socket.IPPROTO_IP, socket.IPPROTO_TCP], _fail(0), _ALLOW),
    }


def _opening(flags: int, otherwise: BpfProgram) -> BpfProgram:
    # Before Linux 6.2, Landlock allows O_TRUNC on a file that is not opened for writing.
    mask = os.O_TRUNC | os.O_ACCMODE
    return _if(flags, [os.O_TRUNC, mask], _fail(errno.EPERM), otherwise, mask=mask)


def _fail(error: int) -> BpfProgram:
    return [(_RETURN, 0, 0, 0x00050000 | error)]


def _if(
    argument: int,
    values: list[int],
    then: BpfProgram,
    otherwise: BpfProgram,
    mask: int = 0xFFFFFFFF,
) -> BpfProgram:
    """Branch on whether the masked low half of an argument is among `values`."""
    program = [(_LOAD, 0, 0, _ARGUMENTS_AT + 8 * argument), (_AND, 0, 0, mask)]
    for left, value in zip(reversed(range(len(values))), values, strict=True):
        program.append((_IF_EQUAL, left + len(otherwise), 0, value))
    return [*program, *otherwise, *then]
