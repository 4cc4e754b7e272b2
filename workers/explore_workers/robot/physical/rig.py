"""A lab's robot, loaded from its profile: the driver, kinematics, and reset and judge functions."""

import math
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from explore_cluster.base.inputs import suggest
from explore_cluster.base.plugins import load_plugin
from explore_workers.robot.drivers import Kinematics, importing
from explore_workers.robot.drivers.lerobot import LeRobot
from explore_workers.robot.errors import BadSetup
from explore_workers.robot.physical.profile_file import PERSON, read_profile
from explore_workers.robot.values import Image, Vector


class Hardware(Protocol):
    """A lab's driver. It is called with the profile's options, and works in the profile's units."""

    motors: list[str]
    cameras: list[str]

    def connect(self) -> None: ...

    def read(self) -> Mapping[str, float]:
        """Each motor's measured position."""

    def send(self, targets: dict[str, float]) -> Mapping[str, float]:
        """Set each motor's target without waiting, and return the targets that took effect."""

    def images(self) -> Mapping[str, Any]:
        """Each camera's latest frame, as height × width × RGB bytes."""

    def disconnect(self) -> None:
        """It may drop the torque."""


class Rig:
    """A loaded profile. It acts as the server's `Driver`, converting the lab's units to ours.

    Constructing it touches no hardware, and raises `BadSetup` or `InputError` for a bad profile.
    """

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self.file = file = read_profile(path)
        self.profile = file.profile()
        sys.path.append(str(self.path.parent))
        with importing(f"the driver {file.driver}"):
            make = LeRobot if file.driver == "lerobot" else load_plugin(file.driver)
            self.hardware: Hardware = make(**file.options)
            self._check_names(list(self.hardware.motors), list(self.hardware.cameras))
        self.shield = getattr(self.hardware, "shield", None)
        self.kinematics = (
            self._kinematics(path.parent / file.kinematics) if file.kinematics else None
        )
        self.reset_scene, self.judge = _function(file.reset), _function(file.judge)

    def read(self) -> Vector:
        return self._pose(self.hardware.read(), "read")

    def send(self, command: Vector) -> Vector:
        return self._pose(self.hardware.send(self.file.from_pose(command)), "send")

    def observe(self, cameras: list[str], depth: bool) -> dict[str, Image]:
        frames, images = self.hardware.images() if cameras else {}, {}
        for name in cameras:
            rgb, camera = np.array(frames[name]), self.file.cameras[name]
            if rgb.dtype != np.uint8 or rgb.shape[2:] != (3,):
                raise ValueError(f"camera {name} gave {rgb.dtype} {rgb.shape}, not RGB bytes")
            images[name] = Image(rgb, camera.intrinsics, camera.camera_to_world)
        return images

    def _pose(self, readings: object, method: str) -> Vector:
        if not isinstance(readings, Mapping):
            raise ValueError(f"{method}() must return a number for each motor, by name")
        numbers = {m.name: float(readings.get(m.name, math.nan)) for m in self.file.motors}
        if bad := [name for name, number in numbers.items() if not math.isfinite(number)]:
            raise ValueError(f"{method}() returned no finite number for {', '.join(bad)}")
        return self.file.to_pose(numbers)

    def _check_names(self, motors: list[str], cameras: list[str]) -> None:
        listed = [motor.name for motor in self.file.motors]
        for kind, ours, known in (
            ("motor", listed, motors),
            ("camera", self.file.cameras, cameras),
        ):
            for name in ours:
                if name not in known:
                    raise BadSetup(f"the driver has no {kind} {name}; {suggest(name, known)}")

    def _kinematics(self, path: Path) -> Kinematics:
        with importing(f"the kinematics in {path}"):
            import mujoco

            from explore_workers.robot.kinematics import MujocoKinematics

            hands = {name: arm.hand for name, arm in self.file.arms.items()}
            model = mujoco.MjModel.from_xml_path(str(path))
            return MujocoKinematics(model, self.profile.arms, hands)


def _function(name: str) -> Callable[..., object] | None:
    if name == PERSON:
        return None
    with importing(f"the function {name}"):
        function: Callable[..., object] = load_plugin(name)
    if not callable(function):
        raise BadSetup(f"{name} is not a function")
    return function
