"""Slow readings, made in the background, so that a page can show the last one meanwhile."""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from explore_cluster.base.errors import ExploreClusterError, describe

_FIRST_WAIT_SECONDS, _WAIT_SECONDS = 2, 0.3
_REST = 4
"""After a reading, rest so many times as long as it took, to leave the machine to the run."""

Value = TypeVar("Value", covariant=True)
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Reading(Generic[Value]):
    value: Value | None = None
    error: str | None = None
    stamp: object = None
    """The state of the source when the reading began. None until one has ended."""


class Latest(Generic[Value]):
    """It reads only when it is asked, and once at a time."""

    def __init__(self) -> None:
        self.last: Reading[Value] = Reading()
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._wait_until = self._rest_until = 0.0

    def get(self, stamp: object, read: Callable[[], Value], *, now: bool = False) -> Reading[Value]:
        """Read again if the stamp has changed or the last reading failed, and wait a little for it.

        With `now`, a changed stamp does not wait for the rest to end.
        """
        with self._lock:
            changed, rested = stamp != self.last.stamp, time.monotonic() >= self._rest_until
            due = (changed and now) or (rested and (changed or self.last.error))
            if due and not (self._thread and self._thread.is_alive()):
                wait = _FIRST_WAIT_SECONDS if self._thread is None else _WAIT_SECONDS
                self._wait_until = time.monotonic() + wait
                self._thread = threading.Thread(target=self._read, args=(stamp, read), daemon=True)
                self._thread.start()
            thread = self._thread
        assert thread
        thread.join(max(0, self._wait_until - time.monotonic()))
        return self.last

    def _read(self, stamp: object, read: Callable[[], Value]) -> None:
        began = time.thread_time()
        try:
            self.last = Reading(read(), stamp=stamp)
        except (ExploreClusterError, OSError) as error:
            self.last = Reading(error=str(error), stamp=stamp)
        except Exception as error:
            log.exception("A page could not be made: %s", describe(error))
            self.last = Reading(error=f"This could not be read: {describe(error)}", stamp=stamp)
        self._rest_until = time.monotonic() + _REST * (time.thread_time() - began)
