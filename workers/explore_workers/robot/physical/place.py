"""A physical robot's state folder: its server's socket, lock and marker files."""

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
"""Created on arming, and removed once the arm is held or parked.

If it is there after the server has died, the arm may still be moving.
"""


def robots_folder() -> Path:
    return platformdirs.user_state_path("explore-cluster") / "robots"


def state_folder(name: str) -> Path:
    """A robot's folder. It is not created here, so that a full disk cannot prevent a stop."""
    return robots_folder() / as_file_name(name)


def server_lock(name: str) -> Path:
    state_folder(name).mkdir(parents=True, exist_ok=True, mode=0o700)
    return state_folder(name) / LOCK


def listen(folder: Path) -> socket.socket:
    """Open the server's socket, which only this user can reach. Hold the server's lock first."""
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
    """A short path to the socket, through /proc/self/fd. A socket's path has about 100 bytes."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{descriptor}/{SOCKET}"
    finally:
        os.close(descriptor)
