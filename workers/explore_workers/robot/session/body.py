"""The robot's last state, and commands that change a part of it."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from explore_workers.robot.client import Robot
from explore_workers.robot.values import Arm, Hand, State, Vector

_PARTS = ("position", "orientation", "joints", "gripper", "arm")


class Body:
    """Caches the robot's latest state, and builds whole commands from changes to one arm."""

    def __init__(self, robot: Robot) -> None:
        self._robot, self.episode, self.state = robot, robot.episode(), robot.state()
        self.profile = self.episode.profile
        self.rate_hz = self.profile.rate_hz
        # Near a singularity, a small step of the hand would otherwise be a leap of a joint.
        self._stride = self.profile.max_joint_step / 3

    def refresh(self) -> None:
        """Read the state again: a physical robot may have settled or been pushed since."""
        self.state = self._robot.state()

    def tick(self, command: Vector) -> State:
        self.state = self._robot.tick(command)
        return self.state

    def ticks(self, seconds: float) -> int:
        return max(1, math.ceil(seconds * self.rate_hz - 1e-9))

    def arm(self, name: str | None) -> Arm:
        arms = self.profile.arms
        for arm in arms:
            if arm.name == name or (name is None and len(arms) == 1):
                return arm
        raise ValueError(f"give arm= one of: {', '.join(arm.name for arm in arms)}")

    def hand(self, name: str | None) -> Hand:
        """An arm's measured hand pose."""
        hand = self.state.arms[self.arm(name).name].hand
        if hand is None:
            raise ValueError("this robot has no kinematics, so its hand's position is not known")
        return hand

    def target(self, name: str | None) -> tuple[Vector, float | None]:
        """An arm's joints and gripper in the last command."""
        chosen, parts = self.arm(name), self.profile.split(self.state.target)
        return next((joints, gripper) for arm, joints, gripper in parts if arm is chosen)

    def aim(self, name: str | None) -> Hand:
        """Where the last command puts the hand."""
        return self._robot.fk(self.target(name)[0], arm=self.arm(name).name)

    def measured(self, gripper: float | None = None) -> Vector:
        """A command to stay at the measured joints. A gripper keeps its target, and so its grip."""
        command: Vector = []
        for arm, _, grip in self.profile.split(self.state.target):
            command += self.state.arms[arm.name].joints
            if grip is not None:
                command.append(grip if gripper is None else gripper)
        return command

    def command(
        self,
        arm: str | None = None,
        *,
        position: Any = None,
        orientation: Any = None,
        joints: Any = None,
        gripper: float | None = None,
    ) -> Vector:
        """The last command, with these parts of one arm's changed."""
        chosen = self.arm(arm)
        if position is not None or orientation is not None:
            if position is None or orientation is None:
                aim = self.aim(arm)
                position = aim.position if position is None else position
                orientation = aim.orientation if orientation is None else orientation
            place = vector(position, 3, "a position"), vector(orientation, 4, "an orientation")
            joints = self._robot.ik(*place, arm=chosen.name, max_step=self._stride).joints
        if gripper is not None and not chosen.has_gripper:
            raise ValueError(f"{chosen.name} has no gripper")
        command: Vector = []
        for each, held, grip in self.profile.split(self.state.target):
            if each is chosen:
                held = held if joints is None else vector(joints, len(held), "joints")
                grip = grip if gripper is None else float(gripper)
            command += held if grip is None else [*held, grip]
        return command

    def read_action(self, action: Any) -> Vector:
        """Turn an action into a command. A list is used as it is; a dict names parts to change."""
        if not isinstance(action, Mapping):
            return [float(number) for number in action]
        if unknown := [name for name in action if name not in _PARTS]:
            raise ValueError(f"an action has no {unknown[0]!r:.60}; use {', '.join(_PARTS)}")
        return self.command(**action)


def vector(given: Any, size: int, what: str) -> Vector:
    try:
        numbers = np.array(given, dtype=float)
    except (TypeError, ValueError):
        numbers = np.empty(0)
    if numbers.shape != (size,) or not np.isfinite(numbers).all():
        raise ValueError(f"{what} must be {size} finite numbers, not {given!r:.80}")
    return [*map(float, numbers)]
