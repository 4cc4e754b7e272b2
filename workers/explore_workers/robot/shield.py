"""The shield, which checks each command against a robot's limits before the driver gets it.

It passes or refuses a command, and never edits one. It is not a certified safety system.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from explore_workers.robot.drivers import Kinematics
from explore_workers.robot.values import Arm, Box, Profile, Vector

TOLERANCE = 0.001
"""How far past its limit a joint or a gripper may be sent."""
_GRIPPER = Box([0], [1])

Rule = Literal["shape", "joint_limit", "workspace", "step"]
Locate = Callable[[str, Sequence[float]], Vector]
"""The position of an arm's hand, given the arm's name and its joints."""


@dataclass(frozen=True)
class Rejection:
    rule: Rule | str
    detail: str

    def __str__(self) -> str:
        return f"{self.rule}: {self.detail}"


class Shield(Protocol):
    def check(self, command: Sequence[float], pose: Sequence[float]) -> Rejection | None:
        """Why the command may not be sent to a robot measured at `pose`, if it may not."""

    def reset(self, last: Sequence[float] | None = None) -> None:
        """Forget the last command that passed. A restored snapshot supplies its own."""


@dataclass(frozen=True)
class _ArmPose:
    joints: Vector
    gripper: float | None
    hand: Vector | None


class ArmShield:
    """The shield for arms under joint position control.

    Without `locate`, it cannot check the workspace or the size of a hand's step.
    """

    def __init__(self, profile: Profile, locate: Locate | None = None) -> None:
        self._profile, self._locate = profile, locate
        self._last: list[_ArmPose] | None = None

    def reset(self, last: Sequence[float] | None = None) -> None:
        self._last = None if last is None else self._arm_poses(last)

    def check(self, command: Sequence[float], pose: Sequence[float]) -> Rejection | None:
        for name, numbers in (("command", command), ("measured pose", pose)):
            if fault := self._shape_problem(numbers):
                return Rejection("shape", f"the {name} {fault}")
        targets = self._arm_poses(command)
        rejection = next(self._rejections(targets, self._arm_poses(pose)), None)
        if rejection is None:
            self._last = targets
        return rejection

    def _shape_problem(self, numbers: Sequence[float]) -> str | None:
        if len(numbers) != self._profile.width:
            return f"has {len(numbers)} numbers, not {self._profile.width}"
        for index, number in enumerate(numbers):
            if not math.isfinite(number):
                return f"has {number} at index {index}"
        return None

    def _arm_poses(self, numbers: Sequence[float]) -> list[_ArmPose]:
        return [
            _ArmPose(joints, gripper, self._locate(arm.name, joints) if self._locate else None)
            for arm, joints, gripper in self._profile.split(numbers)
        ]

    def _rejections(self, targets: list[_ArmPose], poses: list[_ArmPose]) -> Iterator[Rejection]:
        arms = list(zip(self._profile.arms, targets, poses, strict=True))
        for arm, target, pose in arms:
            yield from _out_of_bounds(arm, target, pose)
        for index, (arm, target, pose) in enumerate(arms):
            too_far = self._oversized_step(arm, target, pose)
            if too_far is None:
                continue
            detail = f"{arm.name}: from the measured pose, {too_far}"
            if self._last is None:
                yield Rejection("step", detail)
            elif too_far := self._oversized_step(arm, target, self._last[index]):
                yield Rejection("step", f"{detail}; from the last target, {too_far}")

    def _oversized_step(self, arm: Arm, target: _ArmPose, origin: _ArmPose) -> str | None:
        most = self._profile.max_joint_step
        for name, to, start in zip(arm.joints, target.joints, origin.joints, strict=True):
            if abs(to - start) > most:
                return f"{name} would move {abs(to - start):.4f} rad, over the limit of {most:.4g}"
        most = self._profile.max_hand_step
        if target.hand and origin.hand and (distance := math.dist(target.hand, origin.hand)) > most:
            return f"the hand would move {distance:.4f} m, over the limit of {most:.4g}"
        return None


def shield_for(profile: Profile, kinematics: Kinematics | None) -> ArmShield:
    if kinematics is None:
        return ArmShield(profile)
    return ArmShield(profile, lambda arm, joints: kinematics.fk(arm, joints).position)


def _out_of_bounds(arm: Arm, target: _ArmPose, pose: _ArmPose) -> Iterator[Rejection]:
    for fault in _outside(arm.joints, arm.limits, TOLERANCE, target.joints, pose.joints):
        yield Rejection("joint_limit", f"{arm.name}: {fault} rad")
    if target.gripper is not None and pose.gripper is not None:
        for fault in _outside(["gripper"], _GRIPPER, TOLERANCE, [target.gripper], [pose.gripper]):
            yield Rejection("joint_limit", f"{arm.name}: {fault}")
    if arm.workspace and target.hand and pose.hand:
        for fault in _outside("xyz", arm.workspace, 0, target.hand, pose.hand):
            yield Rejection("workspace", f"{arm.name}: the hand's {fault} m")


def _outside(
    names: Sequence[str], box: Box, slack: float, target: Vector, pose: Vector
) -> Iterator[str]:
    """Describe each value of `target` that is outside the box.

    The bounds stretch to include the measured pose, so that an arm outside them can hold or
    retreat.
    """
    for name, low, high, wanted, now in zip(names, box.low, box.high, target, pose, strict=True):
        if not min(low - slack, now) <= wanted <= max(high + slack, now):
            yield f"{name} would be {wanted:.4f}, outside {low:.4g} to {high:.4g}"
