"""Moving the hand, the joints and the gripper."""

import itertools
import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from explore_workers.robot.session.body import Body, vector
from explore_workers.robot.session.core import Motion, Predicate, Session
from explore_workers.robot.session.events import BLOCKED, Ending, Trace
from explore_workers.robot.session.registry import skill
from explore_workers.robot.values import Hand, Vector

_SHORT_METRES, _SHORT_RADIANS = 0.01, 0.05
# An arm that lags its target by more than this is blocked: going on would only push harder on the
# obstacle.
_STUCK_METRES, _STUCK_RADIANS = 0.1, 0.5
_ARRIVED = 0.2
"""A motion has arrived, and stops settling, once its error is this share of `_SHORT_*`."""
_SETTLING_SECONDS = 0.5
_TURN_SPEED = 1.5
_GRIPPER_RAMP_SECONDS = 0.7
"""From closed to open. Any faster, and a real gripper lags so far that its controller clamps."""
_GRIPPER_STILL_SECONDS, _GRIPPER_STILL = 0.1, 0.01
_GRIPPER_WORDS = {"open": 1.0, "close": 0.0, "closed": 0.0}


@skill("primitive", embodiment=["kinematics"])
def move(
    session: Session,
    position: Any,
    orientation: Any = None,
    *,
    speed: float | None = None,
    until: Predicate | None = None,
    region: Any = None,
    timeout: float = 20,
    arm: str | None = None,
) -> Trace:
    """Move the hand in a straight line to [x, y, z], at `speed` m/s. It keeps its orientation
    unless given one. BLOCKED if it ends over 1 cm short."""
    start = session.body.aim(arm)
    turn = start.orientation if orientation is None else vector(orientation, 4, "an orientation")
    if not any(turn):
        raise ValueError("an orientation is a quaternion [w, x, y, z], and cannot be all zeros")
    goal = Hand(vector(position, 3, "a position"), turn)
    speed = _positive(session.setup.hand_speed if speed is None else speed)
    return session.execute(_line(session.body, arm, start, goal, speed), timeout, until, region)


@skill("primitive", embodiment=["kinematics"])
def move_by(session: Session, offset: Any, **options: Any) -> Trace:
    """Move the hand by [dx, dy, dz]. The options are move's."""
    here = np.array(session.body.hand(options.get("arm")).position)
    return move(session, here + vector(offset, 3, "an offset"), **options)


@skill("primitive")
def move_joints(
    session: Session,
    joints: Any,
    *,
    speed: float = 0.8,
    until: Predicate | None = None,
    region: Any = None,
    timeout: float = 20,
    arm: str | None = None,
) -> Trace:
    """Move the joints to these angles, at `speed` rad/s. BLOCKED if one ends over 0.05 short."""
    goal = vector(joints, len(session.body.arm(arm).joints), "joints")
    return session.execute(
        _sweep(session.body, arm, goal, _positive(speed)), timeout, until, region
    )


@skill("primitive", embodiment=["gripper"])
def gripper(session: Session, opening: float | str, *, arm: str | None = None) -> Trace:
    """Set the gripper, from 0 (closed) to 1 (open), and wait until it is still."""
    wanted = _GRIPPER_WORDS.get(opening, math.nan) if isinstance(opening, str) else float(opening)
    if not 0 <= wanted <= 1:
        raise ValueError(f"the opening is from 0 (closed) to 1 (open), not {opening!r:.60}")
    return session.execute(_grip(session.body, arm, wanted), timeout=5)


@skill("primitive")
def wait(session: Session, seconds: float = 0.5, *, until: Predicate | None = None) -> Trace:
    """Hold still, and keep the grip."""
    body = session.body
    return session.execute((body.state.target for _ in range(body.ticks(seconds))), seconds, until)


@skill("analytic")
def follow(
    session: Session,
    actions: Iterable[Any],
    *,
    until: Predicate | None = None,
    region: Any = None,
    timeout: float = 60,
) -> Trace:
    """Send one action each tick. An action is a whole command, or a dict with any of "position",
    "orientation", "joints", "gripper" and "arm"."""
    commands = [*itertools.islice(actions, session.body.profile.max_steps + 1)]
    return session.execute(map(session.body.read_action, commands), timeout, until, region)


@skill("analytic", embodiment=["kinematics"], instant=True)
def ik(session: Session, position: Any, orientation: Any = None, *, arm: str | None = None) -> Any:
    """The nearest that the hand can come: .joints, .position_error and .orientation_error."""
    place = vector(position, 3, "a position")
    with session.limiter.uninterrupted():
        return session.robot.ik(place, orientation, arm=arm)


@skill("analytic", embodiment=["kinematics"], instant=True)
def fk(session: Session, joints: Any, *, arm: str | None = None) -> Hand:
    """The hand's .position and .orientation at these joint angles."""
    angles = vector(joints, len(session.body.arm(arm).joints), "joints")
    with session.limiter.uninterrupted():
        return session.robot.fk(angles, arm=arm)


def _line(body: Body, arm: str | None, start: Hand, goal: Hand, speed: float) -> Motion:
    def distance() -> float:
        return math.dist(body.hand(arm).position, goal.position)

    here, there = np.array(start.position), np.array(goal.position)
    facing, turned = np.array(start.orientation), np.array(goal.orientation)
    turned *= math.copysign(1 / np.linalg.norm(turned), facing @ turned)
    angle = 2 * math.acos(min(1, facing @ turned))
    seconds = max(math.dist(here, there) / speed, angle / _TURN_SPEED)
    for share in _eased(body.ticks(seconds)):
        place = here + share * (there - here)
        yield body.command(arm, position=place, orientation=facing + share * (turned - facing))
        if math.dist(body.hand(arm).position, place) > _STUCK_METRES:
            raise _blocked(distance(), "m")
    for _ in _settling(body, distance, _SHORT_METRES, "m"):
        yield body.command(arm, position=there, orientation=turned)


def _sweep(body: Body, arm: str | None, goal: Vector, speed: float) -> Motion:
    def distance(joints: Any) -> float:
        return float(np.abs(np.subtract(joints, body.state.arms[body.arm(arm).name].joints)).max())

    start = np.array(body.target(arm)[0])
    for share in _eased(body.ticks(np.abs(goal - start).max() / speed)):
        joints = start + share * (goal - start)
        yield body.command(arm, joints=joints)
        if distance(joints) > _STUCK_RADIANS:
            raise _blocked(distance(goal), "rad")
    for _ in _settling(body, lambda: distance(goal), _SHORT_RADIANS, "rad"):
        yield body.state.target


def _settling(body: Body, distance: Callable[[], float], short: float, unit: str) -> Iterator[None]:
    """Yield once a tick while the arm catches up. Raises BLOCKED if it ends over `short` away."""
    for _ in range(body.ticks(_SETTLING_SECONDS)):
        if distance() <= short * _ARRIVED:
            return
        yield None
    if distance() > short:
        raise _blocked(distance(), unit)


def _blocked(distance: float, unit: str) -> Ending:
    return Ending(BLOCKED, f"it stopped {distance:.3f} {unit} short")


def _grip(body: Body, arm: str | None, wanted: float) -> Motion:
    start = body.target(arm)[1] or 0.0
    for share in _eased(body.ticks(_GRIPPER_RAMP_SECONDS * abs(wanted - start))):
        yield body.command(arm, gripper=start + share * (wanted - start))
    recent = deque[float](maxlen=body.ticks(_GRIPPER_STILL_SECONDS) + 1)
    for _ in range(body.ticks(4 * _SETTLING_SECONDS)):
        recent.append(body.state.arms[body.arm(arm).name].gripper or 0.0)
        if len(recent) == recent.maxlen and max(recent) - min(recent) < _GRIPPER_STILL:
            return
        yield body.state.target


def _eased(ticks: int) -> Iterator[float]:
    """The fraction of the way covered at each tick, up to 1, with a smooth start and stop."""
    return ((1 - math.cos(math.pi * tick / ticks)) / 2 for tick in range(1, ticks + 1))


def _positive(speed: float) -> float:
    if not 0 < speed < math.inf:
        raise ValueError(f"the speed must be above 0, not {speed!r:.60}")
    return speed
