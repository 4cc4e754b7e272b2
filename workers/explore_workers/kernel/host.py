"""`Kernel`: the object with which an owner starts a kernel and runs cells in it."""

import contextlib
import socket
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Self

from pydantic import JsonValue

from explore_cluster.base.errors import InputError
from explore_cluster.fleet.protocol.sandboxing import Mode
from explore_workers.kernel.bytecode import compile_missing
from explore_workers.kernel.cell import MAX_UNCOMPILED
from explore_workers.kernel.error_hints import explained
from explore_workers.kernel.errors import CallRefused, KernelDied
from explore_workers.kernel.messages import Call, Reply, read_message
from explore_workers.kernel.output import shorten
from explore_workers.kernel.pool import POOL
from explore_workers.kernel.sandbox import START_SECONDS
from explore_workers.kernel.spec import Limits, SandboxSpec

if TYPE_CHECKING:
    from explore_cluster.models.gateway.server import Gateway

Function = Callable[[JsonValue, bytes], JsonValue]

MAX_CELL_MIB = 8
_CLOSE_SECONDS = 2
_USUAL_LIMITS = Limits()


class Kernel:
    """A Python process in the sandbox, which keeps its variables from one cell to the next.

    namespace: a `module:function` that is called in the sandbox with `options` as keywords, and
        returns the names that cells start with. It may use `explore_workers.kernel.cell`.
    sockets: connections for the kernel, as `cell.sockets[name]`. The caller keeps its own copies.
    calls: functions of (arguments, body) that `cell.call(name, …)` reaches. They are given
        untrusted data. `CallRefused` goes back to the program; any other exception ends the kernel
        and is raised from `run`.
    packages: what must be importable, if it is not in site-packages (an editable install, say).
    preload: modules that a spare imports ahead of need, besides the namespace's own.
    keep_spare: whether to start the next kernel of this kind now.
    gateway: from `models[name].gateway()`. The program can call that model, and reach nothing else.
    readable: more files and folders that the program may read, at their resolved paths.

    Raises `SandboxError` if this machine has no sandbox, and `KernelDied` if the namespace fails.
    """

    def __init__(
        self,
        namespace: str | None = None,
        options: Mapping[str, JsonValue] | None = None,
        *,
        limits: Limits = _USUAL_LIMITS,
        sockets: Mapping[str, socket.socket] | None = None,
        calls: Mapping[str, Function] | None = None,
        packages: Iterable[str] = (),
        preload: Iterable[str] = (),
        keep_spare: bool = True,
        gateway: "Gateway | None" = None,
        readable: Iterable[Path] = (),
    ) -> None:
        modules = [*preload, namespace.partition(":")[0]] if namespace else preload
        spec = SandboxSpec.of(limits, packages, modules, readable, gateway=gateway is not None)
        self._sandbox, self._gateway = POOL.take(spec, refill=keep_spare), gateway
        if gateway:
            self._sandbox.pass_connections(gateway.accept)
        self._calls, self._requests, self._limits = dict(calls or {}), 0, limits
        self._death: KernelDied | None = None
        self._uncompiled: list[str] = []
        self._closing_matters = namespace is not None
        self.started = Reply(status="ok")
        """What making the namespace printed and produced."""
        if namespace or sockets:
            self._start(namespace, options or {}, sockets or {})

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def mode(self) -> Mode:
        """How it is confined. Whoever stores its results should record a mode of `none`."""
        return self._sandbox.mode

    @property
    def alive(self) -> bool:
        return self._death is None and self._sandbox.alive

    def run(self, code: str, timeout: float = 60) -> Reply:
        """Run a cell. Raises `KernelDied` if it passes a limit or the kernel exits."""
        if not timeout > 0:
            raise InputError(f"a cell's timeout must be above 0 seconds, not {timeout}")
        if len(code) > MAX_CELL_MIB * 2**20:
            return Reply(status="error", error=f"the cell is over the limit of {MAX_CELL_MIB} MiB")
        return self._request("cell", timeout, {}, code.encode(errors="surrogatepass"))

    @property
    def files(self) -> str:
        """The folder in the sandbox where `provide` puts files."""
        return self._sandbox.files

    def provide(self, name: str, source: Path) -> None:
        """Give the program a read-only copy of a file, at this relative path."""
        self._sandbox.provide(name, source)

    def anonymous(self, text: str) -> str:
        """Replace the sandbox's random folder in a text with `/sandbox`, to make it repeatable."""
        return self._sandbox.anonymous(text)

    def close(self) -> None:
        """Run the namespace's `cell.at_close` functions, briefly, and then kill the kernel."""
        if self._closing_matters and self.alive:
            with contextlib.suppress(KernelDied):
                self._request("close", _CLOSE_SECONDS, {})
        self._death = self._death or KernelDied("the kernel was closed")
        self._sandbox.close()
        compile_missing(self._uncompiled, self._sandbox.libraries)

    def _start(
        self,
        namespace: str | None,
        options: Mapping[str, JsonValue],
        sockets: Mapping[str, socket.socket],
    ) -> None:
        self._sandbox.send_sockets(sockets.values())
        start = {"namespace": namespace, "options": dict(options), "sockets": [*sockets]}
        self.started = self._request("start", START_SECONDS, start)
        if self.started.status != "ok":
            what = f"could not be given its namespace:\n{self.started.error}"
            raise self._sandbox.kill("exit", what, self.started.stdout)

    def _request(
        self, kind: str, timeout: float, fields: Mapping[str, object], body: bytes = b""
    ) -> Reply:
        if self._death:
            raise KernelDied(f"the kernel is gone: {self._death}", self._death.cause)
        self._requests += 1
        began = time.monotonic()
        try:
            self._sandbox.send({"kind": kind, "request": self._requests, **fields}, body)
            return self._await_reply(timeout)
        except KernelDied as death:
            self._death, death.seconds = death, min(timeout, time.monotonic() - began)
            if self._gateway and death.cause == "timeout" and kind == "cell":
                self._gateway.note_timeout(timeout)
            raise
        except BaseException:  # Kill it, or its late reply would be read as the next cell's.
            self._death = self._sandbox.kill("outside", "was interrupted by its owner")
            raise

    def _await_reply(self, timeout: float) -> Reply:
        sandbox, used = self._sandbox, 0.0
        while True:
            (header, body), used = sandbox.receive(timeout, used, self._is_held_up)
            began = time.monotonic()
            message = read_message(header, body, self._requests)
            if message is None:
                raise sandbox.kill("protocol", "wrote nonsense to the kernel's socket")
            if not isinstance(message, Call):
                break
            sandbox.send(self._answer(message, body))
            used += time.monotonic() - began
        self._uncompiled = (self._uncompiled + message.uncompiled)[:MAX_UNCOMPILED]
        error = message.error and shorten(sandbox.anonymous(message.error))
        if error and message.status == "error":
            error = shorten(explained(error, self._limits, self.mode, gateway=bool(self._gateway)))
        return Reply(
            status=message.status,
            stdout=sandbox.printed(),
            error=error,
            seconds=used,
            attachments=message.unpack(body),
            events=message.events,
            state=message.state,
            usage=message.usage,
        )

    def _is_held_up(self) -> bool:
        if self._gateway and (reason := self._gateway.reason_to_end):
            raise self._sandbox.kill("gateway", f"was ended, as it gets no more replies: {reason}")
        return bool(self._gateway and self._gateway.is_holding_up)

    def _answer(self, call: Call, body: bytes) -> dict[str, JsonValue]:
        if call.name not in self._calls:
            return {"refusal": f"there is no call named {call.name}"}
        try:
            return {"value": self._calls[call.name](call.arguments, body)}
        except CallRefused as refusal:
            return {"refusal": str(refusal)}
