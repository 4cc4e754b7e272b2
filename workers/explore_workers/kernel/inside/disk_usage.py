"""Measuring a program's files. The init process enforces the limit on disk use with it."""

import contextlib
import os
from collections.abc import Iterable, Iterator

_SMALLEST_FILE = 4096  # so that a great many empty files count for something


def mounts_hold_more(mounts: list[str], limit: int) -> bool:
    """Whether file systems that are the program's own hold more than `limit` bytes in all."""
    facts = [os.statvfs(mount) for mount in mounts]
    data = sum((each.f_blocks - each.f_bfree) * each.f_frsize for each in facts)
    return max(data, sum(each.f_files - each.f_ffree for each in facts) * _SMALLEST_FILE) > limit


def folders_hold_more(folders: list[str], pids: Iterable[int], limit: int) -> bool:
    """Whether these folders, and deleted files that `pids` keep open, hold over `limit` bytes."""
    seen: set[int] = set()
    total = 0
    try:
        for facts in _files(folders, pids):
            size = max(facts.st_blocks * 512, _SMALLEST_FILE)
            total += _SMALLEST_FILE if facts.st_ino in seen else size
            seen.add(facts.st_ino)
            if total > limit:
                return True
    except OSError:  # A path too long to open could hide any amount, so count it as over.
        return True
    return False


def _files(folders: list[str], pids: Iterable[int]) -> Iterator[os.stat_result]:
    pending = list(folders)
    while pending:
        gone = contextlib.suppress(FileNotFoundError, NotADirectoryError)
        with gone, os.scandir(pending.pop()) as entries:
            for entry in entries:
                with gone:
                    yield entry.stat(follow_symlinks=False)
                if entry.is_dir(follow_symlinks=False):
                    pending.append(entry.path)
    for pid in pids:
        with contextlib.suppress(OSError), os.scandir(f"/proc/{pid}/fd") as entries:
            for entry in entries:
                with contextlib.suppress(OSError):
                    if entry.stat().st_nlink == 0:
                        yield entry.stat()
