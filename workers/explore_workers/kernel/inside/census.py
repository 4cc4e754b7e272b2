"""Measuring what a program has: its processes, their memory, and its files."""

import contextlib
import os
from collections.abc import Iterable, Iterator

_SMALLEST_FILE = 4096  # so that a great many empty files count for something


class Process:
    def __init__(self, pid: int) -> None:
        descriptor = os.open(f"/proc/{pid}/stat", os.O_RDONLY)
        try:
            fields = os.read(descriptor, 4096).rpartition(b")")[2].split()
        finally:
            os.close(descriptor)
        self.parent, self.group, self.threads = int(fields[1]), int(fields[2]), int(fields[17])


class Family:
    """Our descendants. We adopt orphans, so no process can leave it."""

    def __init__(self) -> None:
        self._strangers: set[int] = set()

    def members(self) -> dict[int, Process]:
        ours, present = os.getpid(), {int(n) for n in os.listdir("/proc") if n.isdigit()}  # noqa: PTH208
        # Without a namespace the whole machine is listed, so each stranger is read only once.
        self._strangers &= present
        unplaced = {}
        for pid in present - self._strangers - {ours}:
            with contextlib.suppress(OSError, IndexError):
                unplaced[pid] = Process(pid)
        members: dict[int, Process] = {}
        before = None
        while before != len(unplaced):
            before = len(unplaced)
            for pid, process in sorted(unplaced.items()):
                if process.parent == ours or process.parent in members:
                    members[pid] = unplaced.pop(pid)
                elif process.parent == 0 or process.parent in self._strangers:
                    self._strangers.add(pid)
                    del unplaced[pid]
        return members


def memory_used(pids: Iterable[int], limit: int) -> list[int]:
    """Each process's bytes. Shared pages are divided only past `limit`, since that is slow."""
    status = dict(map(_status, pids))
    tables = {pid: sizes.get(b"VmPTE:", 0) for pid, sizes in status.items()}
    pages = {pid: sizes.get(b"VmRSS:", 0) for pid, sizes in status.items()}
    if sum(pages.values()) + sum(tables.values()) > limit:
        pages = {p: _sizes(f"/proc/{p}/smaps_rollup").get(b"Pss:", n) for p, n in pages.items()}
    return [pages[pid] + tables[pid] for pid in status]


def _status(pid: int) -> tuple[int, dict[bytes, int]]:
    """A living thread, and its sizes. A first thread that has ended shows no memory."""
    if sizes := _sizes(f"/proc/{pid}/status"):
        return pid, sizes
    with contextlib.suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):  # noqa: PTH208
            if sizes := _sizes(f"/proc/{thread}/status"):
                return int(thread), sizes
    return pid, {}


def _sizes(path: str) -> dict[bytes, int]:
    try:
        with open(path, "rb") as file:  # noqa: PTH123
            rows = [line.split() for line in file if line.startswith((b"Vm", b"Pss:"))]
    except OSError:
        return {}
    return {row[0]: int(row[1]) * 1024 for row in rows}


def mounts_hold_more(mounts: list[str], limit: int) -> bool:
    """Whether file systems that are the program's own hold more than `limit` bytes in all."""
    facts = [os.statvfs(mount) for mount in mounts]
    data = sum((each.f_blocks - each.f_bfree) * each.f_frsize for each in facts)
    return max(data, sum(each.f_files - each.f_ffree for each in facts) * _SMALLEST_FILE) > limit


def folders_hold_more(folders: list[str], pids: Iterable[int], limit: int) -> bool:
    """The same for plain folders, with the deleted files that these processes keep open."""
    seen: set[int] = set()
    total = 0
    try:
        for facts in _files(folders, pids):
            size = max(facts.st_blocks * 512, _SMALLEST_FILE)
            total += _SMALLEST_FILE if facts.st_ino in seen else size
            seen.add(facts.st_ino)
            if total > limit:
                return True
    except OSError:  # Folders nested too deeply to be named could hide anything.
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
