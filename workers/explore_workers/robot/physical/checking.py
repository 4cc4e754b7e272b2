"""`robot check`: whether a profile and its driver are right. It never sends a command."""

import statistics
import time
from collections.abc import Iterator
from pathlib import Path

from explore_cluster.base.errors import InputError, describe
from explore_cluster.base.locks import take_lock
from explore_cluster.fleet.local.doctor import Check
from explore_workers.robot.errors import BadSetup
from explore_workers.robot.physical.place import server_lock
from explore_workers.robot.physical.rig import Rig
from explore_workers.robot.physical.travel import waypoints
from explore_workers.robot.shield import shield_for
from explore_workers.robot.values import Vector

_READS = 10
_READS_IN_A_TICK = 2


def check_robot(path: Path, *, connect: bool) -> list[Check]:
    try:
        rig = Rig(path)
    except BadSetup as error:
        return [Check(name="setup", status="failed", detail=str(error))]
    home, park = rig.file.pose("home"), rig.file.pose("park")
    checks = [
        *_check_setup(rig),
        _check_path(rig, "way home", park, home),
        _check_path(rig, "way to park", home, park),
    ]
    if connect:
        return checks + _check_hardware(rig)
    advice = "not tried; with the arm at rest, add --connect (which turns its torque on, then off)"
    return [*checks, Check(name="hardware", status="warning", detail=advice)]


def _check_setup(rig: Rig) -> Iterator[Check]:
    listed = [motor.name for motor in rig.file.motors]
    yield Check(name="setup", status="ok", detail=f"{rig.file.driver} has {', '.join(listed)}")
    if unused := [name for name in rig.hardware.motors if name not in listed]:
        detail = f"the profile leaves out {', '.join(unused)}, which will get no commands"
        yield Check(name="motors", status="warning", detail=detail)
    if unbounded := [arm.name for arm in rig.profile.arms if not arm.workspace]:
        detail = (
            f"nothing bounds the hand of {', '.join(unbounded)}; add kinematics and a workspace"
        )
        yield Check(name="workspace", status="warning", detail=detail)


def _check_path(rig: Rig, name: str, start: Vector, end: Vector) -> Check:
    """Check that the shield would pass each command on the way from `start` to `end`."""
    shield, pose = rig.shield or shield_for(rig.profile, rig.kinematics), start
    shield.reset()
    path = waypoints(rig.file, start, end)
    for command in path:
        if rejection := shield.check(command, pose):
            return Check(name=name, status="failed", detail=f"the shield refuses it: {rejection}")
        pose = command
    detail = f"passes the shield, in {len(path) / rig.profile.rate_hz:.1f} s"
    return Check(name=name, status="ok", detail=detail)


def _check_hardware(rig: Rig) -> list[Check]:
    lock = take_lock(server_lock(rig.profile.name))
    if lock is None:
        raise InputError(f"robot {rig.profile.name} is in use; stop its node, or omit --connect")
    with lock:
        try:
            rig.hardware.connect()
            try:
                return list(_check_sensors(rig))
            finally:
                rig.hardware.disconnect()
        except Exception as error:
            cause = str(error) if isinstance(error, BadSetup) else describe(error)
            return [Check(name="hardware", status="failed", detail=cause)]


def _check_sensors(rig: Rig) -> Iterator[Check]:
    seconds = []
    for _ in range(_READS):
        began = time.perf_counter()
        pose = rig.read()
        seconds.append(time.perf_counter() - began)
    readings = ", ".join(f"{name} {at:.4g}" for name, at in rig.file.from_pose(pose).items())
    yield Check(name="pose", status="ok", detail=readings)
    yield _check_path(rig, "way home from here", pose, rig.file.pose("home"))

    read, period = statistics.median(seconds) * 1000, 1000 / rig.profile.rate_hz
    detail = f"a read takes {read:.1f} ms, and a tick has {period:.1f} ms for two and a send"
    if read * _READS_IN_A_TICK < period:
        yield Check(name="rate", status="ok", detail=detail)
    else:
        yield Check(name="rate", status="failed", detail=f"{detail}; lower rate_hz")
    for name, image in rig.observe(rig.profile.cameras, depth=False).items():
        height, width, _ = image.rgb.shape
        yield Check(name=f"camera {name}", status="ok", detail=f"{width} × {height}")
