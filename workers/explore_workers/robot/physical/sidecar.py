"""Starting, watching and stopping a robot's server from its node.

The server is not a child of Celery, so it keeps running when the node restarts Celery.
"""

import logging
import socket
from pathlib import Path

from explore_cluster.base.child import Child, module_command
from explore_cluster.base.errors import ExploreClusterError, InputError
from explore_cluster.fleet.protocol.settings import child_environment
from explore_cluster.fleet.protocol.sidecar import SidecarChannel
from explore_workers.robot.client import Connection
from explore_workers.robot.errors import RobotError
from explore_workers.robot.physical.discovery import SERVER_MODULE
from explore_workers.robot.physical.operating import CUT_POWER, order, stop_robot
from explore_workers.robot.physical.place import UNHELD, state_folder

_GRACE_SECONDS = 2

log = logging.getLogger("explore_cluster.robot")


class RobotSidecar:
    def __init__(self, profile: Path, name: str) -> None:
        self._profile, self._name = profile.absolute(), name
        self._folder = state_folder(name)
        self._server: Child | None = None

    def start(self, sidecar_channel: SidecarChannel) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            arguments = theirs.fileno(), self._profile, sidecar_channel.folder, self._folder
            self._server = Child(
                module_command(SERVER_MODULE, *map(str, arguments)),
                environment=child_environment(),
                folder=self._profile.parent,
                inherits=[theirs.fileno()],
                grace=_GRACE_SECONDS,
            )
        try:
            with Connection(ours) as server:
                server._result()
        except RobotError as error:
            raise InputError(f"{self._profile}: {error}") from None

    def check(self) -> None:
        if self._server and not self._server.alive:
            ending = self._server.close()
            raise ExploreClusterError(f"the robot's server {ending}; start the node again")

    def interrupt(self) -> None:
        try:
            stop_robot(self._name, "its node got Ctrl-C")
        except ExploreClusterError as error:
            log.error("the stop was not confirmed", extra={"cause": str(error)})

    def close(self, *, drained: bool) -> None:
        try:
            if drained:
                order(self._name, "shut_down")
        finally:
            if self._server:
                self._server.close()
                if (self._folder / UNHELD).exists():
                    log.error(f"the arm was not held, and MAY STILL BE MOVING; {CUT_POWER}")
