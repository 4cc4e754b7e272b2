"""What drivers and servers return. The kernel imports this module, so it has no pydantic."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from explore_cluster.kinds.episodes.names import Privilege

Vector = list[float]


@dataclass(frozen=True)
class Box:
    low: Vector
    high: Vector


@dataclass(frozen=True)
class Arm:
    name: str
    joints: list[str]
    limits: Box
    workspace: Box | None = None
    """Where the hand may go. Only an arm with kinematics can have one."""
    has_gripper: bool = True
    downward: Vector | None = None
    """The orientation in which `pick` grasps from above, unless the hand is always held so."""

    @property
    def width(self) -> int:
        return len(self.joints) + self.has_gripper


@dataclass(frozen=True)
class Profile:
    """A robot's shape and limits."""

    name: str
    arms: list[Arm]
    rate_hz: float
    max_steps: int
    max_joint_step: float = 0.3
    max_hand_step: float = 0.25
    cameras: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What a user should be told, such as why there are no cameras."""

    @property
    def width(self) -> int:
        """The length of a command."""
        return sum(arm.width for arm in self.arms)

    @property
    def columns(self) -> list[str]:
        """What each number of a command is for."""
        return [
            name
            for arm in self.arms
            for name in arm.joints + [f"{arm.name}'s gripper"] * arm.has_gripper
        ]

    def split(self, command: Sequence[float]) -> Iterator[tuple[Arm, Vector, float | None]]:
        """Each arm, with its joints and its gripper in a command or a pose."""
        start = 0
        for arm in self.arms:
            end = start + len(arm.joints)
            yield arm, list(command[start:end]), command[end] if arm.has_gripper else None
            start += arm.width


@dataclass(frozen=True)
class Hand:
    """The point between the fingertips."""

    position: Vector
    orientation: Vector


@dataclass(frozen=True)
class ArmState:
    joints: Vector
    gripper: float | None
    hand: Hand | None
    """None without kinematics."""


@dataclass(frozen=True)
class State:
    episode: str
    step: int
    ended: bool
    arms: dict[str, ArmState]
    """Each arm's measured state, by name."""
    target: Vector
    """The last command that passed, or before any, the pose."""
    clamped: str | None = None
    """How the robot's own controller changed the last command, if it did."""


@dataclass(frozen=True)
class Solution:
    """The closest joints that inverse kinematics found, and how far they are from the goal."""

    joints: Vector
    position_error: float
    orientation_error: float


@dataclass(frozen=True, eq=False)
class Image:
    rgb: NDArray[np.uint8]
    intrinsics: list[Vector] | None = None
    """3 × 3. Pixel (0, 0) is the middle of the top left one."""
    camera_to_world: list[Vector] | None = None
    """4 × 4. The camera's x is right, its y down and its z ahead."""
    depth: NDArray[np.float32] | None = None
    """Along the camera's z."""


@dataclass(frozen=True, eq=False)
class Segmentation:
    labels: NDArray[np.int16]
    """For each pixel, an index into `names`."""
    names: list[str]


@dataclass(frozen=True)
class Scene:
    objects: dict[str, Vector]
    """The position of each thing that the task is about."""
    goal: Vector | None
    contacts: list[list[str]]
    """Sorted pairs of the parts that touch."""


@dataclass(frozen=True)
class Advice:
    """Where a policy would send the hand in the next tick."""

    hand: Hand
    gripper: float


@dataclass(frozen=True)
class Prediction:
    """Where a list of commands would lead. It stops short at a rejection or the episode's end."""

    state: State
    scene: Scene | None
    stopped: str | None


@dataclass(frozen=True)
class Episode:
    id: str
    task: str
    seed: int
    instruction: str
    profile: Profile
    has_kinematics: bool
    privileges: list[Privilege]


@dataclass(frozen=True)
class EpisodeOutcome:
    success: bool
    """In a simulator, whether the task was done at any step, which is how Meta-World counts."""
    first_success_step: int | None
    steps: int
    shield_rejections: int
    privileges_used: list[Privilege]
    reward: float | None = None
    """The sum over the steps, in a simulator that gives one."""
