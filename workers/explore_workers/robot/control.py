"""The client with which a runner calls a robot's server."""

import contextlib
import json
import socket
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self, cast

from explore_cluster.base.child import Child, module_command
from explore_cluster.fleet.protocol.settings import child_environment
from explore_cluster.kinds.episodes.names import Privilege
from explore_workers.robot.client import Robot
from explore_workers.robot.errors import BadSetup, RobotFault
from explore_workers.robot.physical.place import connect, state_folder
from explore_workers.robot.values import Episode, EpisodeOutcome, Image

# The matrices are tiny, and the other cores belong to other slots.
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


class Control(Robot):
    """All of a kernel's calls, plus those that only a runner may make: reset, snapshot, outcome."""

    def __init__(self, connection: socket.socket, server: Child | None = None) -> None:
        super().__init__(connection)
        self._server = server

    @classmethod
    def simulator(cls, driver: str, options: Mapping[str, object] | None = None) -> Self:
        """Start a server that lasts until `close`. Raises `BadSetup` if the driver cannot start."""
        ours, theirs = socket.socketpair()
        with theirs:
            arguments = str(theirs.fileno()), driver, json.dumps(dict(options or {}))
            server = Child(
                module_command("explore_workers.robot.server", *arguments),
                environment=child_environment() | _ONE_THREAD,
                inherits=[theirs.fileno()],
                own_group=False,
            )
        control = cls(ours, server)
        try:
            control._result()
        except BaseException:
            control.close()
            raise
        return control

    @classmethod
    @contextlib.contextmanager
    def physical(cls, name: str, fence: int) -> Iterator[Self]:
        """Take this machine's physical robot for one unit.

        `fence` is the attempt's fencing token, and the unit must hold the robot's key. If the
        runner dies inside the block, the robot is disarmed. Leaving the block by an exception does
        not disarm it.
        """
        connection = connect(state_folder(name))
        if connection is None:
            raise BadSetup(f"this node has no robot {name}; start it with --robot PROFILE")
        with cls(connection) as control:
            control._call("take", fence=fence)
            try:
                yield control
            finally:
                with contextlib.suppress(RobotFault):
                    control._call("release")

    def reset(self, task: str, seed: int, privileges: Iterable[Privilege] = ()) -> Episode:
        """Begin an episode. It has those of the `privileges` that the robot offers."""
        self._latest = None
        episode = self._call("reset", task=task, seed=seed, privileges=list(privileges))
        return cast(Episode, episode)

    def snapshot(self) -> bytes:
        """A simulator's exact state, for any server with the same MuJoCo version and platform."""
        return cast(str, self._call("snapshot")).encode()

    def restore(self, snapshot: bytes, privileges: Iterable[Privilege] = ()) -> Episode:
        """Begin an episode at the snapshot's step."""
        self._latest, text = None, snapshot.decode(errors="replace")
        return cast(Episode, self._call("restore", snapshot=text, privileges=list(privileges)))

    def native(self) -> Any:
        """The simulator's own observation, or else the pose under `state`, and `images`."""
        return self._call("native")

    def images(self) -> dict[str, Image]:
        return self.observe()

    def succeeded(self) -> bool:
        """Whether a simulator's task has been done so far in this episode."""
        return cast(bool, self._call("succeeded"))

    def claim_outcome(self) -> str:
        """Get the token that `outcome` needs. An episode gives it once, so a retry must reset."""
        return cast(str, self._call("claim_outcome"))

    def outcome(self, token: str) -> EpisodeOutcome:
        return cast(EpisodeOutcome, self._call("outcome", token=token))

    def attach(self, connection: socket.socket) -> None:
        """Have the server answer a kernel on this socket, and drop any earlier kernel."""
        with connection:
            self._call("attach", [connection])

    def connect_kernel(self) -> socket.socket:
        """Attach one end of a new pair of sockets, and return the other."""
        kernels, servers = socket.socketpair()
        self.attach(servers)
        return kernels

    def close(self) -> None:
        super().close()
        if self._server:
            self._server.close()
