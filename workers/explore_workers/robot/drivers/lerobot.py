"""The `lerobot` driver. It takes any object with the methods of LeRobot's `Robot`.

LeRobot ties an arm to its cameras: `get_observation` reads them all, and `send_action` and
`disconnect` refuse to run while one is disconnected. A failed camera must not prevent a hold or a
park, so the cameras are hidden from the robot during those calls.
"""

import contextlib
import math
from collections.abc import Iterator, Mapping
from typing import Any

from explore_cluster.base.plugins import load_plugin
from explore_workers.robot.drivers import importing
from explore_workers.robot.errors import BadSetup

_POSITION = ".pos"
_SAME_READING = 0.5  # A servo at rest may differ by a few counts from one read to the next.


class LeRobot:
    """Adapts a LeRobot robot to the `Hardware` protocol.

    `robot` is the `module:attr` that makes the LeRobot object from the other options.
    """

    def __init__(self, robot: str, **options: object) -> None:
        with importing(f"the LeRobot robot {robot}"):
            self._robot: Any = load_plugin(robot)(**options)
        self.motors = list(_positions(self._robot.action_features))
        self.cameras = [
            name
            for name, shape in self._robot.observation_features.items()
            if isinstance(shape, tuple) and shape[2:] == (3,)
        ]
        self._bus_agrees = False

    def connect(self) -> None:
        try:
            self._robot.connect(calibrate=False)  # Calibration asks questions on a terminal.
            calibrated = self._robot.is_calibrated
        except BaseException:
            self._undo_connect()
            raise
        if not calibrated:
            self.disconnect()
            raise BadSetup("the robot is not calibrated; run lerobot-calibrate with the same id")
        self._bus_agrees = False
        with contextlib.suppress(Exception):  # Not every robot has one bus, in the same units.
            observed, direct = self.read(), self._read_bus()
            self._bus_agrees = all(
                math.isclose(observed[motor], direct[motor], abs_tol=_SAME_READING)
                for motor in self.motors
            )

    def read(self) -> dict[str, float]:
        try:
            with self._without_cameras():
                return _positions(self._robot.get_observation())
        except Exception:
            if not self._bus_agrees:
                raise
            return self._read_bus()  # What failed may be a sensor that is not among `cameras`.

    def send(self, targets: dict[str, float]) -> dict[str, float]:
        action = {name + _POSITION: target for name, target in targets.items()}
        with self._without_cameras():
            return _positions(self._robot.send_action(action))

    def images(self) -> dict[str, Any]:
        observation = self._robot.get_observation()
        return {camera: observation[camera] for camera in self.cameras}

    def disconnect(self) -> None:
        try:
            with self._without_cameras():
                self._robot.disconnect()
        finally:
            self._disconnect_cameras()

    def _read_bus(self) -> dict[str, float]:
        return dict(self._robot.bus.sync_read("Present_Position"))

    def _undo_connect(self) -> None:
        """Close what a failed `connect` left open, which LeRobot would refuse to open again."""
        buses = self._parts("bus")
        for bus in buses:
            with contextlib.suppress(Exception):
                bus.disconnect(False)  # The torque stays as it is: the arm may be holding a pose.
        with contextlib.suppress(Exception), self._without_cameras():
            if not buses or self._robot.is_connected:
                self._robot.disconnect()
        self._disconnect_cameras()

    def _disconnect_cameras(self) -> None:
        for table in self._camera_tables():
            for camera in table.values():
                with contextlib.suppress(Exception):  # One that is not connected raises.
                    camera.disconnect()

    @contextlib.contextmanager
    def _without_cameras(self) -> Iterator[None]:
        saved = [(table, dict(table)) for table in self._camera_tables()]
        for table, _ in saved:
            table.clear()
        try:
            yield
        finally:
            for table, cameras in saved:
                table.update(cameras)

    def _camera_tables(self) -> list[dict[str, Any]]:
        return [table for table in self._parts("cameras") if isinstance(table, dict)]

    def _parts(self, name: str) -> list[Any]:
        """This attribute of the robot, and of each arm if it is one of LeRobot's bimanual ones."""
        arms = [getattr(self._robot, side, None) for side in ("left_arm", "right_arm")]
        parts = [getattr(owner, name, None) for owner in (self._robot, *arms)]
        return [part for part in parts if part is not None]


def _positions(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {k.removesuffix(_POSITION): v for k, v in fields.items() if k.endswith(_POSITION)}
