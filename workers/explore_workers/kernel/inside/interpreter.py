"""The kernel's main loop, in the sandbox: it runs the owner's requests and replies to each."""

import contextlib
import functools
import importlib
import json
import linecache
import os
import socket
import sys
import traceback
import types
from collections.abc import Callable
from typing import Any

import explore_cluster
import explore_workers
from explore_cluster.base.frames import Channel
from explore_workers.kernel import cell
from explore_workers.kernel.cell import Draft, Link
from explore_workers.kernel.inside.multiprocessing_spawn import share_with_children

_OUR_FOLDERS = tuple(f"{ours.__path__[0]}/" for ours in (explore_cluster, explore_workers))
_MAX_SOCKETS = 16
_MAX_ERROR = 20_000


class Interpreter:
    """Runs cells in one `__main__` module, and undoes their changes to streams and API names."""

    def __init__(self, fd_socket: socket.socket) -> None:
        self._fd_socket, self._pid, self._cells = fd_socket, os.getpid(), 0
        # As `__main__`, so that pickle and dataclasses find what a cell defines.
        self._main = sys.modules["__main__"] = types.ModuleType("__main__")
        self._sources: dict[str, str] = {}
        share_with_children(self._main, self._sources)
        self._api: dict[str, Any] = {}
        self._modules: set[str] = set()
        self._uncompiled: list[str] = []
        self._output = os.dup(1)
        self._open_output()

    def answer(self, header: bytes, body: bytes) -> tuple[bytes, bytes]:
        request = json.loads(header)
        if request["kind"] == "start":
            steps: list[Callable[[], object]] = [lambda: self._start(request)]
        elif request["kind"] == "cell":
            steps = [lambda: self._execute(body), *cell.after_each]
        else:
            steps = cell.at_close
        draft = Link.draft = Draft()
        for step in steps:
            self._attempt(step, draft)
        self._open_output()
        self._restore_api()
        self._note_uncompiled()
        uncompiled, self._uncompiled = self._uncompiled[: cell.MAX_UNCOMPILED], []
        return reply_frame(request["request"], draft, uncompiled)

    def warm_up(self) -> None:
        """Run the code that is slow on first use, so that the first real cell is quick."""
        self._attempt(lambda: exec("_ = 0", {}), Draft())
        self._open_output()
        self._note_uncompiled()
        json.loads(reply_frame(0, Draft(), [])[0])

    def _note_uncompiled(self) -> None:
        """List newly imported modules that have no bytecode, for the owner to compile."""
        for name in sys.modules.keys() - self._modules:
            self._modules.add(name)
            with contextlib.suppress(Exception):  # `sys.modules` may hold anything.
                spec: Any = vars(sys.modules[name])["__spec__"]
                if spec.cached and not os.access(spec.cached, os.F_OK):
                    self._uncompiled.append(os.path.realpath(spec.origin)[:1000])

    def _start(self, request: dict[str, Any]) -> None:
        with self._fd_socket:
            received = socket.recv_fds(self._fd_socket, 1, _MAX_SOCKETS)[1]
        for name, descriptor in zip(request["sockets"], received, strict=True):
            cell.sockets[name] = socket.socket(fileno=descriptor)
            cell.sockets[name].setblocking(True)
        if request["namespace"]:
            module, _, attribute = request["namespace"].partition(":")
            make: Any = functools.reduce(
                getattr, attribute.split("."), importlib.import_module(module)
            )
            self._api = dict(make(**request["options"]))
            vars(self._main).update(self._api)

    def _execute(self, body: bytes) -> None:
        self._cells += 1
        source, name = body.decode(errors="surrogatepass"), f"<cell {self._cells}>"
        source = self._sources[name] = source.removeprefix("\ufeff")
        linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
        exec(compile(source, name, "exec", dont_inherit=True), vars(self._main))

    def _attempt(self, step: Callable[[], object], draft: Draft) -> None:
        try:
            step()
        except cell.Ended:
            pass
        except BaseException as error:
            draft.ending = draft.ending or ("error", trace_for_program(error))
        if os.getpid() != self._pid:  # The program forked, and its child came back here.
            self._open_output()
            os._exit(0)

    def _open_output(self) -> None:
        """Flush what the program printed, and undo whatever it did to the streams."""
        for stream in (sys.stdout, sys.stderr, sys.__stdout__):
            with contextlib.suppress(Exception):
                stream.flush()  # type: ignore[union-attr]
        os.dup2(self._output, 1)
        os.dup2(self._output, 2)
        sys.stdout = sys.stderr = os.fdopen(
            1, "w", buffering=1, encoding="utf-8", errors="backslashreplace", closefd=False
        )

    def _restore_api(self) -> None:
        """Put back any of the namespace's names that the cell overwrote or deleted."""
        names = vars(self._main)
        if lost := [name for name, own in self._api.items() if names.get(name, self) is not own]:
            names.update(self._api)
            print(f"[notice] Restored {', '.join(lost)}: choose other names for your own values.")


def trace_for_program(error: BaseException) -> str:
    """An exception's traceback without our own frames."""
    whole = traceback.TracebackException.from_exception(error)
    pending = [whole]
    while pending:
        part = pending.pop()
        part.stack[:] = [
            frame
            for frame in part.stack
            if not frame.filename.startswith((*_OUR_FOLDERS, "<frozen "))
        ]
        pending += filter(None, [part.__cause__, part.__context__, *(part.exceptions or ())])
    text = "".join(whole.format())
    return text if len(text) <= 2 * _MAX_ERROR else text[:_MAX_ERROR] + text[-_MAX_ERROR:]


def reply_frame(request: int, draft: Draft, uncompiled: list[str]) -> tuple[bytes, bytes]:
    """Encode a reply as a header and a body. One that cannot be sent becomes an error reply."""
    status, error = draft.ending or ("ok", None)
    headers = [{"name": n, "media_type": t, "size": len(d)} for n, t, d in draft.attachments]
    message = {"kind": "done", "request": request, "status": status, "error": error}
    produced = {"events": draft.events, "state": draft.state, "usage": draft.usage}
    listed = {"attachments": headers, "uncompiled": uncompiled}
    try:
        header = cell.encode(message | produced | listed)
        if len(header) > cell.MAX_HEADER_BYTES:
            raise ValueError(f"it is over the limit of {cell.MAX_HEADER_BYTES >> 20} MiB")
    except (TypeError, ValueError, RecursionError) as flaw:
        bare = Draft()
        bare.ending = "error", f"what the cell produced cannot be sent: {flaw}"
        return reply_frame(request, bare, [])
    return header, b"".join(data for _, _, data in draft.attachments)


def serve(channel: socket.socket, fd_socket: socket.socket, preload: list[str]) -> None:
    Link.channel = Channel(channel)
    interpreter = Interpreter(fd_socket)
    for module in preload:
        with contextlib.suppress(Exception):  # Whoever needs the module will meet the error again.
            importlib.import_module(module)
    interpreter.warm_up()
    frame = b"ready", b""
    while True:
        frame = interpreter.answer(*cell.exchange(*frame))
