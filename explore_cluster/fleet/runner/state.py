"""Keeping one unit from harming the next in the same runner."""

import os
import re
import signal
import sys

from explore_cluster.base.processes import peak_memory
from explore_cluster.fleet.protocol.units import AttemptOutcome

# Errors that say the process has run out of memory, files or threads, which a leak can cause.
_EXHAUSTION = re.compile(r"MemoryError|\[Errno (12|23|24)\]|can't start new thread")
_MEMORY_CHECK_SECONDS = 0.001


class RunnerState:
    """Undoes what can be undone after each unit, and says when the runner must be replaced."""

    def __init__(self, max_units: int | None, max_growth: int) -> None:
        """Make it once the plug-ins are loaded. `max_growth` is in bytes."""
        self._max_units, self._max_growth = max_units, max_growth
        self._folder = os.getcwd()  # noqa: PTH109
        self._streams = sys.stdout, sys.stderr
        self._had_timer = any(signal.getitimer(signal.ITIMER_REAL))
        self._units = self._first_peak = 0
        self._unchecked_seconds = 0.0

    def after_unit(self, outcome: AttemptOutcome) -> None:
        """Sets the outcome's `retires` and `rerun`."""
        self._units += 1
        exhausted = outcome.status == "error" and _EXHAUSTION.search(outcome.note) is not None
        if exhausted and self._units > 1:
            outcome.rerun = True
        worn = self._units == self._max_units or self._has_grown(outcome.seconds)
        if not self._restore() or exhausted or worn:
            outcome.retires = True

    def _restore(self) -> bool:
        """Returns False if the process cannot be put back as it was."""
        sys.stdout, sys.stderr = self._streams
        if not self._had_timer:  # An alarm that a unit left set would go off in another.
            signal.setitimer(signal.ITIMER_REAL, 0)
        try:
            os.chdir(self._folder)
        except OSError:
            return False
        return not any(getattr(stream, "closed", False) for stream in self._streams)

    def _has_grown(self, seconds: float) -> bool:
        """What the first unit loads, such as a model, is no leak."""
        self._unchecked_seconds += seconds
        if self._first_peak and self._unchecked_seconds < _MEMORY_CHECK_SECONDS:
            return False
        self._unchecked_seconds = 0
        peak = peak_memory()
        self._first_peak = self._first_peak or peak
        return peak - self._first_peak > self._max_growth
