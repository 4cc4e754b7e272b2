"""Episodes on a physical robot, with the waits for a person that they may need."""

import contextlib
import logging
from collections.abc import Callable

import numpy as np

from explore_cluster.base.inputs import suggest
from explore_cluster.kinds.episodes.names import Privilege, address_of
from explore_workers.robot.errors import BadSetup, RobotError, RobotFault, RobotStopped
from explore_workers.robot.physical.motion import MovingRobot
from explore_workers.robot.server.robot import Seed, ServedEpisode
from explore_workers.robot.values import Episode

log = logging.getLogger("explore_cluster.robot")


class PhysicalRobot(MovingRobot):
    """Adds episodes to `MovingRobot`: a unit takes the robot, resets it, and has it judged."""

    _wants_verdict = _in_lab_code = False
    _verdict: bool | None = None

    def take(self, fence: int) -> None:
        """Give the robot to the unit whose lease has this fencing token.

        It waits while the robot is disarmed, or an earlier unit's reset or judge function is
        running.
        """
        while (self.disarmed or self._in_lab_code) and self._holds_lease(fence):
            self.lock.wait(self._period)
        if not self._holds_lease(fence):
            key = address_of(self._rig.profile.name)
            raise RobotStopped(f"this unit holds no lease on the key {key}")
        self._fence, self._revoked, self._latest = fence, None, None

    def release(self) -> None:
        """The unit has finished with the robot, which stays armed."""
        self._fence = self._latest = None
        if self._moving:
            self._hold()

    def abandon(self) -> None:
        """Disarm the robot, because its runner disconnected without releasing it."""
        if self._fence is not None and not self._revoked:
            self.stop("its unit was killed")
        self.release()

    def reset(self, task: str, seed: Seed, privileges: list[Privilege]) -> Episode:
        file = self._rig.file
        if task not in file.tasks:
            raise BadSetup(f'robot {file.name} has no task "{task}"; {suggest(task, file.tasks)}')
        self._latest = None
        self._travel("home", file.pose("home"))
        if self._rig.reset_scene:
            self._call_lab(self._rig.reset_scene, task, seed)
        else:
            self._ask(f"set the scene for {task}, seed {seed} ({file.tasks[task]})", verdict=False)
        return self._begin(task, seed, file.tasks[task], self._rig.profile, []).about

    def confirm(self, success: bool | None) -> None:
        """Take a person's answer: that the scene is set (None), or whether the task succeeded."""
        if self.question is None:
            raise RobotError("the robot is not waiting for a confirmation")
        if self._wants_verdict != (success is not None):
            raise RobotError(f"that answers another question; {self.question}")
        self._verdict, self.question = success, None
        self._publish_status()

    def shut_down(self) -> None:
        """Park and disconnect. An arm that may not move is left holding, with its torque on."""
        if self.disarmed or self._fence is not None:
            return
        self._revoked = None
        with contextlib.suppress(RobotStopped):
            self._travel("park", self._rig.file.pose("park"))
            self.disarmed, self._connected = "it is parked", False
            self._note_at_rest()
            self._rig.hardware.disconnect()
            log.info("parked and disconnected")

    def fail(self, fault: RobotFault) -> None:
        super().fail(fault)
        self.stop(str(fault))

    def _judge(self, running: ServedEpisode) -> bool:
        task, rig = running.about.task, self._rig
        self._require_permission()
        if self._moving:
            self._hold()
        if rig.judge is None:
            self._ask(f"judge whether {task} was done ({running.about.instruction})", verdict=True)
            return bool(self._verdict)
        images = rig.observe(rig.profile.cameras, depth=False)
        verdict = self._call_lab(rig.judge, task, {name: i.rgb for name, i in images.items()})
        if not isinstance(verdict, bool | np.bool_):
            raise TypeError(f"{rig.file.judge} returned {verdict!r:.60}, not True or False")
        return bool(verdict)

    def _ask(self, what: str, *, verdict: bool) -> None:
        """Ask a person to do something, and wait for `confirm` or a stop."""
        advice = self._command_hint("confirm") + (" --success (or --failure)" if verdict else "")
        self.question = f"robot {self._rig.profile.name} needs a person to {what}; then, {advice}"
        self._wants_verdict = verdict
        log.info(self.question)
        try:
            self._publish_status()
            while self.question and not self._revoked:
                self.lock.wait()
        finally:
            self.question = None
            self._publish_status()
        self._require_permission()

    def _call_lab(self, function: Callable[..., object], *arguments: object) -> object:
        """Call the lab's reset or judge function.

        It may be slow, so `lock` is released to let a stop through. `take` keeps other units
        waiting meanwhile.
        """
        self._in_lab_code = True
        self.lock.release()
        try:
            result = function(*arguments)
        finally:
            self.lock.acquire()
            self._in_lab_code = False
        self._require_permission()
        return result
