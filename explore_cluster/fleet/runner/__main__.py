"""The process in which user code runs: `python -m explore_cluster.fleet.runner SOCKET_FD`.

It reads a `RunnerConfig`, answers with an outcome once the handler is loaded, and then answers each
`Assignment` with an outcome. It holds no grant and has no way to Redis. When its socket closes, it
exits as any Python program does.
"""

import gc

if __name__ == "__main__":
    gc.disable()  # until `_load`: our imports make no garbage, and looking costs a tenth of a start

import contextlib
import faulthandler
import functools
import math
import os
import resource
import socket
import sys
import time
from pathlib import Path

from explore_cluster.base.errors import describe
from explore_cluster.base.frames import Channel, Frame
from explore_cluster.base.locks import take_lock
from explore_cluster.base.plugins import PinnedModules, load_plugin
from explore_cluster.fleet.protocol.batch import BatchBuffer, run_in_runner
from explore_cluster.fleet.protocol.data import data_variables
from explore_cluster.fleet.protocol.handlers import (
    Attempt,
    Handler,
    HandlerContext,
    HandlerFactory,
    trace_of,
    with_include_hint,
)
from explore_cluster.fleet.protocol.messages import STACK_SIGNAL, Assignment, RunnerConfig
from explore_cluster.fleet.protocol.program import Installation
from explore_cluster.fleet.protocol.requests import Requester
from explore_cluster.fleet.protocol.sandboxing import SCRATCH_VARIABLE
from explore_cluster.fleet.protocol.units import AttemptOutcome
from explore_cluster.fleet.runner.state import RunnerState


def serve(channel: Channel) -> None:
    config = RunnerConfig.model_validate_json(_receive(channel)[0])
    os.set_inheritable(config.batch_buffer, False)
    installed = None
    try:
        path = config.workspace.installation(config.program)
        installed = Installation.model_validate_json(path.read_bytes())
        handler = _load(config, installed)
    except BaseException as error:
        note = f"could not load the run's code: {describe(error)}"
        note = with_include_hint(note, error, sent=bool(installed and installed.sent))
        _answer(channel, AttemptOutcome(status="crashed", note=note, trace=trace_of(error)), b"")
        _receive(channel)
        return
    _answer(channel, AttemptOutcome(status="ok"), str(os.getpid()).encode())
    outbox = config.workspace.outbox(config.program, config.slot)
    fetched = config.workspace.fetched(config.program)
    batch_buffer = BatchBuffer(config.batch_buffer)
    state = RunnerState(installed.program.max_units_per_runner, config.max_growth)
    while True:
        header, payload = _receive(channel)
        assignment = Assignment.model_validate_json(header)
        locks = [take_lock(config.workspace.key_lock(k), math.inf) for k in assignment.owned_keys]
        attempt = Attempt(payload, assignment.fence, outbox, fetched, Requester(channel))
        run = functools.partial(_run, handler, attempt, state)
        if assignment.batch:
            outcome, body = run_in_runner(run, attempt, assignment, batch_buffer)
        else:
            outcome, body = run()
        attempt.requester.close()
        for lock in filter(None, locks):
            lock.close()
        _answer(channel, outcome, body)


def _load(config: RunnerConfig, installed: Installation) -> Handler:
    workspace = config.workspace
    if in_use := take_lock(workspace.in_use(config.program), shared=True):
        os.dup(in_use.fileno())  # The copy keeps the lock until the process has ended.
    os.environ[SCRATCH_VARIABLE] = str(workspace.scratch(config.program))
    os.environ.update(data_variables(installed.data))
    sources = {p: (workspace.files(config.program) / p).read_bytes() for p in installed.origins}
    PinnedModules(Path(installed.folder), installed.origins, sources).install()
    program = installed.program
    make_handler: HandlerFactory = load_plugin(program.handler)
    gc.freeze()
    gc.enable()
    run_folder = workspace.run_folder(program.run)
    return make_handler(
        HandlerContext(program, config.node, config.slot, run_folder, installed.sent)
    )


def _run(handler: Handler, attempt: Attempt, state: RunnerState) -> tuple[AttemptOutcome, bytes]:
    began, pid = time.perf_counter(), os.getpid()
    try:
        outcome, body = handler(attempt)
        if attempt.files:
            outcome.files = attempt.files
    except Exception as error:
        outcome, body = (
            AttemptOutcome(status="crashed", note=describe(error), trace=trace_of(error)),
            b"",
        )
    if os.getpid() != pid:  # User code forked, and its child came back here.
        os._exit(0)
    outcome.seconds = time.perf_counter() - began
    state.after_unit(outcome)
    return outcome, body


def _receive(channel: Channel) -> Frame:
    frame = channel.receive()
    assert frame is not None
    return frame


def _answer(channel: Channel, outcome: AttemptOutcome, body: bytes) -> None:
    channel.send(outcome.model_dump_json(exclude_defaults=True).encode(), body)


def main() -> None:
    connection = socket.socket(fileno=int(sys.argv.pop()))
    connection.set_inheritable(False)
    # A crash leaves a Python traceback in the node's log, and no core file in the user's folder.
    resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))
    faulthandler.enable()
    faulthandler.register(STACK_SIGNAL)
    with contextlib.suppress(EOFError):
        serve(Channel(connection))


if __name__ == "__main__":
    main()
