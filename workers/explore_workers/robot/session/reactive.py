"""The limits on code that runs at every tick: 20 ms a call, and no files, network or processes.

A busy machine must not fault a guard. So a call is charged the processor time that it used, and
the time on the clock only if it slept or blocked.
"""

import contextlib
import gc
import inspect
import resource
import signal
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from explore_cluster.base.errors import describe
from explore_workers.robot.session.events import REACTIVE_FAULT, Ending

LIMIT_SECONDS = 0.02
_RECHECK_SECONDS = 0.002
_REFUSED = ("open", "os.", "socket.", "subprocess.", "shutil.", "ctypes.", "mmap.", "_thread.")

Result = TypeVar("Result")


class _Breach(BaseException):
    """Unwinds a call that broke a limit. `except Exception` lets it pass."""


class _LimitedCall:
    """The time used by one call of a guard or controller, and the limit it broke, if any."""

    def __init__(self) -> None:
        self.breach: str | None = None
        self.uninterrupted = False
        self._processor, self.clock, self.waits = time.thread_time(), time.monotonic(), _waits()

    def check_time(self) -> None:
        worked = time.thread_time() - self._processor
        waited = time.monotonic() - self.clock if _waits() > self.waits else 0
        if max(worked, waited) > LIMIT_SECONDS:
            self.refuse(f"it ran for over its limit of {LIMIT_SECONDS * 1000:g} ms")

    def refuse(self, breach: str) -> None:
        self.breach = self.breach or breach
        raise _Breach


class Limiter:
    """Runs functions under these limits. Make one a process: its audit hook cannot be removed."""

    def __init__(self) -> None:
        self._call: _LimitedCall | None = None
        sys.addaudithook(self._audit)

    @property
    def active(self) -> bool:
        return self._call is not None

    def run(self, source: str, function: Callable[[], Result]) -> Result:
        """Return `function()`. An error or a broken limit, even if caught, is a REACTIVE_FAULT."""
        signal.signal(signal.SIGALRM, self._on_alarm)
        gc.disable()  # A collection would charge this call for the whole program's garbage.
        call = self._call = _LimitedCall()
        try:
            try:
                # The timer repeats, because a loop with a bare `except` survives one alarm.
                signal.setitimer(signal.ITIMER_REAL, LIMIT_SECONDS, _RECHECK_SECONDS)
                result = function()
                call.check_time()
            finally:
                self._call = None
        except BaseException as error:
            raise Ending(REACTIVE_FAULT, call.breach or describe(error), source) from None
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            gc.enable()
        if call.breach:
            raise Ending(REACTIVE_FAULT, call.breach, source)
        return result

    @contextlib.contextmanager
    def uninterrupted(self) -> Iterator[None]:
        """Pause the time limit during a robot request: interrupting one closes the connection."""
        call = self._call
        if call is None:
            yield
            return
        call.uninterrupted, clock, waits = True, time.monotonic(), _waits()
        try:
            yield
        finally:
            call.clock += time.monotonic() - clock
            call.waits += _waits() - waits
            call.uninterrupted = False
        call.check_time()

    def _on_alarm(self, *_: object) -> None:
        if self._call and not self._call.uninterrupted:
            self._call.check_time()

    def _audit(self, event: str, _: object) -> None:
        if self._call and event.startswith(_REFUSED):
            self._call.refuse(f"it may not use files, the network or processes ({event})")


def taking_one(function: Callable[..., Any], what: str) -> Callable[[Any], Any]:
    """Wrap a program's function to take one argument, which is dropped if it accepts none."""
    if not callable(function):
        raise TypeError(f"{what} must be a function, not {function!r:.60}")
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        return lambda _: function()
    except ValueError:  # Some built-in functions have no signature.
        pass
    return function


def _waits() -> int:
    """The number of voluntary context switches so far, which grows when we sleep or block."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw
