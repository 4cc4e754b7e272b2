"""Forward and inverse kinematics from a MuJoCo model."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import mujoco
import numpy as np
from numpy.typing import NDArray

from explore_workers.robot.values import Arm, Hand, Solution, Vector

Array = NDArray[np.float64]

_MAX_ITERATIONS = 40
_CLOSE_ENOUGH = 1e-4
_DAMPING, _HOPELESS_DAMPING = 0.02, 1.0
# An iteration is accepted only if it leaves at most this share of the squared error.
_WORTHWHILE = 0.98
_LONGEST_STRIDE = 0.2
# An error of one radian weighs as much as one of this many metres.
_METRES_PER_RADIAN = 0.3


class MujocoKinematics:
    """Kinematics on a private `MjData`, so that solving disturbs no simulation.

    `hands` maps each arm's name to the MuJoCo site of its hand.
    """

    def __init__(self, model: Any, arms: Sequence[Arm], hands: Mapping[str, str]) -> None:
        data = mujoco.MjData(model)
        self._chains = {arm.name: _Chain(model, data, arm, hands[arm.name]) for arm in arms}

    def fk(self, arm: str, joints: Sequence[float]) -> Hand:
        position, orientation = self._chains[arm].place(joints)
        return Hand(position.tolist(), orientation.tolist())

    def ik(
        self,
        arm: str,
        position: Vector,
        orientation: Vector | None,
        start: Vector,
        max_step: float = math.inf,
    ) -> Solution:
        chain, goal = self._chains[arm], np.array(position)
        joints = np.clip(start, *chain.limits)
        room = np.clip([joints - max_step, joints + max_step], *chain.limits)
        turn = None if orientation is None else np.array(orientation) / np.linalg.norm(orientation)
        joints = chain.descend(joints, room, goal, turn)
        if turn is not None:  # An arm that cannot have both gives up the orientation.
            joints = chain.descend(joints, room, goal, None)
        error = chain.error(joints, goal, turn)
        angle = float(np.linalg.norm(error[3:])) / _METRES_PER_RADIAN
        return Solution(joints.tolist(), float(np.linalg.norm(error[:3])), angle)


class _Chain:
    """One arm's joints, and the solver for them. `turn` is a goal's orientation, if it has one."""

    def __init__(self, model: Any, data: Any, arm: Arm, site: str) -> None:
        self._model, self._data, self._site = model, data, data.site(site)
        self._positions = np.array([model.joint(name).qposadr[0] for name in arm.joints])
        self._freedoms = np.array([model.joint(name).dofadr[0] for name in arm.joints])
        self.limits = np.array([arm.limits.low, arm.limits.high])

    def place(self, joints: Sequence[float] | Array) -> tuple[Array, Array]:
        self._data.qpos[self._positions] = joints
        mujoco.mj_kinematics(self._model, self._data)
        orientation = np.empty(4)
        mujoco.mju_mat2Quat(orientation, self._site.xmat)
        return self._site.xpos, orientation

    def error(self, joints: Array, goal: Array, turn: Array | None) -> Array:
        position, orientation = self.place(joints)
        if turn is None:
            return goal - position
        local = np.empty(3)
        mujoco.mju_subQuat(local, turn, orientation)
        rotation = self._site.xmat.reshape(3, 3) @ local
        return np.concatenate([goal - position, rotation * _METRES_PER_RADIAN])

    def descend(self, joints: Array, room: Array, goal: Array, turn: Array | None) -> Array:
        """Damped least squares within the bounds `room`. Damping doubles after a useless step."""
        error, damping = self.error(joints, goal, turn), _DAMPING
        jacobian = self._jacobian()[: len(error)]
        for _ in range(_MAX_ITERATIONS):
            if error @ error < _CLOSE_ENOUGH**2 or damping > _HOPELESS_DAMPING:
                break
            tried = _stride(joints, room, jacobian.copy(), error, damping)
            left = self.error(tried, goal, turn)
            if left @ left < _WORTHWHILE * (error @ error):
                joints, error, jacobian = tried, left, self._jacobian()[: len(error)]
            else:
                damping *= 2
        return joints

    def _jacobian(self) -> Array:
        whole = np.empty((6, self._model.nv))
        mujoco.mj_comPos(self._model, self._data)
        mujoco.mj_jacSite(self._model, self._data, whole[:3], whole[3:], self._site.id)
        whole[3:] *= _METRES_PER_RADIAN
        return whole[:, self._freedoms]


def _stride(joints: Array, room: Array, jacobian: Array, error: Array, damping: float) -> Array:
    """The joints after one solver step. One at its limit is left out, so that others make up."""
    (low, high), diagonal = room, damping**2 * np.eye(len(error))
    while True:
        stride = jacobian.T @ np.linalg.solve(jacobian @ jacobian.T + diagonal, error)
        stuck = ((joints <= low) & (stride < 0)) | ((joints >= high) & (stride > 0))
        if not stuck.any():
            break
        jacobian[:, stuck] = 0
    stride *= _LONGEST_STRIDE / max(_LONGEST_STRIDE, np.abs(stride).max())
    moved: Array = np.clip(joints + stride, low, high)
    return moved
