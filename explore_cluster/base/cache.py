"""A folder of entries that outlast runs, under a size limit. Several processes may share it.

For an entry NAME there is the folder `NAME`, and beside it:

    NAME.size     its bytes, written before it is filled; its time is that of its last use
    NAME.done     there once it is whole and on disk
    NAME.pin      locked, shared, by everyone who uses or fills it, which keeps it from eviction
    NAME.filling  locked by the one who fills it
"""

import math
import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from explore_cluster.base.errors import ExploreClusterError
from explore_cluster.base.files import write_atomically
from explore_cluster.base.locks import take_lock


class CacheFull(ExploreClusterError):
    """An entry does not fit beside those that are in use."""


@dataclass(frozen=True)
class CacheEntry:
    """It is not evicted until it is closed, or this process ends."""

    path: Path
    pin: BinaryIO

    def close(self) -> None:
        if not self.pin.closed:
            if (size := _beside(self.path, "size")).exists():
                size.touch()
            self.pin.close()


class Cache:
    def __init__(self, root: Path, limit_mib: int) -> None:
        self.root, self._limit = root, limit_mib * 2**20

    def find(self, name: str) -> CacheEntry | None:
        """The entry, if it is whole."""
        entry = self.pin(name)
        if _beside(entry.path, "done").exists() and entry.path.is_dir():
            return entry
        entry.pin.close()
        return None

    def get(self, name: str, size: int | None, fill: Callable[[Path], None]) -> CacheEntry:
        """The entry, which `fill` makes in its folder unless it is whole already.

        What an earlier `fill` left is still there, so that this one can go on from it. With no
        `size`, the entry is measured afterwards.
        """
        entry = self.pin(name)
        try:
            with _locked(_beside(entry.path, "filling")):
                done = _beside(entry.path, "done")
                if not (done.exists() and entry.path.is_dir()):
                    done.unlink(missing_ok=True)
                    self._make_room(entry.path, size or 0)
                    entry.path.mkdir(exist_ok=True)
                    fill(entry.path)
                    if size is None:
                        self.measure(entry)
                    os.sync()  # A power loss must not leave a torn entry that counts as whole.
                    write_atomically(done, b"")
        except BaseException:
            entry.close()
            raise
        return entry

    def pin(self, name: str) -> CacheEntry:
        """Keep an entry from eviction, whether or not it exists yet."""
        self.root.mkdir(parents=True, exist_ok=True, mode=0o700)
        return CacheEntry(self.root / name, _locked(self.root / f"{name}.pin", shared=True))

    def measure(self, entry: CacheEntry) -> None:
        """Count an entry at the size that it has now, and evict others if they no longer fit."""
        files = (Path(folder, n) for folder, _, names in os.walk(entry.path) for n in names)
        size = 0
        for path in files:
            try:
                size += path.lstat().st_size
            except FileNotFoundError:  # Someone else who has pinned the entry may be writing.
                continue
        self._make_room(entry.path, size)

    def check_fits(self, size: int) -> None:
        if size > self._limit:
            raise self._full(size, 0)

    def _make_room(self, path: Path, size: int) -> None:
        self.check_fits(size)
        with _locked(self.root / ".lock"):
            records = sorted(self.root.glob("*.size"), key=lambda each: each.stat().st_mtime_ns)
            sizes = {each.with_suffix(""): int(each.read_bytes()) for each in records}
            sizes.pop(path, None)
            for other in list(sizes):
                if sum(sizes.values()) + size > self._limit and _evict(other):
                    del sizes[other]
            if sum(sizes.values()) + size > self._limit:
                raise self._full(size, sum(sizes.values()))
            write_atomically(_beside(path, "size"), b"%d" % size)

    def _full(self, size: int, in_use: int) -> CacheFull:
        beside = f" beside the {in_use / 2**20:,.0f} MiB in use" if in_use else ""
        return CacheFull(
            f"{size / 2**20:,.0f} MiB do not fit{beside} in the cache {self.root}, whose limit is "
            f"{self._limit / 2**20:,.0f} MiB; raise EXPLORE_CLUSTER_CACHE_MIB there"
        )


def _evict(path: Path) -> bool:
    """Remove an entry, unless it is pinned."""
    if lock := take_lock(_beside(path, "pin")):
        with lock:
            _beside(path, "done").unlink(missing_ok=True)
            shutil.rmtree(path, ignore_errors=True)
            _beside(path, "size").unlink()
    return lock is not None


def _beside(path: Path, suffix: str) -> Path:
    return path.with_name(f"{path.name}.{suffix}")


def _locked(path: Path, *, shared: bool = False) -> BinaryIO:
    lock = take_lock(path, math.inf, shared=shared)
    assert lock is not None
    return lock
