"""One episode in a Gymnasium environment, stepped exactly as a plain loop would step it."""

import hashlib
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np

from explore_cluster.base.errors import describe
from explore_cluster.base.methods import Method
from explore_cluster.kinds.episodes.records import EpisodeSummary
from explore_workers.robot.drivers.graphics import REMEDY
from explore_workers.robot.drivers.gymnasium.shield import SpaceShield
from explore_workers.robot.errors import BadSetup, RobotFault, ShieldRejected
from explore_workers.robot.values import Image

_USUAL_RATE_HZ = 30
_CAMERA = "render"


class GymnasiumWorld:
    """A `World`. `success` is the function of `robot.success`, if there is one."""

    def __init__(
        self, env: gymnasium.Env[Any, Any], seed: int, instruction: str, success: Method | None
    ) -> None:
        self._env, self._success, self.instruction = env, success, instruction
        self._shield = SpaceShield(env.action_space)
        self.rate_hz = float(env.metadata.get("render_fps") or _USUAL_RATE_HZ)
        self.steps, self.ended, self.notes = 0, False, list[str]()
        self._reward, self._out_of_range = 0.0, 0
        self._first_success: int | None = None
        self._is_judged, self._can_draw = success is not None, True
        try:
            self._native, _ = env.reset(seed=seed)
        except Exception as error:
            raise _fault(error) from error
        self._start = hashlib.sha256(b"".join(_bytes_of(self._native))).hexdigest()

    def state(self) -> None:
        """It has no arms that we know of."""

    def native(self) -> Any:
        return self._native

    def images(self) -> dict[str, Image]:
        if self._can_draw:
            try:
                rgb = np.asarray(self._env.render() if self._env.render_mode == "rgb_array" else ())
                if rgb.ndim == 3 and rgb.shape[2] >= 3:
                    return {_CAMERA: Image(rgb[..., :3].astype(np.uint8))}
                why = "it has no render mode rgb_array"
            except Exception as error:
                why = REMEDY if "MUJOCO_GL" in str(error) else describe(error)
            self._can_draw = False
            self.notes.append(f"there is no video, as the environment cannot draw itself ({why})")
        return {}

    def picture(self) -> dict[str, Image]:
        return self.images()

    def split(self, given: Any) -> Sequence[Any]:
        return self._shield.split(given)

    def step(self, action: Any) -> None:
        action, in_range = self._shield.check(action)
        try:
            self._native, reward, terminated, truncated, info = self._env.step(action)
            self._reward += float(reward)
        except Exception as error:
            if in_range or isinstance(error, OSError | MemoryError):
                raise _fault(error) from error
            raise ShieldRejected(
                f"range: {action!r:.120} is outside the action space, and the environment "
                f"raised {describe(error)}"
            ) from None
        self.steps, self.ended = self.steps + 1, terminated or truncated
        self._out_of_range += not in_range
        if self._success:
            done = self._ask_function(self._success, reward, terminated, truncated, info)
        else:
            done = bool(info.get("is_success") or info.get("success"))
            self._is_judged = self._is_judged or "is_success" in info or "success" in info
        if done and self._first_success is None:
            self._first_success = self.steps

    def succeeded(self) -> bool:
        return self._first_success is not None

    def judge(self, summary: EpisodeSummary) -> None:
        if self.ended and not self._is_judged:
            raise BadSetup(
                f'{summary.task} gives neither info["is_success"] nor info["success"], so nothing '
                "says whether a policy succeeded; name a function in robot.success"
            )
        summary.success, summary.first_success_step = self.succeeded(), self._first_success
        summary.reward = self._reward if math.isfinite(self._reward) else None
        summary.out_of_range_actions = self._out_of_range
        summary.first_observation_sha256 = self._start

    def _ask_function(
        self, success: Method, reward: object, terminated: bool, truncated: bool, info: object
    ) -> bool:
        step = {"reward": reward, "terminated": terminated, "truncated": truncated, "info": info}
        try:
            return bool(success(observation=self._native, env=self._env, **step))
        except Exception as error:
            raise BadSetup(
                f"robot.success failed: {describe(error)}; its parameters may be any of "
                f"observation, {', '.join(step)} and env"
            ) from error


def _fault(error: Exception) -> RobotFault:
    return RobotFault(f"the environment failed: {describe(error)}")


def _bytes_of(observation: Any) -> Iterator[bytes]:
    if isinstance(observation, Mapping | tuple | list):
        for part in observation.values() if isinstance(observation, Mapping) else observation:
            yield from _bytes_of(part)
    elif (array := np.asarray(observation)).dtype != object:
        yield array.tobytes()
