"""The file in which a lab describes its robot. Angles in it are in the robot's own `units`."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from explore_cluster.base.inputs import Options, read_toml, validate
from explore_workers.robot.values import Arm, Box, Profile, Vector

PERSON = "person"
_MOST_TURNS = 4


def _check_name(name: str) -> str:
    if not (name[:1].isalnum() and all(char.isalnum() or char in "._-" for char in name)):
        raise ValueError("use only letters, digits and . _ -, and start with a letter or digit")
    return name


def _word_or_plugin(word: str) -> AfterValidator:
    def check(name: str) -> str:
        if name != word and ":" not in name:
            raise ValueError(f'write "{word}", or name your own code as "module:attr"')
        return name

    return AfterValidator(check)


Name = Annotated[str, Field(max_length=63), AfterValidator(_check_name)]
Triple = Annotated[list[float], Field(min_length=3, max_length=3)]
Quadruple = Annotated[list[float], Field(min_length=4, max_length=4)]


class Motor(Options):
    name: Name
    """The driver's name for the motor."""
    home: float
    """Where each episode starts."""
    park: float
    """Where the arm can rest without torque."""

    @property
    def ends(self) -> tuple[float, float]:
        raise NotImplementedError

    def nearest(self, reading: float) -> float:
        low, high = self.ends
        return min(max(reading, low), high)

    @model_validator(mode="after")
    def _check(self) -> Self:
        low, high = self.ends
        if low >= high:
            raise ValueError(f"{self.name} has no room to move between {low:g} and {high:g}")
        for pose, value in (("home", self.home), ("park", self.park)):
            if not low <= value <= high:
                raise ValueError(f"{self.name}'s {pose}, {value:g}, is outside {low:g} to {high:g}")
        return self


class Joint(Motor):
    low: float
    """The joint's lower limit."""
    high: float
    """Its upper limit."""

    @property
    def ends(self) -> tuple[float, float]:
        return self.low, self.high


class Gripper(Motor):
    closed: float
    """The reading when it is closed."""
    open: float
    """The reading when it is open."""

    @property
    def ends(self) -> tuple[float, float]:
        return min(self.closed, self.open), max(self.closed, self.open)


class Workspace(Options):
    low: Triple
    """The least x, y and z, in metres."""
    high: Triple
    """The greatest."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if any(low >= high for low, high in zip(self.low, self.high, strict=True)):
            raise ValueError("each of x, y and z must be less in low than in high")
        return self


class ArmTable(Options):
    joints: list[Joint] = Field(min_length=1, max_length=32)
    """In the order of a command."""
    gripper: Gripper | None = None
    """Its values are in the driver's own scale."""
    hand: str = "hand"
    """The site in the MJCF file that lies between the fingertips."""
    workspace: Workspace | None = None
    """The box that the hand must stay in. It needs `kinematics`."""

    @property
    def motors(self) -> list[Joint | Gripper]:
        return [*self.joints, *filter(None, [self.gripper])]


class Camera(Options):
    intrinsics: Annotated[list[Triple], Field(min_length=3, max_length=3)] | None = None
    """The 3 × 3 camera matrix."""
    camera_to_world: Annotated[list[Quadruple], Field(min_length=4, max_length=4)] | None = None
    """Its 4 × 4 pose, with x right, y down and z ahead."""


class ProfileFile(Options):
    name: Name
    """The robot's name, and by default its node's."""
    driver: Annotated[str, _word_or_plugin("lerobot")]
    """`lerobot`, or your own as `module:attr`."""
    options: dict[str, Any] = {}
    """Keywords for the driver."""
    units: Literal["degrees", "radians"]
    """Those of the driver, and of every angle in this file."""
    rate_hz: float = Field(ge=1, le=1000)
    """Ticks a second."""
    max_steps: int = Field(default=3600, ge=1)
    """The most ticks in an episode."""
    max_joint_step: float | None = Field(default=None, gt=0)
    """The shield's limit on one command's change to a joint. If not set, 0.3 rad."""
    max_hand_step: float = Field(default=Profile.max_hand_step, gt=0)
    """The same for a hand, in metres."""
    travel_speed: float = Field(gt=0)
    """Units a second, on the way to `home` and `park`."""
    kinematics: str | None = None
    """An MJCF file whose joints have this profile's names."""
    reset: Annotated[str, _word_or_plugin(PERSON)]
    """`person`, or a function of `(task, seed)` that sets the scene."""
    judge: Annotated[str, _word_or_plugin(PERSON)]
    """`person`, or a function of `(task, images)` that says whether it succeeded."""
    tasks: dict[str, str] = Field(min_length=1)
    """Each task's instruction, by name."""
    cameras: dict[Name, Camera] = {}
    """The driver's cameras, by name."""
    arms: dict[Name, ArmTable] = Field(min_length=1, max_length=8)
    """The robot's arms, by name."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        names = [motor.name for motor in self.motors]
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"two motors are called {twice[0]}; use the driver's name for each")
        for name, arm in self.arms.items():
            if arm.workspace and not self.kinematics:
                raise ValueError(f"arms.{name}.workspace needs kinematics; name an MJCF file")
            for joint in arm.joints:
                if (joint.high - joint.low) * self.radians_per_unit > _MOST_TURNS * math.tau:
                    raise ValueError(f"{joint.name} spans over {_MOST_TURNS} turns; check units")
        return self

    @property
    def radians_per_unit(self) -> float:
        return math.radians(1) if self.units == "degrees" else 1

    @property
    def motors(self) -> list[Joint | Gripper]:
        """In the order of a command."""
        return [motor for arm in self.arms.values() for motor in arm.motors]

    def to_pose(self, readings: dict[str, float]) -> Vector:
        """From the robot's units to ours."""
        return [(readings[name] - zero) / unit for name, zero, unit in self._scales()]

    def from_pose(self, pose: Vector) -> dict[str, float]:
        scales = zip(pose, self._scales(), strict=True)
        return {name: zero + number * unit for number, (name, zero, unit) in scales}

    def pose(self, which: Literal["home", "park"]) -> Vector:
        return self.to_pose({motor.name: getattr(motor, which) for motor in self.motors})

    def profile(self) -> Profile:
        step = self.max_joint_step
        return Profile(
            name=self.name,
            arms=[self._arm(name, arm) for name, arm in self.arms.items()],
            rate_hz=self.rate_hz,
            max_steps=self.max_steps,
            max_joint_step=step * self.radians_per_unit if step else Profile.max_joint_step,
            max_hand_step=self.max_hand_step,
            cameras=list(self.cameras),
        )

    def _arm(self, name: str, arm: ArmTable) -> Arm:
        unit, box = self.radians_per_unit, arm.workspace
        limits = Box([j.low * unit for j in arm.joints], [j.high * unit for j in arm.joints])
        workspace = Box(box.low, box.high) if box else None
        return Arm(name, [j.name for j in arm.joints], limits, workspace, arm.gripper is not None)

    def _scales(self) -> list[tuple[str, float, float]]:
        """Each motor's name, offset and scale, where reading = offset + scale × our value."""
        return [
            (motor.name, motor.closed, motor.open - motor.closed)
            if isinstance(motor, Gripper)
            else (motor.name, 0, 1 / self.radians_per_unit)
            for motor in self.motors
        ]


def read_profile(path: Path) -> ProfileFile:
    return validate(ProfileFile, read_toml(path), path)
