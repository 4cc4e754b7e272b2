"""The process in which a `python` proposer makes one proposal."""

import sys
import threading
from collections.abc import Mapping
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection
from pathlib import Path
from types import SimpleNamespace

from pydantic import JsonValue

from explore_cluster.base.errors import describe
from explore_cluster.base.plain import kind_of
from explore_cluster.base.plugins import load_plugin
from explore_cluster.fleet.protocol.handlers import trace_of
from explore_cluster.kinds.search.index import SEARCH
from explore_cluster.kinds.search.proposers.request import ProposerContext
from explore_cluster.models.client import Models
from explore_cluster.models.table import Tables
from explore_cluster.models.transcript import Transcript
from explore_cluster.runs.spend.reservations import Account


@dataclass(frozen=True)
class ProposerInput:
    plugin: str
    options: dict[str, JsonValue]
    context: ProposerContext
    files: dict[str, bytes]
    models: Tables


@dataclass(frozen=True)
class ProposerAnswer:
    """What the process sends back: its changes, its error, or the cap that denied its call."""

    changes: dict[str, bytes | None] | None = None
    error: str | None = None
    trace: str | None = None
    exhausted: str | None = None
    transcript: bytes = b""


class _PipeChannel:
    """A `LimiterChannel` that reaches the coordinator's limiter through a pipe."""

    def __init__(self, pipe: Connection) -> None:
        self._pipe, self._turn = pipe, threading.Lock()

    def ask(self, question: bytes) -> bytes:
        with self._turn:
            self._pipe.send(("ask", question))
            return bytes(self._pipe.recv())

    def tell(self, news: bytes) -> None:
        with self._turn:
            self._pipe.send(("tell", news))


def serve(descriptor: int) -> None:
    pipe = Connection(descriptor)
    order: ProposerInput = pipe.recv()
    sys.path.insert(0, str(Path.cwd()))
    channel, transcript = _PipeChannel(pipe), Transcript()
    models = Models(order.models, channel, Account(track=SEARCH), "proposal", transcript=transcript)
    files = {path: _as_text(content) for path, content in order.files.items()}
    context = SimpleNamespace(**dict(order.context), files=files, models=models)
    try:
        answer = ProposerAnswer(
            _changes(load_plugin(order.plugin)(**order.options).propose(context))
        )
    except (Exception, SystemExit) as error:
        answer = ProposerAnswer(error=f"raised {describe(error)}", trace=trace_of(error))
    if models.lasting_refusal:  # Even if the proposer caught the error.
        answer = ProposerAnswer(error=f"was refused by {models.lasting_refusal}")
    sys.stdout.flush()
    answer = replace(answer, transcript=transcript.encoded())
    pipe.send(ProposerAnswer(exhausted=models.exhausted) if models.exhausted else answer)


def _as_text(content: bytes) -> str | bytes:
    try:
        return content.decode()
    except UnicodeDecodeError:
        return content


def _changes(returned: object) -> dict[str, bytes | None] | None:
    if returned is None:
        return None
    if not isinstance(returned, Mapping):
        raise TypeError(f"propose returned {kind_of(returned)}; return a dict of paths and texts")
    for path, content in returned.items():
        if not isinstance(content, str | bytes | None):
            raise TypeError(f"propose gave {kind_of(content)} for {path}; give text, bytes or None")
    return {
        str(p): text.encode() if isinstance(text, str) else text for p, text in returned.items()
    }
