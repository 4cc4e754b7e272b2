"""The client with which a kernel calls a robot's server. It needs only stdlib and numpy."""

import contextlib
import math
import socket
from collections.abc import Iterable, Sequence
from typing import Any, Self, cast

from explore_workers.robot import errors, wire
from explore_workers.robot.values import (
    Advice,
    Episode,
    Hand,
    Image,
    Prediction,
    Scene,
    Segmentation,
    Solution,
    State,
    Vector,
)


class Connection:
    """A connection to a robot's server, which carries one request at a time."""

    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection

    def close(self) -> None:
        self._socket.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _call(self, call: str, sockets: Sequence[socket.socket] = (), /, **given: object) -> Any:
        with contextlib.suppress(OSError):  # `_result` then gets no reply, and raises.
            wire.send(self._socket, {"call": call, "arguments": given}, sockets)
        return self._result()

    def _result(self) -> Any:
        try:
            reply = self._receive()
        except BaseException as error:
            self._socket.close()  # A late reply must not be taken for the next one.
            if isinstance(error, EOFError | OSError):
                raise errors.RobotFault("the robot's server does not answer") from None
            raise
        if "error" in reply:
            raise errors.BY_NAME[reply["error"]](reply["message"])
        return reply["result"]

    def _receive(self) -> Any:
        return wire.receive_reply(self._socket)


class Robot(Connection):
    """The calls that a program may make. `arm` can be left out if the robot has only one."""

    _latest: State | None = None

    def episode(self) -> Episode:
        return cast(Episode, self._call("episode"))

    def state(self) -> State:
        self._latest = cast(State, self._call("state"))
        return self._latest

    def tick(self, command: Iterable[float]) -> State:
        """Follow a command for one control period, from the last state that was read here."""
        latest = self._latest or self.state()
        names = {"episode": latest.episode, "step": latest.step}
        self._latest = cast(State, self._call("tick", command=_vector(command), **names))
        return self._latest

    def observe(self, cameras: Iterable[str] = (), *, depth: bool = False) -> dict[str, Image]:
        """A new image from each of these cameras, or from all."""
        return cast(dict[str, Image], self._call("observe", cameras=list(cameras), depth=depth))

    def fk(self, joints: Iterable[float], *, arm: str | None = None) -> Hand:
        return cast(Hand, self._call("fk", joints=_vector(joints), arm=arm))

    def ik(
        self,
        position: Iterable[float],
        orientation: Iterable[float] | None = None,
        *,
        arm: str | None = None,
        start: Iterable[float] | None = None,
        max_step: float = math.inf,
    ) -> Solution:
        """Joints within limits, near `start` or else the last target. Position comes first.

        To follow a path, give `max_step`, the most that a joint may differ from `start`. Near a
        singularity, a short move of the hand can otherwise need a leap that the shield refuses.
        """
        solution = self._call(
            "ik",
            position=_vector(position),
            orientation=None if orientation is None else _vector(orientation),
            arm=arm,
            start=None if start is None else _vector(start),
            max_step=float(max_step),
        )
        return cast(Solution, solution)

    def scene(self) -> Scene:
        return cast(Scene, self._call("scene"))

    def expert(self) -> Advice:
        """The scripted expert's next move, which leads on from the last target."""
        return cast(Advice, self._call("expert"))

    def segment(self, camera: str) -> Segmentation:
        return cast(Segmentation, self._call("segment", camera=camera))

    def rollout(self, commands: Iterable[Iterable[float]]) -> Prediction:
        """Try commands in the simulator, and then restore its state."""
        return cast(Prediction, self._call("rollout", commands=[_vector(c) for c in commands]))


def _vector(numbers: Iterable[float]) -> Vector:
    return [float(number) for number in numbers]
