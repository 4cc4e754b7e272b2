"""What the drivers on MuJoCo share: exact snapshots, and naming what is touched or seen."""

import platform
from collections.abc import Sequence
from typing import Any

import mujoco
import numpy as np
from numpy.typing import NDArray

from explore_workers.robot.errors import BadSetup
from explore_workers.robot.values import Segmentation

_PHYSICS = mujoco.mjtState.mjSTATE_INTEGRATION
_MADE_BY = f"MuJoCo {mujoco.__version__} on {platform.system()} {platform.machine()}".encode()


def take_snapshot(model: Any, data: Any, own: Sequence[Any]) -> bytes:
    """`own` is the driver's state, as arrays of numbers."""
    physics = np.empty(mujoco.mj_stateSize(model, _PHYSICS))
    mujoco.mj_getState(model, data, physics, _PHYSICS)
    return _MADE_BY + b"\n" + np.concatenate([*own, physics]).tobytes()


def restore_snapshot(model: Any, data: Any, snapshot: bytes) -> NDArray[np.float64]:
    """Returns the driver's own numbers."""
    made_by, _, rest = snapshot.partition(b"\n")
    if made_by != _MADE_BY:
        raise BadSetup(
            f"the snapshot is of {made_by.decode(errors='replace'):.80}, and this is "
            f"{_MADE_BY.decode()}; give the nodes of one run the same version and platform"
        )
    own, physics = np.split(np.frombuffer(rest).copy(), [-mujoco.mj_stateSize(model, _PHYSICS)])
    mujoco.mj_setState(model, data, physics, _PHYSICS)
    mujoco.mj_forward(model, data)
    # That placed the bodies, but also moved the solver's warm start.
    mujoco.mj_setState(model, data, physics, _PHYSICS)
    data.warning.number[:] = 0
    return own


def contacts_of(model: Any, data: Any, parts: Sequence[str]) -> list[list[str]]:
    """The pairs of parts that touch. `parts` has a name for each body."""
    touching = model.geom_bodyid[data.contact.geom[data.contact.dist <= 0]]
    pairs = {frozenset(parts[body] for body in pair) for pair in touching}
    return sorted(sorted(pair) for pair in pairs if len(pair) == 2)


def segmentation_of(bodies: NDArray[np.int16], parts: Sequence[str]) -> Segmentation:
    names = list(dict.fromkeys(parts))
    return Segmentation(np.array([*map(names.index, parts)], np.int16)[bodies], names)
