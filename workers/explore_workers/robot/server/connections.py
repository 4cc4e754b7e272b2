"""The server's connections, each on its own thread. A runner may make more calls than a kernel."""

import contextlib
import logging
import socket
import threading
from collections.abc import Callable, Collection
from typing import Any, get_args

from pydantic import BaseModel, ConfigDict, ValidationError, validate_call

from explore_cluster.base.errors import InputError, describe
from explore_cluster.base.inputs import problems
from explore_cluster.kinds.episodes.names import Privilege
from explore_workers.robot import wire
from explore_workers.robot.errors import BadSetup, RobotError, RobotFault
from explore_workers.robot.server.robot import ServedRobot

PRIVILEGES = frozenset(get_args(Privilege))
KERNEL_CALLS = PRIVILEGES | {"episode", "state", "observe", "tick", "fk", "ik"}
RUNNER_CALLS = KERNEL_CALLS | {"reset", "snapshot", "restore", "claim_outcome", "outcome"}
RUNNER_CALLS |= {"native", "succeeded"}
_MAX_KERNEL_REQUEST_BYTES = 2**20
_MAX_RUNNER_REQUEST_BYTES = 64 * 2**20

log = logging.getLogger(__name__)


class Request(BaseModel):
    call: str
    arguments: dict[str, Any]


class Peer:
    """The server's end of one connection, which may make only the calls named in `calls`."""

    _max_bytes, _max_sockets = _MAX_KERNEL_REQUEST_BYTES, 0

    def __init__(
        self, robot: ServedRobot, connection: socket.socket, calls: Collection[str]
    ) -> None:
        self._robot, self._socket = robot, connection
        self._sockets: list[socket.socket] = []
        self._calls = {
            name: _checked(getattr(robot, name)) for name in calls if hasattr(robot, name)
        }

    def serve(self) -> None:
        """Answer until the other end closes, or breaks a frame."""
        with self._socket, contextlib.suppress(EOFError, OSError):
            while True:
                limits = self._max_bytes, self._max_sockets
                request, self._sockets = wire.receive_request(self._socket, *limits)
                self._on_arrival(request)
                with self._robot.lock:
                    reply = self._answer(request)
                wire.send(self._socket, reply)  # A peer that does not read blocks only itself.

    def disconnect(self) -> None:
        """Close the connection, and run no later request. Call it with the robot's lock held."""
        self._calls = {}
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def _on_arrival(self, text: bytearray) -> None:
        """Called for each request, before it waits for the robot's lock."""

    def _answer(self, text: bytearray) -> dict[str, object]:
        try:
            request = Request.model_validate_json(text)
            if request.call not in self._calls:
                raise RobotError(f"this connection cannot call {request.call!r:.60}")
            self._admit(request.call)
            return {"result": self._calls[request.call](**request.arguments)}
        except ValidationError as error:
            return refusal(RobotError("; ".join(problems(error))[:1000]))
        except RobotError as error:
            return refusal(error)
        except Exception as error:
            fault = RobotFault(f"the driver failed: {describe(error)}")
            # This stops a physical arm, so it comes before the log, which may block.
            self._robot.fail(fault)
            log.exception("the driver failed")
            return refusal(fault)

    def _admit(self, call: str) -> None:
        """Raise if the call is not allowed now. Record the use of a privilege."""
        if call in PRIVILEGES:
            self._robot.use_privilege(call)  # type: ignore[arg-type]


class RunnerPeer(Peer):
    """A runner's connection. It can attach one kernel's connection, which closes when it does."""

    _max_bytes, _max_sockets = _MAX_RUNNER_REQUEST_BYTES, 1

    def __init__(
        self, robot: ServedRobot, connection: socket.socket, calls: Collection[str] = RUNNER_CALLS
    ) -> None:
        super().__init__(robot, connection, calls)
        self._calls["attach"] = self._attach
        self._kernel: Peer | None = None

    def serve(self) -> None:
        super().serve()
        with self._robot.lock:
            self._detach()

    def _admit(self, call: str) -> None:
        """A runner needs no privilege, and its reads are not recorded as the program's."""

    def _attach(self) -> None:
        self._detach()
        (connection,) = self._sockets
        connection.setblocking(True)
        self._kernel = Peer(self._robot, connection, KERNEL_CALLS)
        threading.Thread(target=self._kernel.serve, daemon=True).start()

    def _detach(self) -> None:
        if self._kernel:
            self._kernel.disconnect()


def refusal(error: RobotError | InputError) -> dict[str, object]:
    """The reply that makes the client raise this error."""
    kind = BadSetup if isinstance(error, InputError) else type(error)
    return {"error": kind.__name__, "message": str(error)}


def _checked(method: Callable[..., object]) -> Callable[..., object]:
    return validate_call(config=ConfigDict(strict=True))(method)
