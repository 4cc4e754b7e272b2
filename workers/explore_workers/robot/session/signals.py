"""The robot's state at one tick, as programs and guards read it."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from explore_workers.robot.values import Scene, State

_SCENE = ("objects", "goal", "contacts")


class Signals:
    """`state.ee`, `state["ee"]` and `state["ee.2"]` all work. Vectors are numpy arrays."""

    def __init__(self, state: State, rate_hz: float, scene: Callable[[], Scene] | None) -> None:
        self._read_scene = scene
        self._values: dict[str, Any] = {
            "tick": state.step,
            "seconds": state.step / rate_hz,
            "command": np.array(state.target),
        }
        for name, arm in state.arms.items():
            own: dict[str, Any] = {"joints": np.array(arm.joints)}
            if arm.gripper is not None:
                own["gripper"] = arm.gripper
            if arm.hand:
                own["ee"] = np.array(arm.hand.position)
                own["orientation"] = np.array(arm.hand.orientation)
            self._values |= {f"{name}_{signal}": value for signal, value in own.items()}
            if len(state.arms) == 1:
                self._values |= own

    @property
    def names(self) -> list[str]:
        return [*self._values, *(_SCENE if self._read_scene else ())]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name not in self.names:
            raise AttributeError(f"there is no signal {name!r:.60}; use {', '.join(self.names)}")
        return (self._scene if name in _SCENE else self._values)[name]

    def __getitem__(self, path: str) -> Any:
        first, *steps = path.split(".")
        value = getattr(self, first)
        try:
            for step in steps:
                value = value[step if isinstance(value, Mapping) else int(step)]
        except (LookupError, TypeError, ValueError):
            raise LookupError(f"there is no signal {path!r:.60}") from None
        return value

    def __repr__(self) -> str:
        return ", ".join(f"{name}={np.round(v, 3).tolist()}" for name, v in self._values.items())

    @functools.cached_property
    def _scene(self) -> dict[str, Any]:
        """The simulator's scene. Read lazily, because a read is recorded as a privilege used."""
        assert self._read_scene
        scene = self._read_scene()
        return {
            "objects": {name: np.array(place) for name, place in scene.objects.items()},
            "goal": None if scene.goal is None else np.array(scene.goal),
            "contacts": scene.contacts,
        }
