"""The `aloha` driver."""

import logging
import os
from typing import Any

import mujoco
import numpy as np

from explore_cluster.base.inputs import suggest, validate
from explore_workers.robot.drivers import Kinematics, physics
from explore_workers.robot.drivers.aloha.options import AlohaOptions
from explore_workers.robot.drivers.aloha.tasks import INSTRUCTIONS
from explore_workers.robot.drivers.cameras import Cameras, NoGraphics
from explore_workers.robot.errors import BadSetup
from explore_workers.robot.kinematics import MujocoKinematics
from explore_workers.robot.values import Arm, Box, Image, Profile, Scene, Segmentation, Vector

# dm_control chooses a graphics library as it is imported. It is given none, as `Cameras` draws.
_library, os.environ["MUJOCO_GL"] = os.environ.get("MUJOCO_GL", ""), "disable"
try:
    from gym_aloha.constants import DT
    from gym_aloha.env import AlohaEnv
finally:
    os.environ["MUJOCO_GL"] = _library

_JOINTS = ("waist", "shoulder", "elbow", "forearm_roll", "wrist_angle", "wrist_rotate")
_HALF = 0.5**0.5
_DOWNWARD = {"left": [_HALF, 0, _HALF, 0], "right": [0, -_HALF, 0, _HALF]}
"""The arms face each other along x, and a hand's own x points out between its fingers."""
_WORKSPACE = Box([-0.6, 0.1, -0.01], [0.6, 0.9, 0.7])
_OBJECTS = {"box": "cube", "peg": "peg", "socket": "socket"}
_DONE = 4
"""The highest of gym-aloha's rewards, which it counts as success."""

log = logging.getLogger(__name__)


class Aloha:
    """A `Simulator`. A command is gym-aloha's own action, and has the same effect."""

    profile: Profile
    kinematics: Kinematics | None

    def __init__(self, **options: object) -> None:
        self._options = validate(AlohaOptions, options, "the aloha driver's options")
        self._cameras: Cameras | None = None
        self._notes: list[str] = []
        self._worlds: dict[str, Any] = {}
        mujoco.set_mju_user_warning(log.warning)  # or it writes a file in the working folder
        try:
            self._cameras = Cameras(self._options.image_size) if self._options.cameras else None
        except NoGraphics as lack:
            self._notes.append(str(lack))

    def reset(self, task: str, seed: int) -> str:
        if task not in INSTRUCTIONS:
            raise BadSetup(f'ALOHA has no task "{task}"; {suggest(task, INSTRUCTIONS)}')
        if task not in self._worlds:
            self._worlds[task] = _make(task)
        self._task, self._world, self._reward = task, self._worlds[task], 0.0
        self._world.reset(seed=seed)
        self._physics = self._world._env.physics
        self._model, self._data = self._physics.model.ptr, self._physics.data.ptr
        self._parts = _name_parts(self._model)
        self.profile = self._describe()
        hands = {side: f"cali_{side}_site1" for side in _DOWNWARD}
        self.kinematics = MujocoKinematics(self._model, self.profile.arms, hands)
        return INSTRUCTIONS[task]

    def read(self) -> Vector:
        pose: Vector = self._world._env.task.get_qpos(self._physics).tolist()
        return pose

    def send(self, command: Vector) -> Vector:
        _, self._reward, *_ = self._world.step(np.array(command))
        return command

    def succeeded(self) -> bool:
        return self._reward == _DONE

    def reward(self) -> float:
        return self._reward

    def native(self) -> dict[str, Any]:
        images = self.observe(self.profile.cameras, depth=False)
        pixels = {camera: image.rgb for camera, image in images.items()}
        return {"agent_pos": np.array(self.read()), "pixels": pixels}

    def observe(self, cameras: list[str], depth: bool) -> dict[str, Image]:
        scene, drawing = (self._task, self._model, self._data), self._cameras
        return {camera: drawing.image(*scene, camera, depth) for camera in cameras if drawing}

    def segment(self, camera: str) -> Segmentation:
        assert self._cameras
        bodies = self._cameras.bodies(self._task, self._model, self._data, camera)
        return physics.segmentation_of(bodies, self._parts)

    def scene(self) -> Scene:
        places = zip(self._parts, self._data.xpos.tolist(), strict=True)
        objects = {name: place for name, place in places if name in _OBJECTS.values()}
        return Scene(objects, None, physics.contacts_of(self._model, self._data, self._parts))

    def snapshot(self) -> bytes:
        return physics.take_snapshot(self._model, self._data, [[self._reward]])

    def restore(self, snapshot: bytes) -> None:
        (self._reward,) = physics.restore_snapshot(self._model, self._data, snapshot).tolist()

    def _describe(self) -> Profile:
        arms = []
        for side, downward in _DOWNWARD.items():
            joints = [f"vx300s_{side}/{joint}" for joint in _JOINTS]
            low, high = np.array([self._model.joint(name).range for name in joints]).T.tolist()
            arms.append(Arm(side, joints, Box(low, high), _WORKSPACE, downward=downward))
        return Profile(
            name="aloha",
            arms=arms,
            rate_hz=round(1 / DT),
            max_steps=self._options.max_steps,
            cameras=list(self._options.cameras) if self._cameras else [],
            notes=self._notes,
        )


def _make(task: str) -> Any:
    """gym-aloha's environment, less the three images that it would draw at every step."""
    world = AlohaEnv(task.replace("-", "_"))
    world._env.task.get_observation = lambda _: {}
    world._format_raw_obs = lambda _: None
    quality = world._env.physics.model.vis.quality
    quality.shadowsize = quality.offsamples = 0
    return world


def _name_parts(model: Any) -> list[str]:
    """Each body's name in contacts and segmentations, like `left_arm` or `left_fingers`."""
    names = []
    for body in map(model.body, range(model.nbody)):
        side = body.name.removeprefix("vx300s_").partition("/")[0]
        if side in _DOWNWARD:
            names.append(f"{side}_fingers" if body.name.endswith("finger_link") else f"{side}_arm")
        else:
            names.append(_OBJECTS.get(body.name, body.name))
    return names
