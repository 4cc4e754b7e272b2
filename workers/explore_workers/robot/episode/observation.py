"""What a policy or a world model is given."""

import functools
from dataclasses import dataclass, field
from typing import Any, Protocol

from explore_workers.robot.values import Image, State


class Senses(Protocol):
    def native(self) -> Any: ...

    def images(self) -> dict[str, Image]: ...


@dataclass
class Observation:
    """`native` and `images` may take a drawing of the scene, so each is read at its first use."""

    instruction: str
    seed: int
    state: State | None
    """None in a Gymnasium environment."""
    first: bool
    """For a policy: this call begins an episode or a `run_policy`, so forget any earlier one."""
    task: str
    step: int
    _senses: Senses = field(repr=False)

    @functools.cached_property
    def native(self) -> Any:
        return self._senses.native()

    @functools.cached_property
    def images(self) -> dict[str, Image]:
        return self._senses.images()
