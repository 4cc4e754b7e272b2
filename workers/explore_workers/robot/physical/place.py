"""Where a physical robot's server keeps its socket and its files, on its own machine."""

import contextlib
import os
import socket
from collections.abc import Iterator
from pathlib import Path

import platformdirs

from explore_cluster.base.files import as_file_name

SOCKET = "socket"
LOCK = "lock"
"""Held by whichever process may touch the hardware."""
LAST_STOP = "last-stop"
"""Why the robot was last disarmed."""
UNHELD = "unheld"
"""Exists from an arming until the arm is held or parked, and so outlasts a server that dies."""


def robots_folder() -> Path:
    return platformdirs.user_state_path("explore-cluster") / "robots"


def state_folder(name: str) -> Path:
    """It may not exist. Reaching a robot writes nothing, so that a full disk cannot prevent it."""
    return robots_folder() / as_file_name(name)


def server_lock(name: str) -> Path:
    state_folder(name).mkdir(parents=True, exist_ok=True, mode=0o700)
    return state_folder(name) / LOCK


def listen(folder: Path) -> socket.socket:
    """Call it with the server's lock held. Only this user can reach the socket."""
    folder.chmod(0o700)
    listener = socket.socket(socket.AF_UNIX)
    with _socket_path(folder) as path:
        Path(path).unlink(missing_ok=True)
        listener.bind(path)
    listener.listen()
    return listener


def connect(folder: Path, timeout: float | None = None) -> socket.socket | None:
    """A connection to the server that has this state folder, or None if none listens there."""
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(timeout)
    try:
        with _socket_path(folder) as path:
            connection.connect(path)
    except OSError as error:
        connection.close()
        if isinstance(error, FileNotFoundError | ConnectionRefusedError):
            return None
        raise
    return connection


@contextlib.contextmanager
def _socket_path(folder: Path) -> Iterator[str]:
    """A socket's path may have only about 100 bytes, so it goes through a descriptor."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{descriptor}/{SOCKET}"
    finally:
        os.close(descriptor)
