"""Finding the descendants of a process, and measuring their memory, from /proc."""

import contextlib
import os
import resource
from collections.abc import Iterable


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
    """Finds the descendants of `root`. It must be a subreaper, so that orphans stay among them."""

    def __init__(self, root: int) -> None:
        self._root = root
        self._unrelated: set[int] = set()

    def members(self) -> dict[int, ProcessStat]:
        ours, present = self._root, {int(n) for n in os.listdir("/proc") if n.isdigit()}  # noqa: PTH208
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
    """The bytes of memory that each process uses. Mapped files do not count: Linux can drop them.

    RSS counts a shared page once for each process. PSS divides it among them but is slow to read,
    so it is used only when the sum of RSS is over `limit`.
    """
    status = dict(map(_status, pids))
    tables = {pid: sizes.get(b"VmPTE:", 0) for pid, sizes in status.items()}
    pages = {pid: _unbacked(sizes, b"Rss", b"VmRSS:") for pid, sizes in status.items()}
    if sum(pages.values()) + sum(tables.values()) > limit:
        pages = {
            pid: _unbacked(_sizes(f"/proc/{pid}/smaps_rollup"), b"Pss_", b"Pss:") or resident
            for pid, resident in pages.items()
        }
    return [pages[pid] + tables[pid] for pid in status]


def _unbacked(sizes: dict[bytes, int], prefix: bytes, total: bytes) -> int:
    """Anonymous and shared memory. A kernel that does not tell them apart gives only the total."""
    return sizes.get(prefix + b"Anon:", sizes.get(total, 0)) + sizes.get(prefix + b"Shmem:", 0)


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
            rows = [line.split() for line in file if line.startswith((b"Vm", b"Rss", b"Pss"))]
    except OSError:
        return {}
    return {row[0]: int(row[1]) * 1024 for row in rows}


def peak_memory() -> int:
    """The most bytes that this process has had resident."""
    # On Linux, `ru_maxrss` would start at the size of the process that this one was forked from.
    peak = _sizes("/proc/self/status").get(b"VmHWM:")
    return peak or resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
