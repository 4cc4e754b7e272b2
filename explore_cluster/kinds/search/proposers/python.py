"""The `python` proposer: the user's class, in a process of its own so that it can be stopped."""

import contextlib
import os
import sys
import time
from dataclasses import replace
from multiprocessing.connection import Connection, Pipe
from pathlib import Path

from explore_cluster.kinds.search.experiment import Proposer
from explore_cluster.kinds.search.proposers import host
from explore_cluster.kinds.search.proposers.model import from_iteration
from explore_cluster.kinds.search.proposers.process import POLL_SECONDS, ProposerProcess
from explore_cluster.kinds.search.proposers.request import ProposalRequest, ProposalResult
from explore_cluster.kinds.search.trees import BadTree
from explore_cluster.models.table import Tables
from explore_cluster.runs.spend.reservations import Reservation, Settlement, SpendExhausted
from explore_cluster.runs.tracks import RunFailure


class PythonProposer:
    def __init__(self, options: Proposer, folder: Path, models: Tables) -> None:
        self._options, self._folder, self._models = options, folder, models

    def __call__(self, request: ProposalRequest) -> ProposalResult:
        options = self._options
        order = host.ProposerInput(
            plugin=str(options.plugin),
            options=options.options,
            context=request.context(options.instructions),
            files=dict(request.tree.files),
            models={n: from_iteration(each, request.iteration) for n, each in self._models.items()},
        )
        ours, theirs = Pipe()
        # Not with -m, under which the classes that are pickled would belong to `__main__`.
        start = f"import {host.__name__} as host; host.serve({theirs.fileno()})"
        command = [sys.executable, "-P", "-c", start]
        path = {"PYTHONPATH": os.pathsep.join(str(Path(each).absolute()) for each in sys.path)}
        job = ProposerProcess(
            command, self._folder, path, options.timeout_seconds, [theirs.fileno()]
        )
        theirs.close()
        with ours, job:
            answer = _converse(ours, order, job, request)
        if answer is None and job.was_late:
            return ProposalResult(
                invalid=f"{options.plugin} {job.ending}", evidence=job.output, crashed=True
            )
        if answer is None:
            raise RunFailure(f"{options.plugin} {job.ending}", job.output)
        if answer.exhausted:
            raise SpendExhausted(answer.exhausted)
        if answer.error:
            raise RunFailure(f"{options.plugin} {answer.error}", answer.trace)
        try:
            if answer.changes is None:
                raise BadTree(f"{options.plugin} returned None")
            result = ProposalResult(request.tree.changed(answer.changes))
        except BadTree as error:
            result = ProposalResult(invalid=str(error))
        return replace(result, evidence=job.output, transcript=answer.transcript)


def _converse(
    pipe: Connection, order: host.ProposerInput, job: ProposerProcess, request: ProposalRequest
) -> host.ProposerAnswer | None:
    """Send the process its input, and relay its messages to the spend limiter.

    Returns its answer, or None if it dies or runs out of time.
    """
    reserved = []
    try:
        with contextlib.suppress(EOFError, ConnectionError):
            pipe.send(order)
            while job.goes_on(request) or pipe.poll():
                match pipe.recv() if pipe.poll(POLL_SECONDS) else None:
                    case host.ProposerAnswer() as answer:
                        return answer
                    case ("ask", question):
                        reserved.append(Reservation.model_validate_json(question).attempt)
                        pipe.send(request.channel.ask(question))
                    case ("tell", news):
                        request.channel.tell(news)
        while job.goes_on(request):  # It has hung up, and how it ends is the only news.
            time.sleep(POLL_SECONDS)
        return None
    finally:
        for attempt in reserved:  # This does nothing to an attempt that has been closed.
            request.channel.tell(
                Settlement(attempt=attempt, ending="lost").model_dump_json().encode()
            )
