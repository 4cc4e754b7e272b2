"""Commands to a robot's server, such as arm and stop, from its node or from an operator.

`robot stop` imports this module, so it must not import numpy or pydantic.
"""

import json
import os
import time
from pathlib import Path

from explore_cluster.base.errors import ExploreClusterError
from explore_cluster.base.frames import frame, read_frame
from explore_workers.robot.errors import RobotFault, RobotStopped
from explore_workers.robot.physical.place import SOCKET, connect, state_folder

CUT_POWER = "if the arm is moving, cut its power"
_STOP_PATIENCE_SECONDS = 3
_RETRY_SECONDS = 0.02


class NoServer(ExploreClusterError):
    """The robot's node is not running."""


def order(
    name: str,
    call: str,
    patience: float | None = None,
    *,
    folder: Path | None = None,
    **given: object,
) -> None:
    """Have the robot's server do something, and wait until it has.

    `folder` is the server's state folder, which is by default that of this environment.
    """
    try:
        connection = connect(folder or state_folder(name), patience)
        if connection is None:
            raise NoServer(f"robot {name} has no node running on this machine as this user")
        with connection:
            connection.sendall(frame(json.dumps({"call": call, "arguments": given}).encode()))
            reply = json.loads(read_frame(connection)[0])
    except (EOFError, OSError) as error:
        cause = "it or its driver is hung" if isinstance(error, TimeoutError) else error
        silence = f"the robot's server does not answer ({str(cause) or 'it has ended'})"
        raise ExploreClusterError(f"{silence}; {CUT_POWER}") from None
    if reply.get("error") in (RobotFault.__name__, RobotStopped.__name__):
        raise ExploreClusterError(f"{reply['message']}; {CUT_POWER}")
    if "error" in reply:
        raise ExploreClusterError(reply["message"])


def stop_robot(name: str, reason: str, folder: Path | None = None) -> None:
    """Returns once the arm is held. A hung server still carries out the order if it recovers."""
    folder = folder or state_folder(name)
    give_up = time.monotonic() + _STOP_PATIENCE_SECONDS
    # A server soon replaces a socket that was deleted.
    while not os.access(folder / SOCKET, os.F_OK) and time.monotonic() < give_up:
        time.sleep(_RETRY_SECONDS)
    try:
        order(name, "stop", _STOP_PATIENCE_SECONDS, folder=folder, reason=reason)
    except NoServer:
        raise NoServer(f"no server listens in {folder}; {CUT_POWER}") from None
