"""What a runner expects of a handler, and what it gives one."""

import hashlib
import re
import secrets
import stat
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from explore_cluster.base.errors import encodable
from explore_cluster.base.plugins import load_plugin
from explore_cluster.fleet.protocol.program import Program
from explore_cluster.fleet.protocol.requests import ASK, FETCH, SERVER, Requester
from explore_cluster.fleet.protocol.servers import HOST, ServerAnswer, ServerUnavailable
from explore_cluster.fleet.protocol.units import AttemptOutcome

ARTIFACTS = "artifacts"
"""The folder of the run directory that kept files go to."""
MAX_KEPT_MIB = 256
SHA256 = re.compile(r"[0-9a-f]{64}")
KEPT_FILE_NAME = re.compile(r"[0-9a-f]{64}(\.[A-Za-z0-9]{1,10})?")
_MAX_TRACE = 8000
_OUR_PACKAGES = ("explore_cluster.", "explore_workers.")


@dataclass(frozen=True)
class HandlerContext:
    """Where a handler runs."""

    program: Program
    node: str
    slot: int
    run_folder: Path
    """This run's folder on the node. It is kept unless it ends up empty."""
    sent: bool = False
    """The working folder holds only the files that the run sent."""

    def plugin(self, role: str) -> Any:
        """Import a plug-in. The node has allowed each one that the program lists."""
        return load_plugin(self.program.code.plugins[role])


@dataclass
class Attempt:
    """One start of a unit."""

    payload: bytes
    fence: int
    outbox: Path
    fetched: Path
    requester: Requester
    files: dict[str, int] = field(default_factory=dict)

    def ask(self, question: bytes) -> bytes:
        """The coordinator's answer. The wait does not count against the unit's timeout.

        If the run has no coordinator, the runner is killed and the unit waits again.
        """
        return self.requester.request(ASK, question)

    def tell(self, news: bytes) -> None:
        """Leave the coordinator a message. It arrives before the grant is seen to end."""
        self.requester.tell(news)

    def file(self, digest: str) -> Path:
        """One of the plan's `files`, by its SHA-256. Other units share it, so only read it."""
        if not SHA256.fullmatch(digest):
            raise ValueError(f"{digest!r:.80} is not a SHA-256")
        path = self.fetched / digest
        if not path.exists() and (problem := self.requester.request(FETCH, digest.encode())):
            raise FileNotFoundError(problem.decode())
        return path

    def server(self, name: str) -> tuple[str, int]:
        """The host and port of one of the run's `servers`, once it is healthy.

        The wait does not count against the unit's timeout. After a lost connection, call it again:
        a server that has crashed is started afresh. Raises `ServerUnavailable`.
        """
        answer = ServerAnswer.model_validate_json(self.requester.request(SERVER, name.encode()))
        if answer.problem:
            raise ServerUnavailable(answer.problem)
        return HOST, answer.port

    def keep_file(self, path: Path) -> str:
        """Copy a file to be sent to the run directory, and return its name there."""
        if not stat.S_ISREG(path.stat().st_mode):
            raise ValueError("it is not a regular file")
        room = MAX_KEPT_MIB * 2**20 - sum(self.files.values())
        self.outbox.mkdir(exist_ok=True)
        copy, digest, size = self.outbox / secrets.token_hex(8), hashlib.sha256(), 0
        with path.open("rb") as source, copy.open("wb") as target:
            while block := source.read(1 << 20):
                size += target.write(block)
                if max(size, path.stat().st_size) > room:
                    copy.unlink()
                    raise ValueError(f"a unit's files may not pass {MAX_KEPT_MIB} MiB in all")
                digest.update(block)
        name = digest.hexdigest() + path.suffix
        name = name if KEPT_FILE_NAME.fullmatch(name) else digest.hexdigest()
        copy.replace(self.outbox / name)
        self.files[name] = size
        return name


class Handler(Protocol):
    def __call__(self, attempt: Attempt) -> tuple[AttemptOutcome, bytes]:
        """Do the unit's work. An exception counts as a crash of the runner."""


HandlerFactory = Callable[[HandlerContext], Handler]


def with_include_hint(message: str, error: BaseException, *, sent: bool) -> str:
    """The message, and the likely remedy if a file or module is missing from what was `sent`."""
    if sent and isinstance(error, ModuleNotFoundError):
        return f"{message}; add your own modules to code.include, and packages to code.requirements"
    if sent and isinstance(error, FileNotFoundError):
        return f"{message}; this node has only the files that code.include names"
    return message


def trace_of(error: BaseException) -> str:
    """The end of an exception's traceback, from where it enters the user's code if it does."""
    entry = error.__traceback__
    while entry and str(entry.tb_frame.f_globals.get("__name__")).startswith(_OUR_PACKAGES):
        entry = entry.tb_next
    lines = traceback.format_exception(type(error), error, entry or error.__traceback__)
    return encodable("".join(lines))[-_MAX_TRACE:]
