"""Measuring a program's processes, memory and files. The init process enforces limits with it."""

import contextlib
import os
from collections.abc import Iterable, Iterator

_SMALLEST_FILE = 4096  # so that a great many empty files count for something


class ProcessStat:
    """A process's parent, process group and number of threads, from /proc."""

    def __init__(self, pid: int) -> None:
        descriptor = os.open(f"/proc/{pid}/stat", os.O_RDONLY)
        try:
            fields = os.read(descriptor, 4096).rpartition(b")")[2].split()
        finally:
            os.close(descriptor)
        self.parent, self.group, self.threads = int(fields[1]), int(fields[2]), int(fields[17])


class Descendants:
    """Finds the init process's descendants. It is a subreaper, so orphans stay among them."""

    def __init__(self) -> None:
        self._unrelated: set[int] = set()

    def members(self) -> dict[int, ProcessStat]:
        ours, present = os.getpid(), {int(n) for n in os.listdir("/proc") if n.isdigit()}  # noqa: PTH208
        # Without a PID namespace, /proc lists the whole machine. Unrelated processes are
        # remembered, so that each is read only once.
        self._unrelated &= present
        unclassified = {}
        for pid in present - self._unrelated - {ours}:
            with contextlib.suppress(OSError, IndexError):
                unclassified[pid] = ProcessStat(pid)
        members: dict[int, ProcessStat] = {}
        before = None
        while before != len(unclassified):
            before = len(unclassified)
            for pid, process in sorted(unclassified.items()):
                if process.parent == ours or process.parent in members:
                    members[pid] = unclassified.pop(pid)
                elif process.parent == 0 or process.parent in self._unrelated:
                    self._unrelated.add(pid)
                    del unclassified[pid]
        return members


def memory_used(pids: Iterable[int], limit: int) -> list[int]:
    """The bytes of memory that each process uses.

    RSS counts a shared page once for each process. PSS divides it among them but is slow to read,
    so it is used only when the sum of RSS is over `limit`.
    """
    status = dict(map(_status, pids))
    tables = {pid: sizes.get(b"VmPTE:", 0) for pid, sizes in status.items()}
    pages = {pid: sizes.get(b"VmRSS:", 0) for pid, sizes in status.items()}
    if sum(pages.values()) + sum(tables.values()) > limit:
        pages = {p: _sizes(f"/proc/{p}/smaps_rollup").get(b"Pss:", n) for p, n in pages.items()}
    return [pages[pid] + tables[pid] for pid in status]


def _status(pid: int) -> tuple[int, dict[bytes, int]]:
    """The id of a live thread of this process, and the memory sizes that /proc shows for it.

    A process whose main thread has exited shows no memory, so its other threads are tried.
    """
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
