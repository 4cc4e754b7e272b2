"""A slot's robot."""

import contextlib
from collections.abc import Iterator

from explore_cluster.kinds.episodes.experiment import RobotTable
from explore_workers.robot.control import Control


class Robots:
    """Gives each unit its robot: the node's physical one, or a simulator that units reuse."""

    def __init__(self, robot: RobotTable) -> None:
        self._robot = robot
        self._simulator: Control | None = None

    @contextlib.contextmanager
    def take(self, fence: int) -> Iterator[Control]:
        if self._robot.name:
            with Control.physical(self._robot.name, fence) as control:
                yield control
        else:
            driver, options = str(self._robot.simulator), self._robot.options
            self._simulator = self._simulator or Control.simulator(driver, options)
            yield self._simulator

    def discard(self) -> None:
        """Close the simulator after a fault, so that the next unit starts a new one."""
        if self._simulator:
            self._simulator.close()
        self._simulator = None
