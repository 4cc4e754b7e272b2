"""Operating-system file locks. They end with their holder, so a kill leaves nothing to clean."""

import fcntl
import time
from pathlib import Path
from typing import BinaryIO


def take_lock(path: Path, patience: float = 0, *, shared: bool = False) -> BinaryIO | None:
    """Lock a file until the returned object is closed. None if it stays taken for `patience` s."""
    file = path.open("ab")
    give_up = time.monotonic() + patience
    while not _try(file, fcntl.LOCK_SH if shared else fcntl.LOCK_EX):
        if time.monotonic() >= give_up:
            file.close()
            return None
        time.sleep(0.02)
    return file


def is_locked(path: Path) -> bool:
    """Whether a live process holds the lock. Needs no write access."""
    try:
        with path.open("rb") as file:
            return not _try(file, fcntl.LOCK_SH)
    except FileNotFoundError:
        return False


def _try(file: BinaryIO, mode: int) -> bool:
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
