"""A pool of spare sandboxes, started ahead of need.

Each is used only once, so no program sees what another left behind.
"""

import atexit
import contextlib
import os
import queue
import threading
import time

from explore_cluster.fleet.protocol.sandboxing import Mode, allowed_modes
from explore_workers.kernel.errors import SandboxError
from explore_workers.kernel.sandbox import Sandbox, open_sandbox
from explore_workers.kernel.spec import SandboxSpec

_MAX_SPECS = 4
# Starting a sandbox keeps a core busy, so the refill waits for the one just taken to run its first
# cell.
_REFILL_DELAY_SECONDS = 0.01

_PoolKey = tuple[SandboxSpec, tuple[Mode, ...]]


class SandboxPool:
    """Keeps one spare sandbox for each of the most recently requested specs."""

    _refilling: bool

    def __init__(self) -> None:
        self._forget()
        os.register_at_fork(after_in_child=self._forget)
        atexit.register(self.close)

    def take(self, spec: SandboxSpec, *, refill: bool = True) -> Sandbox:
        key = spec, allowed_modes()
        sandbox = self._take_spare(key) or open_sandbox(*key)
        if refill:
            self._wanted.put((key, sandbox.mode))
            self._start_refilling()
        return sandbox

    def close(self) -> None:
        with self._lock:
            self._closed = True
            while self._waiting:
                self._waiting.popitem()[1].close()

    def _take_spare(self, key: _PoolKey) -> Sandbox | None:
        with self._lock:
            spare = self._waiting.pop(key, None)
        if spare:
            with contextlib.suppress(SandboxError):
                spare.wait_until_ready()
                if spare.alive:
                    return spare
            spare.close()
        return None

    def _start_refilling(self) -> None:
        if not self._refilling:
            self._refilling = True
            threading.Thread(target=self._refill_forever, daemon=True).start()

    def _refill_forever(self) -> None:
        while True:
            key, mode = self._wanted.get()
            time.sleep(_REFILL_DELAY_SECONDS)
            self._refill(key, mode)

    def _refill(self, key: _PoolKey, mode: Mode) -> None:
        # Errors are ignored here: the next `take` will meet the same one, and raise it.
        with self._lock, contextlib.suppress(SandboxError, OSError):
            if key not in self._waiting and not self._closed:
                self._waiting[key] = Sandbox(key[0], mode)
            if len(self._waiting) > _MAX_SPECS:
                self._waiting.pop(next(iter(self._waiting))).close()

    def _forget(self) -> None:
        """Start with an empty pool. A forked child must not use its parent's sandboxes."""
        self._lock, self._closed = threading.Lock(), False
        self._refilling = False
        self._wanted: queue.SimpleQueue[tuple[_PoolKey, Mode]] = queue.SimpleQueue()
        self._waiting: dict[_PoolKey, Sandbox] = {}


POOL = SandboxPool()
