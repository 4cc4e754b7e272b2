"""Running one unit on this machine's terminal, with no fleet.

It runs in a fork, which shares the terminal and any debugger, while a crash or a hang can still be
reported as a node would report it.
"""

import contextlib
import faulthandler
import os
import resource
import signal
import sys
import time
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import NoReturn, cast

import psutil

from explore_cluster.base.errors import InputError, describe
from explore_cluster.base.plugins import MISSING_PACKAGE, PinnedModules, load_plugin
from explore_cluster.fleet.protocol.code import Bundle
from explore_cluster.fleet.protocol.handlers import Attempt, HandlerContext, trace_of
from explore_cluster.fleet.protocol.messages import STACK_SIGNAL
from explore_cluster.fleet.protocol.program import Program
from explore_cluster.fleet.protocol.requests import Requester
from explore_cluster.fleet.protocol.units import AttemptOutcome, Result, Unit
from explore_cluster.runs.caps import Spend
from explore_cluster.runs.clock import Clock
from explore_cluster.runs.launch import Metering
from explore_cluster.runs.spend.journal import JOURNAL, read_journal
from explore_cluster.runs.spend.limiter import SpendLimiter
from explore_cluster.runs.spend.totals import SpendTotals
from explore_cluster.runs.storage.directory import RunDirectory

_NODE = "rerun"
_STACKS = "stacks"
_BEGAN, _DEBUGGING = "began", "debugging"
_DEBUGGER_EVENTS = ("builtins.breakpoint", "pdb.Pdb")
_POLL_SECONDS, _STACK_SECONDS = 0.05, 0.2


class _OwnLimiter:
    """Stands for a runner's `Requester`. Calls are journalled, and held to the caps, from zero."""

    def __init__(self, scratch: Path, metering: Metering) -> None:
        self._limiter = SpendLimiter(
            RunDirectory(scratch), 0, metering.caps, metering.track_caps, Clock(0, {})
        )
        self.tell = self._limiter.tell

    def request(self, kind: bytes, body: bytes) -> bytes:
        return self._limiter.ask(body)


def run_in_foreground(
    program: Program, bundle: Bundle, unit: Unit, metering: Metering, scratch: Path
) -> tuple[Result, Spend]:
    """The unit is killed at its timeout, unless a debugger has started."""
    ours, theirs = Pipe(duplex=False)
    sys.stdout.flush()
    if not (pid := os.fork()):
        _attempt(program, bundle, unit, metering, scratch, theirs)
    theirs.close()
    child, began = psutil.Process(pid), time.monotonic()
    try:
        answer = _await(ours, child, unit.timeout)
    finally:
        with contextlib.suppress(psutil.Error):
            for process in [child, *child.children(recursive=True)]:
                with contextlib.suppress(psutil.Error):
                    process.kill()
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    if isinstance(answer, InputError):
        raise answer
    how = f"was killed by {signal.Signals(-status).name}" if status < 0 else f"exited with {status}"
    outcome, body = answer or (AttemptOutcome(status="crashed", note=f"the process {how}"), b"")
    if outcome.status in ("timeout", "crashed"):
        outcome.trace = outcome.trace or (scratch / _STACKS).read_text(errors="replace") or None
    outcome.seconds, totals = time.monotonic() - began, SpendTotals()
    read_journal(scratch / JOURNAL, 0, totals.fold)
    return Result(**dict(outcome), position=0, node=_NODE, began=0, body=body), totals.spend()


def _await(
    pipe: Connection, child: psutil.Process, timeout: float
) -> tuple[AttemptOutcome, bytes] | InputError | None:
    """None if the child died."""
    deadline, debugging = float("inf"), sys.gettrace() is not None or "pydevd" in sys.modules
    while debugging or time.monotonic() < deadline:
        dead = child.status() == psutil.STATUS_ZOMBIE  # Its own children may hold the pipe open.
        if not pipe.poll(_POLL_SECONDS):
            if dead:
                return None
            continue
        try:
            news = pipe.recv()
        except EOFError:
            os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
            return None
        if news == _BEGAN:
            deadline = time.monotonic() + timeout
        elif news == _DEBUGGING:
            debugging = True
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is now the debugger's.
        else:
            return cast(tuple[AttemptOutcome, bytes] | InputError, news)
    child.send_signal(STACK_SIGNAL)
    time.sleep(_STACK_SECONDS)
    return AttemptOutcome(status="timeout", note=f"took longer than {timeout:g} s"), b""


def _attempt(
    program: Program,
    bundle: Bundle,
    unit: Unit,
    metering: Metering,
    scratch: Path,
    pipe: Connection,
) -> NoReturn:
    def note_debugger(event: str, _: object) -> None:
        if event in _DEBUGGER_EVENTS:
            pipe.send(_DEBUGGING)

    try:
        stacks = os.open(scratch / _STACKS, os.O_WRONLY | os.O_CREAT)
        resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))
        faulthandler.enable(stacks)
        faulthandler.register(STACK_SIGNAL, stacks)
        sys.addaudithook(note_debugger)
        PinnedModules(bundle.folder, bundle.origins, bundle.contents).install()
        answer: tuple[AttemptOutcome, bytes] | InputError
        try:
            handler = load_plugin(program.handler)(HandlerContext(program, _NODE, 0, scratch))
        except ModuleNotFoundError as error:
            answer = InputError(f"loading the code raised {describe(error)}; {MISSING_PACKAGE}")
        except (Exception, SystemExit) as error:
            answer = InputError(f"loading the code raised {describe(error)}:\n{trace_of(error)}")
        else:
            pipe.send(_BEGAN)
            fence = time.time_ns() // 1000  # As a grant's is, so that a device takes it.
            limiter = cast(Requester, _OwnLimiter(scratch, metering))
            answer = handler(
                Attempt(unit.payload.encode(), fence, scratch / "out", scratch, limiter)
            )
        sys.stdout.flush()
        pipe.send(answer)
    finally:
        os._exit(0)  # It must never return into its parent's code.
