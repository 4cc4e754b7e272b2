"""The one address that a sandbox with a gateway can connect to.

The program never has a network socket. When it asks for one, it gets an end of a pair of Unix
sockets, whose other end goes to the owner's gateway. `connect` then only pretends, so there is no
address for another thread to change after it was checked.
"""

# Importing pathlib would slow every start.
# ruff: noqa: PTH116
import os
import socket
import struct
import sys
from collections import deque

from explore_workers.kernel.inside import syscall_emulation
from explore_workers.kernel.inside.seccomp import Notification

HOST, PORT = "127.0.0.1", 4000
_OWN_PORT = 49152
_REMEMBERED_SOCKETS = 4096


def _address(port: int) -> bytes:
    family = socket.AF_INET.to_bytes(2, sys.byteorder)
    return family + port.to_bytes(2, "big") + socket.inet_aton(HOST)


class Loopback:
    def __init__(self, descriptor: int) -> None:
        self._to_owner = socket.socket(fileno=descriptor)
        self._inodes = deque[int](maxlen=_REMEMBERED_SOCKETS)

    def open_socket(self, notification: Notification) -> int:
        flags = notification.integer(1)  # SOCK_NONBLOCK and SOCK_CLOEXEC equal their O_ namesakes.
        ours, theirs = socket.socketpair()
        with ours, theirs:
            theirs.setblocking(not flags & os.O_NONBLOCK)
            self._inodes.append(os.fstat(theirs.fileno()).st_ino)
            socket.send_fds(self._to_owner, [b"."], [ours.fileno()])
            return notification.add_descriptor(theirs.fileno(), flags)

    def connects(self, notification: Notification) -> bool:
        """Whether this `connect` is to the gateway."""
        wanted = _address(PORT)
        given = syscall_emulation.read(notification.thread, notification.arguments[1], len(wanted))
        return given == wanted

    def name_socket(self, call: str, notification: Notification) -> int | None:
        """Answer `getsockname` or `getpeername` as for TCP. None if the socket is not ours."""
        thread, (_, target, size_at, *_) = notification.thread, notification.arguments
        if os.stat(f"/proc/{thread}/fd/{notification.integer(0)}").st_ino not in self._inodes:
            return None
        address = _address(PORT if call == "getpeername" else _OWN_PORT).ljust(16, b"\0")
        room = int.from_bytes(syscall_emulation.read(thread, size_at, 4), sys.byteorder)
        syscall_emulation.write(thread, target, address[:room])
        syscall_emulation.write(thread, size_at, struct.pack("I", len(address)))
        return 0
