"""Joint position servos for Meta-World's arm.

Meta-World drags the hand with a weld constraint. We keep the weld for the reset, then turn it off
and drive the joints with servos, as on a real arm.
"""

import copy
import functools
from typing import Any

import mujoco
import numpy as np
from metaworld.env_dict import ALL_V3_ENVIRONMENTS

from explore_workers.robot.drivers.metaworld.views import add_cameras

JOINTS = [f"right_j{index}" for index in range(7)]
_GAINS = np.array([6000, 6000, 4000, 4000, 1500, 1500, 500])
_DAMPING = 0.03 * _GAINS
_ARMATURE = 2.5e-4 * _GAINS
# Meta-World narrows this joint, and its weld then pulls the joint past the narrowed limit.
_TRUE_UPPER_LIMIT_OF_J1 = 2.2736
_SERVO_GROUP = 1


def make_environment(task: str, seed: int) -> Any:
    """A task's environment, just reset. It is made anew, because a reset modifies its model."""
    environment = _with_servos(task)()
    environment._set_task_called, environment.seeded_rand_vec = True, True
    environment._freeze_rand_vec = environment._partially_observable = False
    del environment.sawyer_observation_space  # It was cached with the goal hidden.
    environment.max_path_length = np.inf  # The server counts the steps.
    environment.seed(seed)  # `reset(seed=…)` is ignored.
    environment.reset()
    environment.hand_over_to_servos()
    return environment


def arm_bodies(model: Any) -> list[int]:
    base = model.body("base").id
    return [body for body in range(model.nbody) if model.body_rootid[body] == base]


@functools.cache
def _with_servos(task: str) -> type:
    native = ALL_V3_ENVIRONMENTS[task]
    return type(native.__name__, (_Servos, native), {})


class _Servos:
    """A mixin for Meta-World's environment classes, which adds the servos."""

    model: Any
    data: Any
    fullpath: str

    def hand_over_to_servos(self) -> None:
        model, data = self.model, self.data
        freedoms = [model.joint(name).dofadr[0] for name in JOINTS]
        model.dof_damping[freedoms], model.dof_armature[freedoms] = _DAMPING, _ARMATURE
        model.body_gravcomp[arm_bodies(model)] = 1
        model.joint("right_j1").range[1] = _TRUE_UPPER_LIMIT_OF_J1
        model.opt.disableactuator = 0
        welds = model.eq_type == mujoco.mjtEq.mjEQ_WELD
        data.eq_active[welds & (model.eq_obj1id == model.body("mocap").id)] = 0
        data.qvel[freedoms] = 0
        self.targets[:] = [data.joint(name).qpos[0] for name in JOINTS]
        mujoco.mj_forward(model, data)

    @property
    def targets(self) -> Any:
        return self.data.ctrl[-len(JOINTS) :]

    def do_simulation(self, fingers: list[float], n_frames: int) -> None:
        self.data.ctrl[: len(fingers)] = fingers
        mujoco.mj_step(self.model, self.data, nstep=n_frames)

    def _initialize_simulation(self) -> tuple[Any, Any]:
        model = copy.copy(_compile(self.fullpath))
        return model, mujoco.MjData(model)


@functools.lru_cache(maxsize=2)
def _compile(path: str) -> Any:
    """The model with its servos switched off, so that a reset is exactly Meta-World's own."""
    spec = mujoco.MjSpec.from_file(path)
    for name, gain in zip(JOINTS, _GAINS, strict=True):
        servo = spec.add_actuator(name=name, target=name, trntype=mujoco.mjtTrn.mjTRN_JOINT)
        servo.group, servo.biastype = _SERVO_GROUP, mujoco.mjtBias.mjBIAS_AFFINE
        servo.gainprm[0], servo.biasprm[1] = gain, -gain
    spec.body("hand").gravcomp = 1  # MuJoCo skips compensation in a model compiled without any.
    add_cameras(spec)
    model = spec.compile()
    model.body_gravcomp[:] = 0
    model.opt.disableactuator = 1 << _SERVO_GROUP
    return model
