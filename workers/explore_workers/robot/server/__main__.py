"""A simulator's server: `python -m explore_workers.robot.server SOCKET_FD DRIVER OPTIONS_JSON`.

It says on the socket whether it could start, and then serves the runner at the other end.
"""

import json
import socket
import sys

from explore_cluster.base.errors import InputError, describe
from explore_workers.robot import wire
from explore_workers.robot.drivers import load_driver
from explore_workers.robot.errors import BadSetup
from explore_workers.robot.server.connections import RunnerPeer, refusal
from explore_workers.robot.server.simulated import SimulatedRobot


def main() -> None:
    descriptor, driver, options = sys.argv[1:]
    del sys.argv[1:]  # A driver may read arguments of its own.
    connection = socket.socket(fileno=int(descriptor))
    sys.path.append("")  # A driver may be a module in the run's folder.
    try:
        simulator = load_driver(driver)(**json.loads(options))
    except (BadSetup, InputError) as error:
        wire.send(connection, refusal(error))
    except Exception as error:
        wire.send(connection, refusal(BadSetup(f"the driver {driver} failed: {describe(error)}")))
    else:
        wire.send(connection, {"result": None})
        RunnerPeer(SimulatedRobot(simulator), connection).serve()


if __name__ == "__main__":
    main()
