"""Reading what a policy returns: a reply, the chunk in it, and the numbers of each action."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from explore_workers.robot.errors import ShieldRejected


def read_reply(reply: Any) -> tuple[Any, int | None]:
    """A policy's actions, and how many of them it wants run, if it says."""
    if not (isinstance(reply, Mapping) and "actions" in reply):
        return reply, None
    horizon = reply.get("action_horizon")
    if horizon is not None and not (isinstance(horizon, int | np.integer) and horizon >= 1):
        raise ShieldRejected(f"shape: action_horizon must be 1 or more, not {horizon!r:.60}")
    return reply["actions"], None if horizon is None else int(horizon)


def split_chunk(given: Any, shape: tuple[int, ...]) -> Sequence[Any]:
    """The actions in what may be one action of this shape, or a chunk with one more dimension."""
    array = _as_array(given, "the action")
    return list(array) if array.ndim == len(shape) + 1 else [array]


def numbers_in(action: Any, shape: tuple[int, ...], name: str) -> NDArray[Any]:
    """An action as an array, of the policy's own type, so that no digit of it changes."""
    array = _as_array(action, name)
    if array.shape != shape:
        raise ShieldRejected(f"shape: {name} has the shape {array.shape}, not {shape}")
    if not np.isfinite(array).all():
        index = int(np.argmin(np.isfinite(array)))
        raise ShieldRejected(f"shape: {name} has {array.flat[index]} at index {index}")
    return array


def _as_array(given: Any, name: str) -> NDArray[Any]:
    try:
        array = np.asarray(given)
    except Exception:  # Such as a ragged list, or a tensor on a GPU.
        array = np.empty(0, object)
    if array.dtype.kind not in "biuf":
        raise ShieldRejected(f"shape: {name} is not an array of numbers, but {given!r:.80}")
    return array
