"""Where Meta-World's cameras stand."""

from typing import Any

import mujoco
import numpy as np

from explore_workers.robot.drivers.metaworld.options import CameraName

# Meta-World's own corner cameras are upside down, and far from the table. Doors, drawers and
# buttons face the robot, so the front is seen from beside it.
_EYES: dict[CameraName, tuple[float, float, float]] = {
    "front": (0.7, 0.2, 0.6),
    "side": (-0.95, 0.8, 0.5),
    "top": (0.0, 1.0, 1.1),
}
_FOCUS = np.array([0.0, 0.68, 0.1])
_FIELD_OF_VIEW_DEGREES = 45


def add_cameras(spec: Any) -> None:
    for name, eye in _EYES.items():
        back = (eye - _FOCUS) / np.linalg.norm(eye - _FOCUS)
        right = np.cross([0, 0, 1], back)
        right /= np.linalg.norm(right)
        turn = np.empty(4)
        mujoco.mju_mat2Quat(turn, np.column_stack([right, np.cross(back, right), back]).ravel())
        spec.worldbody.add_camera(name=name, pos=eye, quat=turn, fovy=_FIELD_OF_VIEW_DEGREES)
    # In software, shadows and multisampling cost ten times what the rest of a frame does.
    spec.visual.quality.shadowsize = spec.visual.quality.offsamples = 0
