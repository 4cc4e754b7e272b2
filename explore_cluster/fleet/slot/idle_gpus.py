"""Freeing the GPU memory of warm runners, when a unit in another slot is granted their GPU.

A runner that has used a GPU keeps memory on it while it lives, although its grant has ended. So its
slot holds a shared lock on that GPU's `idle` file meanwhile. A slot that is about to start a runner
on the GPU locks the `wanted` file, which makes the others retire theirs, and waits for the `idle`
file to come free. The files are shared by all of a user's nodes on one machine.
"""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

from explore_cluster.base.locks import is_locked, take_lock
from explore_cluster.fleet.protocol.workspace import Workspace


class IdleGpus:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._idle: dict[str, BinaryIO | None] = {}
        self._wanted: dict[str, BinaryIO | None] = {}

    def keep_warm(self, devices: Sequence[str]) -> None:
        """Call it before the grant ends, so that the next holder of a GPU cannot miss it."""
        for name in devices:
            if name not in self._idle:
                self._idle[name] = take_lock(self._file(name, "idle"), math.inf, shared=True)

    def release(self) -> None:
        """This slot's runner is at work again, or has gone."""
        _close(self._idle)

    def are_wanted(self) -> bool:
        return any(is_locked(self._file(name, "wanted")) for name in self._idle)

    def evict_others(self, devices: Sequence[str]) -> bool:
        """Ask for these GPUs to be cleared. Call it until it returns True, or else `give_up`."""
        for name in devices:
            self._wanted[name] = self._wanted.get(name) or take_lock(self._file(name, "wanted"))
        for name in devices:
            if not (lock := take_lock(self._file(name, "idle"))):
                return False
            lock.close()
        self.give_up()
        return True

    def give_up(self) -> None:
        _close(self._wanted)

    def _file(self, device: str, meaning: str) -> Path:
        return self._workspace.key_lock(f" gpu {device} {meaning}")


def _close(locks: dict[str, BinaryIO | None]) -> None:
    while locks:
        if lock := locks.popitem()[1]:
            lock.close()
