"""The sandbox of one scoring cell: its files, its time limit, and whose fault a failure is."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import JsonValue
from pydantic_core import from_json

from explore_cluster.kinds.search.excerpts import excerpt
from explore_cluster.kinds.search.scoring.cells import Failure, FailureKind, ScorerOptions
from explore_workers.kernel import Kernel, KernelDied, Limits, Reply, SandboxError
from explore_workers.kernel.errors import Cause
from explore_workers.kernel.output import shorten
from explore_workers.scorer import inside

if TYPE_CHECKING:
    from explore_cluster.models.gateway.server import Gateway

MAX_VALUE_MIB = 16
_LONGEST_MESSAGE = 500
_UNPACKING_SECONDS = 60
_KINDS: dict[Cause, FailureKind] = {
    "timeout": "timeout",
    "memory": "memory",
    "exit": "crash",
    "protocol": "crash",
}


class CandidateFailed(Exception):
    """The candidate raised, crashed or passed a limit. Unless it is caught, the cell fails."""

    def __init__(self, kind: FailureKind, message: str, trace: str | None = None) -> None:
        super().__init__(message)
        self.kind, self.trace = kind, trace

    def failure(self) -> Failure:
        return Failure(kind=self.kind, message=str(self), trace=self.trace)


@dataclass(frozen=True)
class Returned:
    value: JsonValue
    artifacts: dict[str, bytes]


class ScoringSandbox:
    """Runs a scoring cell's requests in a kernel, under one time limit.

    The kernel starts at the first request. If the candidate ends it, the next request starts
    another.
    """

    def __init__(
        self,
        options: ScorerOptions,
        files: Mapping[str, Path],
        executable: Sequence[str],
        seed: int,
        gateway: "Gateway | None" = None,
    ) -> None:
        self.gateway = gateway
        self._executable, self._clock_began = executable, 0.0
        self._options, self._files, self._seed = options, files, seed
        self._kernel: Kernel | None = None
        self._request: JsonValue = None
        self.anonymous: Callable[[str], str] = str
        """Takes the sandbox's random folder out of a text, so that reports are repeatable."""
        self.seconds, self.stdout = 0.0, ""
        self.outage: Exception | None = None
        """A failure that is not the candidate's. It is kept, in case a scorer swallows it."""

    @property
    def fresh(self) -> bool:
        """Whether the next request starts a kernel."""
        return self._kernel is None

    def restart_clock(self) -> None:
        """Give the requests that follow the whole time limit."""
        self._clock_began = self.seconds

    def request(self, method: str, *arguments: JsonValue, timeout: float | None = None) -> Returned:
        """Call a method of `inside.WorkFolder` in the sandbox.

        Raises `CandidateFailed` if the candidate is at fault. An infrastructure failure is stored
        in `outage`, and then raised.
        """
        limit = self._options.timeout_seconds
        left = limit - (self.seconds - self._clock_began)
        timed_out = CandidateFailed("timeout", f"the program passed its time limit of {limit:g} s")
        if left <= 0:
            raise timed_out
        allowed = min(left, timeout or left)
        try:
            reply = self._send(self._kernel or self._start(), method, arguments, allowed)
        except (SandboxError, OSError) as error:
            self.outage = error
            raise
        except KernelDied as death:
            self.close()
            self._note(death.stdout, death.seconds)
            if death.retryable_infra_error:
                self.outage = death
                raise
            if death.cause == "timeout" and allowed == left:
                raise timed_out from None
            raise CandidateFailed(_KINDS.get(death.cause, "limit"), str(death)) from None
        self._note(reply.stdout, reply.seconds)
        if self.gateway and self.gateway.limit:  # Even if the candidate caught the refusal.
            raise CandidateFailed("limit", self.gateway.limit)
        return _read(reply)

    def close(self) -> None:
        if self._kernel:
            self._kernel.close()
            self._kernel = None

    def _start(self) -> Kernel:
        options = self._options
        limits = Limits(
            memory_mib=options.memory_mib,
            disk_mib=options.disk_mib,
            processes=options.processes,
            threads=options.threads,
        )
        try:
            kernel = self._kernel = Kernel(
                f"{inside.__name__}:namespace",
                limits=limits,
                calls={"request": lambda *_: self._request},
                preload=["numpy.random", *options.preload],
                gateway=self.gateway,
            )
            self.anonymous = kernel.anonymous
            for name, source in self._files.items():
                kernel.provide(name, source)
            arguments: tuple[JsonValue, ...] = (kernel.files, [*self._executable], self._seed)
            _read(self._send(kernel, "unpack", arguments, _UNPACKING_SECONDS))
        except (KernelDied, CandidateFailed) as error:  # Nothing of the candidate has run yet.
            self.close()
            raise SandboxError(f"the sandbox could not be prepared: {error}") from None
        return kernel

    def _send(
        self, kernel: Kernel, method: str, arguments: tuple[JsonValue, ...], timeout: float
    ) -> Reply:
        self._request = [method, [*arguments]]
        return kernel.run("_serve()", timeout)

    def _note(self, stdout: str, seconds: float) -> None:
        self.stdout = shorten(self.stdout + self.anonymous(stdout))
        self.seconds += seconds


def _read(reply: Reply) -> Returned:
    if reply.status != "ok":
        raise _failure(reply.error or f"the program ended as {reply.status}")
    attached = {each.name: each.data for each in reply.attachments}
    encoded = attached.pop(inside.VALUE, b"")
    if len(encoded) > MAX_VALUE_MIB * 2**20:
        raise CandidateFailed("limit", f"the program returned more than {MAX_VALUE_MIB} MiB")
    try:
        value = from_json(encoded)
    except ValueError as error:
        raise CandidateFailed("crash", f"the program's value is unreadable: {error}") from None
    return Returned(value, {n.removeprefix(inside.ARTIFACT): data for n, data in attached.items()})


def _failure(trace: str) -> CandidateFailed:
    # Drop the frame of our own `_serve()` call, which says nothing about the candidate.
    lines = trace.splitlines()
    ours = [n for n, line in enumerate(lines) if line.startswith('  File "<cell ')]
    lines = [line for n, line in enumerate(lines) if n not in ours and n - 1 not in ours]
    last_frame = max((n for n, line in enumerate(lines) if line.startswith('  File "')), default=0)
    said = [line for line in lines[last_frame:] if not line.startswith((" ", "Traceback ("))]
    whole = "\n".join(dict.fromkeys(said))
    message = " ".join(excerpt(whole, _LONGEST_MESSAGE).splitlines())
    kind: FailureKind = "memory" if "MemoryError" in whole.partition(":")[0] else "exception"
    return CandidateFailed(kind, message, "\n".join(lines))
