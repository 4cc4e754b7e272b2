"""Picking and placing. Each stops at the first of its motions that is not `ok`."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from explore_workers.robot.session.body import vector
from explore_workers.robot.session.core import Session
from explore_workers.robot.session.events import Trace
from explore_workers.robot.session.registry import BUILT_IN, bind, skill
from explore_workers.robot.session.skills.perception import locate


@skill("composite", embodiment=["kinematics", "gripper"])
def pick(session: Session, target: Any, *, height: float = 0.08, arm: str | None = None) -> Trace:
    """Grasp from above at [x, y, z], or at a thing that locate can find, and lift by `height`."""
    move, gripper = _bound(session, "move"), _bound(session, "gripper")
    spot = _spot(session, target)
    above = np.add(spot, [0, 0, height])
    downward = session.body.arm(arm).downward
    return (
        gripper(1, arm=arm)
        and move(above, *[downward] if downward else [], arm=arm)
        and move(spot, arm=arm)
        and gripper(0, arm=arm)
        and move(above, arm=arm)
    )


@skill("composite", embodiment=["kinematics", "gripper"])
def place(
    session: Session,
    target: Any,
    *,
    height: float = 0.04,
    release: bool = True,
    arm: str | None = None,
) -> Trace:
    """Carry what is held to `height` above the target, lower it there, and let go if `release`."""
    move, gripper = _bound(session, "move"), _bound(session, "gripper")
    spot = _spot(session, target)
    above = np.add(spot, [0, 0, height])
    lowered = move(above, arm=arm) and move(spot, arm=arm)
    return gripper(1, arm=arm) if lowered and release else lowered


def _bound(session: Session, name: str) -> Callable[..., Trace]:
    """A built-in skill as a program would call it, so that each step records its own trace."""
    return bind(BUILT_IN.skills[name], session, built_in=True)


def _spot(session: Session, target: Any) -> NDArray[np.float64]:
    if isinstance(target, str) and "locator" in session.setup.services:
        return locate(session, target)
    return np.array(vector(target, 3, "the target"))
