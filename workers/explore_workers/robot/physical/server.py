"""A physical robot's server. Its arguments are FD PROFILE SIDECAR_CHANNEL STATE_FOLDER.

It says on the socket FD whether it could start. Runners and operators then reach it through the
socket in its state folder. `discovery` reads the last three arguments from the process table.
"""

import contextlib
import os
import signal
import socket
import sys
import threading
from pathlib import Path
from typing import BinaryIO, NoReturn

from pydantic import ValidationError

from explore_cluster.base.errors import InputError
from explore_cluster.base.locks import take_lock
from explore_cluster.base.logs import log_to_stderr
from explore_cluster.fleet.protocol.sidecar import SidecarChannel
from explore_workers.robot import wire
from explore_workers.robot.errors import BadSetup, RobotError, RobotStopped
from explore_workers.robot.physical.episodes import PhysicalRobot
from explore_workers.robot.physical.place import SOCKET, listen, server_lock, state_folder
from explore_workers.robot.physical.rig import Rig
from explore_workers.robot.server.connections import RUNNER_CALLS, Request, RunnerPeer, refusal

_OPEN_CALLS = frozenset({"arm", "stop", "confirm", "shut_down", "take"})
_SOCKET_CHECK_SECONDS = 0.1


class _Ownership:
    """Which connection has taken the robot, if any. All connections share one of these."""

    peer: "_LocalPeer | None" = None


class _LocalPeer(RunnerPeer):
    """A connection to the server's socket. It has only `_OPEN_CALLS` until it takes the robot."""

    def __init__(
        self, robot: PhysicalRobot, connection: socket.socket, ownership: _Ownership
    ) -> None:
        super().__init__(robot, connection, RUNNER_CALLS | _OPEN_CALLS)
        self._physical, self._ownership = robot, ownership
        self._calls |= {"take": self._take, "release": self._release, "stop": robot.stop_on_order}
        self._stops_before_request = 0

    def serve(self) -> None:
        try:
            super().serve()
        finally:  # A driver's `sys.exit` ends this thread too.
            with self._physical.lock:
                if self._ownership.peer is self:
                    self._ownership.peer = None
                    self._physical.abandon()

    def _on_arrival(self, text: bytearray) -> None:
        self._stops_before_request = self._physical.stops_ordered
        with contextlib.suppress(ValidationError):
            request = Request.model_validate_json(text)
            if request.call == "stop":
                self._physical.forbid_motion(str(request.arguments.get("reason")))

    def _admit(self, call: str) -> None:
        if call not in _OPEN_CALLS and self._ownership.peer is not self:
            raise RobotStopped("this connection does not have the robot")
        if call == "arm" and self._physical.stops_ordered != self._stops_before_request:
            raise RobotError("the robot stays disarmed: it was stopped while this order waited")

    def _take(self, fence: int) -> None:
        self._physical.take(fence)
        if self._ownership.peer:
            self._ownership.peer._detach()
        self._ownership.peer = self

    def _release(self) -> None:
        self._ownership.peer = None
        self._detach()
        self._physical.release()


class _Listener:
    """The server's lock and socket. A stop needs the socket, so a deleted one is made again."""

    def __init__(self, name: str) -> None:
        self._name, self._folder = name, state_folder(name)
        self._lock: BinaryIO | None = None
        self._socket = self._listen()

    def accept(self) -> socket.socket:
        while True:
            with contextlib.suppress(TimeoutError):
                return self._socket.accept()[0]
            if not (self._folder / SOCKET).exists():
                with contextlib.suppress(FileNotFoundError):  # The deleting is still going on.
                    old, self._socket = self._socket, self._listen()
                    old.close()

    def _listen(self) -> socket.socket:
        if self._lock:
            self._lock.close()
        # The server of a node that was just killed may need a moment to let go.
        self._lock = take_lock(server_lock(self._name), patience=2)
        if self._lock is None:
            raise BadSetup(f"robot {self._name} is in use on this machine; stop its node first")
        listener = listen(self._folder)
        listener.settimeout(_SOCKET_CHECK_SECONDS)
        return listener


def _serve(robot: PhysicalRobot, listener: _Listener) -> NoReturn:
    ownership, reason = _Ownership(), "its node ended without draining"
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    threading.Thread(target=robot.watch, daemon=True).start()
    try:
        while True:
            peer = _LocalPeer(robot, listener.accept(), ownership)
            threading.Thread(target=peer.serve, daemon=True).start()
    finally:
        try:
            # A second SIGTERM would interrupt the hold.
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            robot.forbid_motion(reason)
            robot.lock.acquire()
            robot.stop(reason)
        finally:
            os._exit(0)  # A LeRobot arm that is garbage collected disconnects, and so falls.


def main() -> None:
    descriptor, profile, sidecar_channel, _ = sys.argv[1:]
    del sys.argv[1:]  # A driver may read arguments of its own.
    with socket.socket(fileno=int(descriptor)) as node:
        try:
            rig = Rig(Path(profile))
            listener = _Listener(rig.profile.name)
        except (BadSetup, InputError) as error:
            wire.send(node, refusal(error))
            return
        log_to_stderr(str, robot=rig.profile.name)
        robot = PhysicalRobot(rig, SidecarChannel(Path(sidecar_channel)))
        wire.send(node, {"result": None})
    _serve(robot, listener)


if __name__ == "__main__":
    main()
