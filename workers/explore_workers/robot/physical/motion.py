"""The rules for moving a physical robot: only while it is armed, and under a unit's lease.

To *hold* is to send the arm its measured pose, so that it stops with its torque on. An arm is
*unheld* if a hold may not have reached it, so that it may still be moving.
"""

import contextlib
import logging
import math
import shlex
import time

from explore_cluster.base.errors import describe
from explore_cluster.base.files import write_atomically
from explore_cluster.fleet.protocol.sidecar import SidecarChannel
from explore_cluster.kinds.episodes.names import address_of
from explore_workers.robot.errors import (
    BadSetup,
    RobotError,
    RobotFault,
    RobotStopped,
    ShieldRejected,
)
from explore_workers.robot.physical.place import LAST_STOP, UNHELD, state_folder
from explore_workers.robot.physical.rig import Rig
from explore_workers.robot.physical.travel import lag, waypoints
from explore_workers.robot.server.robot import ServedRobot
from explore_workers.robot.values import State, Vector

# After this long without a command, an arm that is short of its target stops pushing.
_IDLE_SECONDS = 0.5
_SETTLE_SECONDS = 2.0
_ARRIVED_RADIANS = 0.1
_HOLD_TRIES = 3  # A serial bus loses a packet now and then.
# An older reading may be far from the arm, which would jump if it were sent there.
_FRESH_SECONDS = 1.0

log = logging.getLogger("explore_cluster.robot")


class MovingRobot(ServedRobot):
    """A physical robot's arming, stopping and pacing of commands.

    Every wait here releases `lock`, so that a stop is never kept waiting.
    """

    def __init__(self, rig: Rig, sidecar_channel: SidecarChannel) -> None:
        super().__init__(rig)
        self._rig, self._sidecar_channel = rig, sidecar_channel
        self._equip(rig.profile, rig.kinematics)
        self._period = 1 / rig.profile.rate_hz
        self._last_stop = state_folder(rig.profile.name) / LAST_STOP
        self._unheld_mark = state_folder(rig.profile.name) / UNHELD
        self._unheld_mark.unlink(missing_ok=True)
        self.stops_ordered = 0
        self._pending_stop: str | None = None
        """The reason for a stop that is waiting for `lock`."""
        self._measured: Vector = []
        self._measured_at = -math.inf
        self._connected = self._moving = False
        self._sent: Vector | None = None
        self._due = 0.0
        self._unheld: str | None = None
        """Why the hold of the last stop did not reach the arm, if it did not."""
        self._fence: int | None = None
        self._revoked: str | None = None
        """Why the unit that has the robot may no longer move it. Arming does not clear this."""
        self.question: str | None = None
        self.disarmed: str | None = "its node has just started"
        with contextlib.suppress(FileNotFoundError):
            self.disarmed = self._last_stop.read_text(encoding="utf-8")
        self._publish_status()

    def arm(self) -> None:
        """Allow motion. It connects only now, because connecting can drop an arm's torque."""
        if not self.disarmed:
            return
        try:
            if not self._connected:
                self._rig.hardware.connect()
                self._connected = True
            self._hold()
            self._unheld_mark.touch()
        except Exception as error:
            cause = error if isinstance(error, BadSetup) else describe(error)
            raise RobotError(f"the robot stays disarmed: {cause}") from None
        if self._pending_stop:
            self._unheld_mark.unlink(missing_ok=True)
            raise RobotError(f"the robot stays disarmed: {self._pending_stop}")
        self._last_stop.unlink(missing_ok=True)
        self.disarmed = self._unheld = None
        log.info("armed")
        self._publish_status()

    def forbid_motion(self, reason: str) -> None:
        """Block commands at once. A stop calls this before it waits for `lock`.

        Otherwise a tick could get the lock first, and move the arm.
        """
        self._pending_stop = reason
        self.stops_ordered += 1

    def stop(self, reason: str) -> None:
        """Hold the position, with the torque on, and disarm."""
        if self.disarmed:
            return
        self.disarmed = self._revoked = reason
        self._try_to_hold()
        if self._unheld:
            self.disarmed += f", and {self._unheld}"
        self._moving = False
        self.fail(RobotStopped(f"the robot was disarmed: {reason}"))
        try:
            self._publish_status()
            write_atomically(self._last_stop, self.disarmed.encode(errors="replace"))
        except OSError as error:  # The arm is held all the same.
            log.warning("the stop could not be recorded", extra={"cause": describe(error)})
        log.warning("disarmed", extra={"reason": self.disarmed})

    def stop_on_order(self, reason: str) -> None:
        """Stop at an operator's request. Raises `RobotFault` if the arm could not be held.

        A person must not be told that an arm has stopped, when it may not have.
        """
        self._pending_stop = None
        if not self.disarmed:
            self.stop(reason)
        elif self._unheld:
            self._try_to_hold()
        if self._unheld:
            raise RobotFault(f"the robot is disarmed, but {self._unheld}")

    def tick(self, episode: str, step: int, command: Vector) -> State:
        self._await_period()
        return super().tick(episode, step, command)

    def watch(self) -> None:
        """Loop for ever: disarm if the lease is lost, and hold if commands stop during a motion."""
        while True:
            time.sleep(self._period / 2)
            with self.lock:
                try:
                    self._check_lease()
                    if self._moving and time.monotonic() > self._due + _IDLE_SECONDS:
                        self._hold()
                except Exception as error:
                    self.stop(f"it could not be watched ({describe(error)})")

    def _holds_lease(self, fence: int) -> bool:
        lease = self._sidecar_channel.lease()
        ours = lease and lease.fence == fence and address_of(self._rig.profile.name) in lease.keys
        return bool(lease and ours and time.monotonic() < lease.until)

    def _check_lease(self) -> None:
        if self._fence is not None and not self._holds_lease(self._fence):
            voided, self._fence = self._revoked, None
            if not voided:
                self.stop("its unit's lease ended")

    def _require_permission(self) -> None:
        """Carry out a pending stop, and raise `RobotStopped` if the unit may no longer move."""
        if self._pending_stop:
            self.stop(self._pending_stop)
        self._check_lease()
        if self._revoked:
            raise RobotStopped(f"the robot was disarmed: {self._revoked}")

    def _await_period(self) -> None:
        while (early := self._due - time.monotonic()) > 0 and not self._revoked:
            self.lock.wait(early)
        self._require_permission()

    def _read(self) -> Vector:
        self._measured, self._measured_at = super()._read(), time.monotonic()
        return self._measured

    def _send(self, command: Vector, pose: Vector | None = None) -> Vector:
        pose = pose or self._read()
        self._require_permission()  # A stop may have come during a slow read.
        return self._command(command, pose)

    def _command(self, command: Vector, pose: Vector) -> Vector:
        applied = super()._send(command, pose)
        now = time.monotonic()
        # Keep to the tick rate through small delays, but never speed up to make up for a long one.
        self._due = max(self._due, now - self._period / 2) + self._period
        self._sent, self._moving = command, True
        return applied

    def _hold(self, pose: Vector | None = None) -> None:
        """Send the measured joints. A gripper keeps its target, so as not to drop its load."""
        pose, profile = pose or self._read(), self._rig.profile
        command = []
        for (_, joints, _), (_, _, gripper) in zip(
            profile.split(pose), profile.split(self._sent or pose), strict=True
        ):
            command += joints if gripper is None else [*joints, gripper]
        due = self._due
        try:
            self._command(command, pose)
        except ShieldRejected:  # The gripper's old target may be past its limit.
            self._command(command := pose, pose)
        self._moving, self._due = False, due
        if self._latest:
            self._latest.progress.last = command

    def _try_to_hold(self) -> None:
        """Hold, with retries. On failure, set `_unheld`, and send the last pose if it is recent."""
        for _ in range(_HOLD_TRIES):
            try:
                self._hold()
            except Exception as error:
                cause = describe(error)
            else:
                self._note_at_rest()
                return
        self._unheld = f"it could not be told to hold ({cause})"
        if time.monotonic() < self._measured_at + _FRESH_SECONDS:
            # It still counts as unheld: a servo does not acknowledge a target.
            with contextlib.suppress(Exception):
                self._hold(self._measured)
                self._unheld = f"it cannot be read ({cause}), so it was sent its last known pose"

    def _note_at_rest(self) -> None:
        self._unheld = None
        with contextlib.suppress(OSError):
            self._unheld_mark.unlink()

    def _travel(self, name: str, goal: Vector) -> None:
        """Go to a pose through the shield. An arm that cannot get there is disarmed."""
        profile = self._rig.profile
        path = waypoints(self._rig.file, self._read(), goal)
        settling = [goal] * round(_SETTLE_SECONDS * profile.rate_hz)
        problem = "it did not get there"
        for index, command in enumerate(path + settling):
            self._await_period()
            pose = self._read()
            behind = lag(profile, pose, command)
            if index >= len(path) and behind < _ARRIVED_RADIANS:
                self._moving = False
                return
            if behind > profile.max_joint_step:
                problem = f"a joint is {behind:.2f} rad from where it should be"
                break
            try:
                self._send(command, pose)
            except ShieldRejected as rejection:
                problem = str(rejection)
                break
        self.stop(f"on its way to {name}, {problem}")
        self._require_permission()

    def _command_hint(self, verb: str) -> str:
        return (
            f"on its machine, run: explore-cluster robot {verb} {shlex.quote(str(self._rig.path))}"
        )

    def _publish_status(self) -> None:
        """Wake waiting threads, and tell the node what, if anything, a person must do."""
        name, wait = self._rig.profile.name, self.question
        if self.disarmed:
            wait = f"robot {name} is disarmed: {self.disarmed}; {self._command_hint('arm')}"
        with self.lock:
            self.lock.notify_all()
        self._sidecar_channel.post_wait(wait)
