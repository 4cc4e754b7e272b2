"""The `metaworld` driver."""

import logging
import warnings
from typing import Any, cast

import mujoco
import numpy as np
from metaworld.policies import ENV_POLICY_MAP

from explore_cluster.base.inputs import suggest, validate
from explore_workers.robot.drivers import Kinematics, physics
from explore_workers.robot.drivers.cameras import Cameras, NoGraphics
from explore_workers.robot.drivers.metaworld.options import MetaWorldOptions
from explore_workers.robot.drivers.metaworld.servos import JOINTS, arm_bodies, make_environment
from explore_workers.robot.drivers.metaworld.tasks import INSTRUCTIONS
from explore_workers.robot.errors import BadSetup
from explore_workers.robot.kinematics import MujocoKinematics
from explore_workers.robot.values import (
    Advice,
    Arm,
    Box,
    Hand,
    Image,
    Profile,
    Scene,
    Segmentation,
    Vector,
)

ARM = "arm"
_HAND_SITE = "endEffector"
_DOWN = [0.5**0.5, 0.0, 0.5**0.5, 0.0]
# Meta-World steers a point 4 cm above the fingertips, and keeps it in a box that we widen a little.
_TO_FINGERTIPS = np.array([0, 0, -0.04])
_MARGIN = np.array([0.025, 0.025, 0.01])
_FINGERS = {
    "leftclaw": "left_finger",
    "leftpad": "left_finger",
    "rightclaw": "right_finger",
    "rightpad": "right_finger",
}

log = logging.getLogger(__name__)


class MetaWorld:
    """A `Simulator`. Its gripper is driven by force: below 0.5 it closes, harder if lower."""

    profile: Profile
    kinematics: Kinematics | None

    def __init__(self, **options: object) -> None:
        self._options = validate(MetaWorldOptions, options, "the metaworld driver's options")
        self._cameras: Cameras | None = None
        self._notes: list[str] = []
        mujoco.set_mju_user_warning(log.warning)  # or it writes a file in the working folder
        warnings.filterwarnings("ignore", module="metaworld.policies")
        try:
            self._cameras = Cameras(self._options.image_size) if self._options.cameras else None
        except NoGraphics as lack:
            self._notes.append(str(lack))

    def reset(self, task: str, seed: int) -> str:
        if task not in INSTRUCTIONS:
            raise BadSetup(f'Meta-World has no task "{task}"; {suggest(task, INSTRUCTIONS)}')
        self._task, self._expert = task, cast(Any, ENV_POLICY_MAP[task])()
        self._world: Any = make_environment(task, seed)
        self._model, self._data = self._world.model, self._world.data
        self._positions = np.array([self._model.joint(name).qposadr[0] for name in JOINTS])
        self._observation, self._success = self._world._get_obs(), False
        self._parts = _name_parts(self._model)
        self.profile = self._describe()
        self.kinematics = MujocoKinematics(self._model, self.profile.arms, {ARM: _HAND_SITE})
        return INSTRUCTIONS[task]

    def read(self) -> Vector:
        return [*self._data.qpos[self._positions].tolist(), float(self._observation[3])]

    def send(self, command: Vector) -> Vector:
        self._world.targets[:] = command[:-1]
        action = np.array([0, 0, 0, 1 - 2 * command[-1]])
        self._observation, self._reward, _, _, facts = self._world.step(action)
        self._success = bool(facts["success"])
        if self._data.warning[mujoco.mjtWarning.mjWARN_BADQACC].number:
            raise ArithmeticError("the simulation became unstable")
        return command

    def succeeded(self) -> bool:
        return self._success

    def native(self) -> Any:
        return self._observation

    def reward(self) -> float:
        return float(self._reward)

    def observe(self, cameras: list[str], depth: bool) -> dict[str, Image]:
        assert self._cameras
        scene = self._task, self._model, self._data
        return {camera: self._cameras.image(*scene, camera, depth) for camera in cameras}

    def segment(self, camera: str) -> Segmentation:
        assert self._cameras
        bodies = self._cameras.bodies(self._task, self._model, self._data, camera)
        return physics.segmentation_of(bodies, self._parts)

    def scene(self) -> Scene:
        positions = self._world._get_pos_objects().reshape(-1, 3).tolist()
        return Scene(
            objects=dict(zip(("object", "second_object"), positions, strict=False)),
            goal=self._observation[-3:].tolist(),
            contacts=physics.contacts_of(self._model, self._data, self._parts),
        )

    def expert(self) -> Advice:
        """The scripted expert's next move.

        Its action is an offset. Meta-World adds that to the point that drags the hand; we add it to
        the hand's last target.
        """
        assert self.kinematics
        world = self._world
        action = self._expert.get_action(self._observation.copy()).astype(float).clip(-1, 1)
        last = self.kinematics.fk(ARM, world.targets).position
        position = np.clip(
            last + action[:3] * world.action_scale,
            world.mocap_low + _TO_FINGERTIPS,
            world.mocap_high + _TO_FINGERTIPS,
        )
        return Advice(Hand(position.tolist(), _DOWN), gripper=float(1 - action[3]) / 2)

    def snapshot(self) -> bytes:
        counts = [self._world.curr_path_length, self._success]
        own = counts, self._observation, self._world._prev_obs
        return physics.take_snapshot(self._model, self._data, own)

    def restore(self, snapshot: bytes) -> None:
        own = physics.restore_snapshot(self._model, self._data, snapshot)
        counts, observation, previous = np.split(own, [2, 2 + len(self._observation)])
        self._world.curr_path_length, self._success = int(counts[0]), bool(counts[1])
        self._observation, self._world._prev_obs = observation, previous

    def _describe(self) -> Profile:
        low, high = np.array([self._model.joint(name).range for name in JOINTS]).T.tolist()
        workspace = Box(
            (self._world.mocap_low + _TO_FINGERTIPS - _MARGIN).round(6).tolist(),
            (self._world.mocap_high + _TO_FINGERTIPS + _MARGIN).round(6).tolist(),
        )
        return Profile(
            name="metaworld",
            arms=[Arm(ARM, JOINTS, Box(low, high), workspace)],
            rate_hz=round(1 / self._world.dt),
            max_steps=self._options.max_steps,
            cameras=list(self._options.cameras) if self._cameras else [],
            notes=self._notes,
        )


def _name_parts(model: Any) -> list[str]:
    """Each body's name in contacts and segmentations. An unnamed body takes its parent's name."""
    robot, names = set(arm_bodies(model)), list[str]()
    for body in range(model.nbody):
        name = model.body(body).name or names[model.body_parentid[body]]
        names.append(_FINGERS.get(name, ARM) if body in robot else name)
    return names
