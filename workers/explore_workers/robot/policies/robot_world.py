"""One episode of a policy on a robot with arms, simulated or physical, through its server."""

from collections.abc import Mapping, Sequence
from typing import Any

from explore_cluster.base.errors import short_message
from explore_cluster.kinds.episodes.records import EpisodeSummary
from explore_workers.robot.control import Control
from explore_workers.robot.errors import RobotError, RobotFault, ShieldRejected
from explore_workers.robot.policies.actions import numbers_in, split_chunk
from explore_workers.robot.session.body import Body
from explore_workers.robot.values import Image, State


class RobotWorld:
    """A `World`. An action is a whole command, or a dict of the parts to change."""

    def __init__(self, control: Control, task: str, seed: int) -> None:
        self._control, episode = control, control.reset(task, seed)
        self._token, self._body = control.claim_outcome(), Body(control)
        self._profile = profile = episode.profile
        self.instruction, self.rate_hz = episode.instruction, profile.rate_hz
        self.steps, self.ended, self.notes = 0, False, list(profile.notes)

    def state(self) -> State:
        return self._body.state

    def native(self) -> Any:
        return self._control.native()

    def images(self) -> dict[str, Image]:
        return self._control.observe()

    def picture(self) -> dict[str, Image]:
        return self._control.observe(self._profile.cameras[:1])

    def split(self, given: Any) -> Sequence[Any]:
        if isinstance(given, Mapping):
            return [given]
        if isinstance(given, list | tuple) and any(isinstance(each, Mapping) for each in given):
            return given
        return split_chunk(given, (self._profile.width,))

    def step(self, action: Any) -> None:
        if not isinstance(action, Mapping):
            action = numbers_in(action, (self._profile.width,), "the action")
        try:
            command = self._body.read_action(action)
        except RobotFault:
            raise
        except (TypeError, ValueError, RobotError) as error:
            raise ShieldRejected(f"shape: {short_message(error)}") from None
        state = self._body.tick(command)
        self.steps, self.ended = state.step, state.ended

    def succeeded(self) -> bool:
        return self._control.succeeded()

    def judge(self, summary: EpisodeSummary) -> None:
        outcome = self._control.outcome(self._token)
        summary.success, summary.first_success_step = outcome.success, outcome.first_success_step
        summary.reward = outcome.reward
