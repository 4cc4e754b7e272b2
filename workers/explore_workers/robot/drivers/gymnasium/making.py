"""Making a task's environment. Each episode has a new one, so none depends on those before it."""

from collections.abc import Mapping
from typing import Any

import gymnasium

from explore_cluster.base.errors import describe
from explore_workers.robot.drivers.metaworld.tasks import INSTRUCTIONS
from explore_workers.robot.errors import BadSetup

_PICTURES = "rgb_array"
_METAWORLD_SIZE = 256
_METAWORLD_VIEW = {"lookat": [0, 0.68, 0.1], "distance": 1.1, "azimuth": 145, "elevation": -30}


class Maker:
    def __init__(self, options: Mapping[str, Any]) -> None:
        self._options = options
        self._render_modes: dict[str, dict[str, Any]] = {}
        """For each task that has been made, the keyword that makes it draw, if it needs one."""

    def make(self, task: str, seed: int) -> tuple[gymnasium.Env[Any, Any], str]:
        """The environment, able to draw itself if it can, and its instruction."""
        try:
            if task in INSTRUCTIONS or "Meta-World/" in task:
                return self._make_metaworld(task, seed)
            return self._make(task), task
        except Exception as error:
            raise BadSetup(f"gymnasium cannot make {task}: {describe(error)}") from error

    def _make(self, task: str) -> gymnasium.Env[Any, Any]:
        env = gymnasium.make(task, **self._options, **self._render_modes.get(task, {}))
        if task in self._render_modes or "render_mode" in self._options or env.render_mode:
            return env
        self._render_modes[task] = {}
        if _PICTURES in env.metadata.get("render_modes", ()):
            try:
                drawing = gymnasium.make(task, **self._options, render_mode=_PICTURES)
            except TypeError:  # It declares a mode that it does not take.
                return env
            env.close()
            env, self._render_modes[task] = drawing, {"render_mode": _PICTURES}
        return env

    def _make_metaworld(self, task: str, seed: int) -> tuple[gymnasium.Env[Any, Any], str]:
        """Meta-World ignores the seed of `reset`, and takes one when it is made."""
        options = {"seed": seed, **self._options}
        if task in INSTRUCTIONS:
            task, options = "metaworld:Meta-World/goal_observable", options | {"env_name": task}
        env = gymnasium.make(task if ":" in task else f"metaworld:{task}", **options)
        if env.render_mode is None:
            _draw_cheaply(env.unwrapped)
        return env, INSTRUCTIONS.get(str(options.get("env_name")), task)


def _draw_cheaply(world: Any) -> None:
    """Have Meta-World draw the table from near by, with no shadows, which take most of the time.

    Its observations hold no image, so this changes none.
    """
    world.render_mode, renderer = _PICTURES, world.mujoco_renderer
    renderer.default_cam_config, renderer.camera_id = _METAWORLD_VIEW, -1
    renderer.width = renderer.height = _METAWORLD_SIZE
    world.model.vis.quality.shadowsize = world.model.vis.quality.offsamples = 0
    world.model.mat_reflectance[:] = 0
