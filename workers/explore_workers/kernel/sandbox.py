"""Starting one sandbox, talking to it and killing it, from the owner's process.

    owner ── keeper ── [bwrap] ── init process ── program

The keeper ends everything when the owner dies. The init process confines the program, enforces the
limits that the operating system cannot, and reports how the program ended.
"""

import contextlib
import json
import logging
import os
import re
import shutil
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import cast

from explore_cluster.base.child import Child
from explore_cluster.base.frames import Channel, Frame
from explore_cluster.fleet.protocol.sandboxing import MODE_VARIABLE, SCRATCH_VARIABLE, Mode
from explore_workers.kernel import environment, gpus, modes
from explore_workers.kernel.errors import Cause, KernelDied, SandboxError
from explore_workers.kernel.inside.linux import TMPDIR_DESCRIPTOR
from explore_workers.kernel.output import Output
from explore_workers.kernel.spec import SandboxSpec

START_SECONDS = 120
_REPORT_SECONDS = 0.5
# Waits are made in short slices. One that takes over `_SUSPENSION_SECONDS` means that we and the
# program were both suspended, so the excess is not charged to the program's time limit.
_SLICE_SECONDS, _SUSPENSION_SECONDS = 0.25, 1.0

log = logging.getLogger(__name__)
_working_mode: dict[tuple[Mode, ...], Mode] = {}


class Sandbox:
    def __init__(self, spec: SandboxSpec, mode: Mode) -> None:
        """Start it, without waiting until it is ready."""
        if spec.gateway and mode == "none":
            raise SandboxError(
                f"with {MODE_VARIABLE}=none a program could read the real key and spend past the "
                "caps, so it gets no gateway"
            )
        self.mode, self._spec, self._ready = mode, spec, False
        self.libraries = environment.libraries(spec)
        self._closing = threading.Lock()
        parent = os.environ.get(SCRATCH_VARIABLE) or None
        if parent:
            Path(parent).mkdir(parents=True, exist_ok=True)
        self._home = Path(tempfile.mkdtemp(prefix="explore-sandbox-", dir=parent)).resolve()
        self._home_inside = modes.HOME_IN_BUBBLEWRAP if mode == "bubblewrap" else self._home
        self.files = str(self._home_inside / "files")
        try:
            self._start()
        except BaseException:
            shutil.rmtree(self._home, ignore_errors=True)
            raise

    @property
    def alive(self) -> bool:
        return self._child.alive

    def wait_until_ready(self) -> None:
        """Raises `SandboxError` if the sandbox cannot start. No program has run in it yet."""
        try:
            if not self._ready:
                self.receive(START_SECONDS)
                self._output.take()  # What the preloaded modules printed is no cell's output.
                self._ready = True
        except KernelDied as death:
            raise SandboxError(death.stdout.strip().rpartition("\n")[2] or str(death)) from None

    def provide(self, name: str, source: Path) -> None:
        copy = self._home / "files" / name
        if not copy.resolve().is_relative_to(self._home / "files"):
            raise ValueError(f"{name} is not a relative path inside a folder")
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, copy)

    def send_sockets(self, sockets: Iterable[socket.socket]) -> None:
        with (
            self._fd_socket,
            contextlib.suppress(ConnectionError),
        ):  # `receive` will say what happened
            socket.send_fds(self._fd_socket, [b"."], [each.fileno() for each in sockets])

    def pass_connections(self, accept: Callable[[socket.socket], None]) -> None:
        """Hand on each connection that the program makes to its gateway, until the sandbox ends."""

        def work(to_init: socket.socket) -> None:
            with to_init, contextlib.suppress(OSError):
                while (received := socket.recv_fds(to_init, 1, 1))[0]:
                    for descriptor in received[1]:
                        os.set_inheritable(descriptor, False)
                        accept(socket.socket(fileno=descriptor))

        threading.Thread(target=work, args=[self._connections.dup()], daemon=True).start()

    def send(self, message: object, body: bytes = b"") -> None:
        self._channel.send(json.dumps(message).encode(), body)

    def receive(
        self, timeout: float, used: float = 0, is_held_up: Callable[[], bool] = lambda: False
    ) -> tuple[Frame, float]:
        """The next frame, and how much of `timeout` is used by then. Raises `KernelDied`.

        `is_held_up` is asked a few times a second, and no time is used while it says so.
        """
        while used < timeout:
            began = time.monotonic()
            try:
                frame = self._channel.receive(min(_SLICE_SECONDS, timeout - used))
            except EOFError:
                raise self._diagnose_death() from None
            if frame or not is_held_up():
                used += min(time.monotonic() - began, _SUSPENSION_SECONDS)
            if frame:
                return frame, used
            if not self.alive:  # Its keeper was killed, and a fork holds the channel open.
                raise self._diagnose_death()
        raise self.kill("timeout", f"passed its time limit of {timeout:g} s")

    def printed(self) -> str:
        """What the program printed since the last call. Raises `KernelDied` if it was too much."""
        text = self._output.take()
        if self._output.flooded:
            raise self._diagnose_death(text)
        return text

    def anonymous(self, text: str) -> str:
        text = re.sub(
            rf"/proc/\d+/fd/{TMPDIR_DESCRIPTOR}\b", f"{modes.HOME_IN_BUBBLEWRAP}/work", text
        )
        return text.replace(str(self._home), str(modes.HOME_IN_BUBBLEWRAP))

    def kill(self, cause: Cause, what: str, printed: str = "") -> KernelDied:
        self.close()
        return KernelDied(f"the program {what}", cause, printed or self._output.take())

    def close(self) -> None:
        """Kill all that is in it, and wait for that."""
        self._begin_closing()
        self._child.close()
        for end in (self._channel, self._fd_socket, self._report, self._connections):
            end.close()
        if self._home.exists():  # Its keeper was killed, or the folders are too deep for Python.
            subprocess.run(["/bin/rm", "-rf", self._home], capture_output=True, check=False)

    def _begin_closing(self) -> None:
        with self._closing:  # The thread that reads the output may be doing the same.
            self._child.begin_closing()

    def _start(self) -> None:
        spec, home, inside = self._spec, self._home, self._home_inside
        readable, devices = environment.readable(spec), gpus.access_to(spec.gpus).devices
        command = [f"{inside}/python/bin/python", "-P", "-m", f"{__package__}.inside.init_process"]
        writable = [f"{home}/work"]
        if self.mode == "bubblewrap":
            command = modes.bubblewrap_command(home, readable, devices, spec.limits) + command
            writable = modes.writable_in_bubblewrap()
        for name in ("files", "work", "shm"):
            (home / name).mkdir()
        environment.make_python(home / "python", spec)

        (channel, self._fd_socket, self._report, self._connections), theirs = zip(
            *(socket.socketpair() for _ in range(4)), strict=True
        )
        config = {
            "mode": self.mode,
            "limits": spec.limits.model_dump(),
            "readable": [*map(str, readable), str(inside)],
            "writable": writable,
            "gpu_devices": devices,
            "gateway": spec.gateway,
            "shared_memory": f"{home}/shm",
            "preload": spec.preload,
            "sockets": [end.fileno() for end in theirs],
        }
        reading, writing = os.pipe()
        with contextlib.ExitStack() as ends:
            for end in theirs:
                ends.enter_context(end)
            limit = spec.limits.output_mib * 2**20
            self._output = Output(reading, limit, self._begin_closing)
            self._child = Child(
                [*command, json.dumps(config)],
                environment=environment.variables(inside, spec),
                output=ends.enter_context(os.fdopen(writing, "wb")),
                folder=home / "work",
                inherits=[end.fileno() for end in theirs],
                scratch=home,
            )
        self._channel = Channel(channel)

    def _diagnose_death(self, printed: str = "") -> KernelDied:
        """Find out why the program stopped answering, close the sandbox, and return the error."""
        if self._output.flooded:
            limit = self._spec.limits.output_mib
            what = f"printed more than {limit} MiB, the sandbox's limit; print less"
            return self.kill("output", what, printed)
        self._report.settimeout(_REPORT_SECONDS)
        try:
            cause, _, what = self._report.recv(1000).decode().partition(" ")
        except TimeoutError:  # The init process still runs, so the channel ended on a bad frame.
            if self.alive:
                return self.kill("protocol", "wrote nonsense to the kernel's socket")
            cause = ""
        if not cause:
            return self.kill("outside", "was ended from outside the sandbox")
        return self.kill(cast(Cause, cause), what)


def open_sandbox(spec: SandboxSpec, allowed: tuple[Mode, ...]) -> Sandbox:
    """A sandbox that is ready, in the first of the allowed modes that works on this machine."""
    problems: dict[Mode, str] = {}
    for mode in [_working_mode[allowed]] if allowed in _working_mode else allowed:
        try:
            sandbox = Sandbox(spec, mode)
            sandbox.wait_until_ready()
        except (SandboxError, OSError) as error:
            problems[mode] = str(error)
            continue
        if mode == "none" and allowed not in _working_mode:
            log.warning("Programs run with no sandbox, because %s=none.", MODE_VARIABLE)
        _working_mode[allowed] = mode
        return sandbox
    if allowed in _working_mode or allowed == ("none",):
        raise SandboxError(f"the sandbox did not start: {problems.popitem()[1]}")
    raise modes.refusal(problems)
