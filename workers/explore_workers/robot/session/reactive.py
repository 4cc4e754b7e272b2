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


class _Call:
    def __init__(self) -> None:
        self.breach: str | None = None
        self.sheltered = False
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
    """A process needs only one, as an audit hook cannot be removed."""

    def __init__(self) -> None:
        self._call: _Call | None = None
        sys.addaudithook(self._audit)

    @property
    def active(self) -> bool:
        return self._call is not None

    def run(self, source: str, function: Callable[[], Result]) -> Result:
        """What the function returns, or else a REACTIVE_FAULT, even if it caught the breach."""
        signal.signal(signal.SIGALRM, self._on_alarm)
        gc.disable()  # A collection is for all the program's garbage.
        call = self._call = _Call()
        try:
            try:
                # It repeats, because a loop with a bare `except` survives the first.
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
    def sheltered(self) -> Iterator[None]:
        """For a request to the robot: an interrupted one would close the connection."""
        call = self._call
        if call is None:
            yield
            return
        call.sheltered, clock, waits = True, time.monotonic(), _waits()
        try:
            yield
        finally:
            call.clock += time.monotonic() - clock
            call.waits += _waits() - waits
            call.sheltered = False
        call.check_time()

    def _on_alarm(self, *_: object) -> None:
        if self._call and not self._call.sheltered:
            self._call.check_time()

    def _audit(self, event: str, _: object) -> None:
        if self._call and event.startswith(_REFUSED):
            self._call.refuse(f"it may not use files, the network or processes ({event})")


def taking_one(function: Callable[..., Any], what: str) -> Callable[[Any], Any]:
    """A program's function, which need not accept the one argument that it is offered."""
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
    return resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw
