"""The clock of active time, which budgets are measured in, for a run and each of its tracks."""

import threading
import time

# The owner's heartbeat reads the clock far more often, so a longer gap is a frozen process.
_LONGEST_GAP_SECONDS = 2.0


class Clock:
    """Counts active seconds. It stands still until `count` is called. Any thread may use it."""

    def __init__(self, active: float, tracks: dict[str, float]) -> None:
        self._active, self._tracks = active, dict(tracks)
        self._counted: set[str] = set()
        self._last = time.monotonic()
        self._lock = threading.Lock()

    def count(self, tracks: set[str]) -> None:
        """From now on, time passes for these tracks only, and for the run if there are any."""
        with self._lock:
            self._advance()
            self._counted = tracks

    def seconds(self, track: str) -> float:
        with self._lock:
            self._advance()
            return self._tracks.get(track, 0)

    def put(self, track: str, seconds: float) -> None:
        with self._lock:
            self._advance()
            self._tracks[track] = seconds

    def forget(self, track: str) -> None:
        with self._lock:
            self._counted = self._counted - {track}
            self._tracks.pop(track, None)

    def reading(self) -> tuple[float, dict[str, float]]:
        with self._lock:
            self._advance()
            return self._active, dict(self._tracks)

    def _advance(self) -> None:
        now = time.monotonic()
        passed, self._last = min(now - self._last, _LONGEST_GAP_SECONDS), now
        self._active += passed if self._counted else 0
        for track in self._counted:
            self._tracks[track] = self._tracks.get(track, 0) + passed
