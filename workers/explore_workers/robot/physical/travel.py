"""The straight line, in joint space, that an arm takes to `home` and `park`."""

import math

import numpy as np

from explore_workers.robot.physical.profile_file import ProfileFile
from explore_workers.robot.values import Profile, Vector


def waypoints(file: ProfileFile, start: Vector, end: Vector) -> list[Vector]:
    """One command for each tick. A gripper's whole stroke takes as long as one radian."""
    motors = zip(file.motors, file.from_pose(start).values(), strict=True)
    # Start from the nearest pose within limits. A resting arm often sags past them, and with noisy
    # readings a slow return could look to the shield like a move further out.
    start = file.to_pose({motor.name: motor.nearest(reading) for motor, reading in motors})
    stride = file.travel_speed * file.radians_per_unit / file.rate_hz
    ticks = math.ceil(np.abs(np.subtract(end, start)).max() / stride)
    path: list[Vector] = np.linspace(start, end, max(1, ticks) + 1)[1:].tolist()
    return path


def lag(profile: Profile, pose: Vector, target: Vector) -> float:
    """The largest distance of a joint from its target. Not of grippers, which stop on a load."""
    arms = zip(profile.split(pose), profile.split(target), strict=True)
    return max(float(np.abs(np.subtract(at, to)).max()) for (_, at, _), (_, to, _) in arms)
