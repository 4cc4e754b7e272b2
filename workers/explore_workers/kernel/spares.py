"""Sandboxes that are started ahead of need. Each is used once, so no program meets another's."""

import atexit
import contextlib
import os
import queue
import threading
import time

from explore_cluster.fleet.protocol.sandboxing import Mode, allowed_modes
from explore_workers.kernel.errors import SandboxError
from explore_workers.kernel.recipe import Recipe
from explore_workers.kernel.sandbox import Sandbox, open_sandbox

_MAX_RECIPES = 4
# Starting a sandbox takes a core, so it waits until the one just taken has had its first cell.
_REFILL_DELAY_SECONDS = 0.01

_Kind = tuple[Recipe, tuple[Mode, ...]]


class Spares:
    """One spare for each of the recipes that were last asked for."""

    _refilling: bool

    def __init__(self) -> None:
        self._forget()
        os.register_at_fork(after_in_child=self._forget)
        atexit.register(self.close)

    def take(self, recipe: Recipe, *, refill: bool = True) -> Sandbox:
        kind = recipe, allowed_modes()
        sandbox = self._take_spare(kind) or open_sandbox(*kind)
        if refill:
            self._wanted.put((kind, sandbox.mode))
            self._start_refilling()
        return sandbox

    def close(self) -> None:
        with self._lock:
            self._closed = True
            while self._waiting:
                self._waiting.popitem()[1].close()

    def _take_spare(self, kind: _Kind) -> Sandbox | None:
        with self._lock:
            spare = self._waiting.pop(kind, None)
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
            kind, mode = self._wanted.get()
            time.sleep(_REFILL_DELAY_SECONDS)
            self._refill(kind, mode)

    def _refill(self, kind: _Kind, mode: Mode) -> None:
        # If this fails, so will the next cold start, and that has a caller to tell.
        with self._lock, contextlib.suppress(SandboxError, OSError):
            if kind not in self._waiting and not self._closed:
                self._waiting[kind] = Sandbox(kind[0], mode)
            if len(self._waiting) > _MAX_RECIPES:
                self._waiting.pop(next(iter(self._waiting))).close()

    def _forget(self) -> None:
        self._lock, self._closed = threading.Lock(), False
        self._refilling = False
        self._wanted: queue.SimpleQueue[tuple[_Kind, Mode]] = queue.SimpleQueue()
        self._waiting: dict[_Kind, Sandbox] = {}


SPARES = Spares()
