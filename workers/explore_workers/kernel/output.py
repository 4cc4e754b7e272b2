"""Capturing what a sandbox prints, in bounded memory."""

import os
import select
import threading
from collections.abc import Callable

MAX_CHARACTERS = 8000
_KEPT_BYTES = 4 * MAX_CHARACTERS  # at each end
_GAP = "\n[… output cut …]\n"
_PIPE_BYTES = 1 << 20  # the most that a pipe can be made to hold


def shorten(text: str, limit: int = MAX_CHARACTERS) -> str:
    """The text, or its start and its end in `limit` characters."""
    if len(text) <= limit:
        return text
    half = (limit - len(_GAP)) // 2
    return text[:half] + _GAP + text[-half:]


class Output:
    """Reads a pipe on a thread until its writers close it, and keeps the text's start and end.

    It calls `on_flood` once if more than `limit` bytes arrive between two calls of `take`.
    """

    def __init__(self, pipe: int, limit: int, on_flood: Callable[[], None]) -> None:
        os.set_blocking(pipe, False)
        self._pipe, self._limit, self._on_flood = pipe, limit, on_flood
        self._kept, self._count = bytearray(), 0
        self._lock, self._open = threading.Lock(), True
        self.flooded = False
        threading.Thread(target=self._read_to_the_end, daemon=True).start()

    def take(self) -> str:
        """What was printed since the last call."""
        with self._lock:
            self._read()
            kept, self._kept, self._count = self._kept, bytearray(), 0
        return shorten(kept.decode(errors="replace"))

    def _read_to_the_end(self) -> None:
        events = select.poll()
        events.register(self._pipe, select.POLLIN)
        while self._open and events.poll():
            with self._lock:
                self._read()
        os.close(self._pipe)

    def _read(self) -> None:
        try:
            received = os.read(self._pipe, _PIPE_BYTES) if self._open else b""
        except BlockingIOError:
            return
        self._open = bool(received)
        self._kept += received
        del self._kept[_KEPT_BYTES:-_KEPT_BYTES]
        self._count += len(received)
        if self._count > self._limit and not self.flooded:
            self.flooded = True
            self._on_flood()
