"""The interface of a robot's driver, and the built-in drivers, which run in the robot's server.

One thread at a time calls a driver. A simulator of your own may import the names in `__all__`.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

from explore_cluster.base.errors import describe
from explore_cluster.base.plugins import load_plugin
from explore_workers.robot.errors import BadSetup
from explore_workers.robot.values import (
    Advice,
    Arm,
    Box,
    Hand,
    Image,
    Profile,
    Scene,
    Segmentation,
    Solution,
    Vector,
)

__all__ = [
    "Advice",
    "Arm",
    "BadSetup",
    "Box",
    "Hand",
    "Image",
    "Kinematics",
    "Profile",
    "Scene",
    "Segmentation",
    "Simulator",
    "Solution",
]

_BUILT_IN = {
    "metaworld": f"{__name__}.metaworld.driver:MetaWorld",
    "aloha": f"{__name__}.aloha.driver:Aloha",
}
_EXTRA = 'the extra `robot`; in a copy of Explore Cluster, run: pip install ".[robot]"'
_REMEDIES = dict.fromkeys(("metaworld", "mujoco", "gymnasium"), _EXTRA) | {
    "gym_aloha": _EXTRA.replace("robot", "aloha"),
    "lerobot": 'LeRobot; for an SO-101, run: pip install "lerobot[feetech]"',
}


class Kinematics(Protocol):
    def fk(self, arm: str, joints: Sequence[float]) -> Hand: ...

    def ik(
        self, arm: str, position: Vector, orientation: Vector | None, start: Vector, max_step: float
    ) -> Solution: ...


class Driver(Protocol):
    """What a server needs of any robot. A `shield` attribute, if any, replaces `ArmShield`."""

    def read(self) -> Sequence[float]:
        """The measured pose."""

    def send(self, command: Vector) -> Sequence[float]:
        """Set the targets, and return the ones that took effect. A simulator also steps."""

    def observe(self, cameras: list[str], depth: bool) -> dict[str, Image]: ...


class Simulator(Driver, Protocol):
    """A simulated robot. Its constructor is given the experiment's options as keywords.

    It may offer `scene() -> Scene`, `expert() -> Advice` and `segment(camera) -> Segmentation`;
    and for policies `native()`, its own observation, and `reward() -> float`, of the last step.
    """

    profile: Profile
    kinematics: Kinematics | None

    def reset(self, task: str, seed: int) -> str:
        """Set the scene, `profile` and `kinematics`, and return the task's instruction."""

    def succeeded(self) -> bool:
        """Whether the task is done at this step."""

    def snapshot(self) -> bytes: ...

    def restore(self, snapshot: bytes) -> None:
        """Return to a snapshot. The scene has already been reset with its task and seed."""


def load_driver(name: str) -> Any:
    """The class or function that a built-in name, or `module:attr`, stands for."""
    if name not in _BUILT_IN and ":" not in name:
        raise BadSetup(f'there is no driver "{name}"; use {", ".join(_BUILT_IN)} or module:attr')
    with importing(f"the driver {name}"):
        return load_plugin(_BUILT_IN.get(name, name))


@contextlib.contextmanager
def importing(what: str) -> Iterator[None]:
    """Turn a failed import into a message that says what to install."""
    try:
        yield
    except BadSetup:
        raise
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name in _REMEDIES:
            raise BadSetup(f"{what} needs {_REMEDIES[error.name]}") from None
        raise BadSetup(f"cannot load {what}: {describe(error)}") from None
