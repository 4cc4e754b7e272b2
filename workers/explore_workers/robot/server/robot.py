"""`ServedRobot`, the base of simulated and physical robots: episode state, and the shield."""

import math
import secrets
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated

import numpy as np
from pydantic import Field

from explore_cluster.base.inputs import suggest
from explore_cluster.kinds.episodes.names import Privilege
from explore_workers.robot.drivers import Driver, Kinematics
from explore_workers.robot.errors import EpisodeEnded, RobotError, RobotFault, ShieldRejected
from explore_workers.robot.shield import Shield, shield_for
from explore_workers.robot.values import (
    Arm,
    ArmState,
    Episode,
    EpisodeOutcome,
    Hand,
    Image,
    Profile,
    Solution,
    State,
    Vector,
)

Numbers = list[Annotated[float, Field(ge=-1000, le=1000)]]
Position = Annotated[Numbers, Field(min_length=3, max_length=3)]
Orientation = Annotated[Numbers, Field(min_length=4, max_length=4)]
Seed = Annotated[int, Field(ge=0)]

_SAME_TARGET = 1e-4


@dataclass
class Progress:
    """The part of an episode that ticks change. A snapshot holds it, with the simulator's state."""

    step: int = 0
    last: Vector | None = None
    first_success_step: int | None = None


@dataclass
class ServedEpisode:
    """The server's private state of one episode. Clients see only `about`."""

    about: Episode
    start: Vector
    progress: Progress = field(default_factory=Progress)
    rejections: int = 0
    reward: float | None = None
    clamped: str | None = None
    used: set[Privilege] = field(default_factory=set)
    token: str | None = None
    closed: bool = False
    fault: RobotFault | None = None

    @property
    def ended(self) -> bool:
        return self.closed or self.progress.step >= self.about.profile.max_steps

    @property
    def target(self) -> Vector:
        return self.progress.last or self.start


class ServedRobot:
    """A robot in its server. Clients call its public methods through `connections`.

    The connection holds `lock` during each call.
    """

    _shield: Shield

    def __init__(self, driver: Driver) -> None:
        self.lock = threading.Condition()
        self._driver = driver
        self._kinematics: Kinematics | None = None
        self._latest: ServedEpisode | None = None

    def episode(self) -> Episode:
        return self._running.about

    def state(self) -> State:
        running, solver = self._running, self._kinematics
        arms = {
            arm.name: ArmState(joints, grip, solver.fk(arm.name, joints) if solver else None)
            for arm, joints, grip in running.about.profile.split(self._read())
        }
        step = running.progress.step
        return State(running.about.id, step, running.ended, arms, running.target, running.clamped)

    def tick(self, episode: str, step: int, command: Vector) -> State:
        running = self._running
        if (episode, step) != (running.about.id, running.progress.step):
            raise RobotError("this tick is for another episode or step; read the state again")
        try:
            self._advance(running, command)
        except ShieldRejected:
            running.rejections += 1
            raise
        return self.state()

    def observe(self, cameras: list[str], depth: bool) -> dict[str, Image]:
        wanted = [*map(self._camera, dict.fromkeys(cameras))] or self.episode().profile.cameras
        return self._driver.observe(wanted, depth) if wanted else {}

    def native(self) -> object:
        """The driver's own observation, if it has one, and else the pose and the images."""
        self.episode()  # Called only to raise before a reset, or after a fault.
        if hasattr(self._driver, "native"):
            return self._driver.native()
        images = {name: image.rgb for name, image in self.observe([], depth=False).items()}
        return {"state": np.array(self._read()), "images": images}

    def fk(self, joints: Numbers, arm: str | None) -> Hand:
        return self._solver.fk(self._arm(arm, joints).name, joints)

    def ik(
        self,
        position: Position,
        orientation: Orientation | None,
        arm: str | None,
        start: Numbers | None,
        max_step: Annotated[float, Field(gt=0)] = math.inf,
    ) -> Solution:
        chosen = self._arm(arm, start)
        if orientation and max(map(abs, orientation)) < 1e-6:
            raise RobotError("an orientation is a quaternion (w, x, y, z), and cannot be all zeros")
        targets = self.episode().profile.split(self._running.target)
        start = start or next(joints for each, joints, _ in targets if each is chosen)
        return self._solver.ik(chosen.name, position, orientation, start, max_step)

    def claim_outcome(self) -> str:
        running = self._running
        if running.token:
            raise RobotError("this episode's outcome has been claimed; reset, and claim the next")
        running.token = secrets.token_hex(16)
        return running.token

    def outcome(self, token: str) -> EpisodeOutcome:
        running = self._running
        if token != running.token:
            raise RobotError("that is not this episode's token")
        running.closed = True
        success, progress = self._judge(running), running.progress
        first, used = progress.first_success_step, sorted(running.used)
        return EpisodeOutcome(
            success, first, progress.step, running.rejections, used, running.reward
        )

    def use_privilege(self, name: Privilege) -> None:
        if name not in self.episode().privileges:
            raise RobotError(f"this episode may not use the simulator's {name}")
        self._running.used.add(name)

    def fail(self, fault: RobotFault) -> None:
        """Void the episode, so that a program cannot turn the fault into a score by catching it."""
        if self._latest and not self._latest.fault:
            self._latest.fault = fault

    @property
    def _running(self) -> ServedEpisode:
        if self._latest is None:
            raise RobotError("there is no episode; the robot has not been reset")
        if fault := self._latest.fault:
            raise type(fault)(*fault.args)
        return self._latest

    @property
    def _solver(self) -> Kinematics:
        if self._kinematics is None:
            raise RobotError("this robot has no kinematics; give its profile an MJCF file")
        return self._kinematics

    def _equip(self, profile: Profile, kinematics: Kinematics | None) -> None:
        """Set the kinematics and the shield."""
        self._kinematics = kinematics
        self._shield = getattr(self._driver, "shield", None) or shield_for(profile, kinematics)

    def _begin(
        self, task: str, seed: int, instruction: str, profile: Profile, privileges: list[Privilege]
    ) -> ServedEpisode:
        self._shield.reset()
        name, solves = secrets.token_hex(8), self._kinematics is not None
        about = Episode(name, task, seed, instruction, profile, solves, privileges)
        self._latest = ServedEpisode(about, self._read())
        return self._latest

    def _advance(self, running: ServedEpisode, command: Vector) -> None:
        if running.ended:
            raise EpisodeEnded(f"the episode ended at step {running.progress.step}")
        applied = self._send(command)
        running.progress.step += 1
        running.progress.last = command
        running.clamped = _changes(running.about.profile, command, applied)

    def _send(self, command: Vector, pose: Vector | None = None) -> Vector:
        """The only way to the driver's `send`."""
        if rejection := self._shield.check(tuple(command), pose or self._read()):
            raise ShieldRejected(str(rejection))
        return list(self._driver.send(list(command)))

    def _read(self) -> Vector:
        return [float(number) for number in self._driver.read()]

    def _judge(self, running: ServedEpisode) -> bool:
        """Whether the episode succeeded."""
        raise NotImplementedError

    def _arm(self, name: str | None, joints: Vector | None) -> Arm:
        arms = {arm.name: arm for arm in self.episode().profile.arms}
        if name is None and len(arms) > 1:
            raise RobotError(f"name an arm: {', '.join(arms)}")
        if name is not None and name not in arms:
            raise RobotError(f"there is no arm {name!r:.60}; {suggest(name[:60], arms)}")
        arm = arms[name or next(iter(arms))]
        if joints is not None and len(joints) != len(arm.joints):
            raise RobotError(f"{arm.name} has {len(arm.joints)} joints, not {len(joints)}")
        return arm

    def _camera(self, name: str) -> str:
        profile = self.episode().profile
        if name not in profile.cameras:
            reasons = [suggest(name[:60], profile.cameras), *profile.notes]
            raise RobotError(f"there is no camera {name!r:.60}; {'; '.join(reasons)}")
        return name


def _changes(profile: Profile, command: Vector, applied: Sequence[float]) -> str | None:
    """Describe where the driver applied other targets than it was sent, if it did."""
    changes = [
        f"{name} was sent to {got:.4f}, not {asked:.4f}"
        for name, asked, got in zip(profile.columns, command, applied, strict=True)
        if abs(got - asked) > _SAME_TARGET
    ]
    return "; ".join(changes) or None
