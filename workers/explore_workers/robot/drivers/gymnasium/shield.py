"""The shield of an action space.

It refuses an action of the wrong form, or with a number that is not finite. One that is only out of
range passes, since many environments clip their actions, and some declare too small a space.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from explore_workers.robot.errors import ShieldRejected
from explore_workers.robot.policies.actions import numbers_in, split_chunk


class SpaceShield:
    def __init__(self, space: Space[Any]) -> None:
        self._space = space

    def split(self, given: Any) -> Sequence[Any]:
        """The actions in what a policy gave, which is one of them or a chunk."""
        if self._space.shape is None:
            return given if isinstance(given, list) else [given]
        return split_chunk(given, self._space.shape)

    def check(self, action: Any) -> tuple[Any, bool]:
        """The action, with arrays for its lists, and whether it is in range."""
        return _check(self._space, action, "the action")


def _check(space: Space[Any], action: Any, name: str) -> tuple[Any, bool]:
    if isinstance(space, spaces.Box):
        array = numbers_in(action, space.shape, name)
        return array, bool(((space.low <= array) & (array <= space.high)).all())
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        array = numbers_in(action, space.shape or (), name)
        if array.dtype.kind == "f" and (array != array.round()).any():
            raise ShieldRejected(f"shape: {name} must be whole, and is {array.tolist()!r:.80}")
        whole = array.astype(np.int64)
        return (whole if whole.ndim else int(whole)), space.contains(whole.astype(space.dtype))
    if isinstance(space, spaces.Dict):
        if not isinstance(action, Mapping) or set(action) != set(space):
            raise ShieldRejected(f"shape: {name} must be a dict of {', '.join(space)}")
        named = {key: _check(space[key], action[key], f"{name}'s {key}") for key in space}
        return {k: part for k, (part, _) in named.items()}, all(ok for _, ok in named.values())
    if isinstance(space, spaces.Tuple):
        if not isinstance(action, tuple | list) or len(action) != len(space):
            raise ShieldRejected(f"shape: {name} must be a tuple of {len(space)} parts")
        parts = [_check(space[n], part, f"{name}'s part {n}") for n, part in enumerate(action)]
        return tuple(part for part, _ in parts), all(ok for _, ok in parts)
    if not space.contains(action):
        raise ShieldRejected(f"shape: {name} is not in {space!r:.200}")
    return action, True
