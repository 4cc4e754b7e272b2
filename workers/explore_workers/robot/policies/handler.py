"""The handler of a run with `[policies]`. It keeps its policies loaded from unit to unit."""

import contextlib
import functools
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy.random  # noqa: F401  (`seed_everything` seeds it only if it is loaded)

from explore_cluster.base.errors import ExploreClusterError
from explore_cluster.base.methods import Method
from explore_cluster.fleet.protocol.handlers import Attempt, HandlerContext
from explore_cluster.fleet.protocol.units import AttemptOutcome
from explore_cluster.kinds.episodes.jobs import EpisodeJob, Settings
from explore_cluster.kinds.episodes.names import (
    ENVIRONMENT_ROLE,
    GYMNASIUM,
    KNOWN_ENVIRONMENTS,
    POLICY_ROLE,
    SUCCESS_ROLE,
)
from explore_cluster.kinds.episodes.records import EpisodeSummary
from explore_workers.kernel.inside.random_seeds import seed_everything
from explore_workers.robot.drivers import importing
from explore_workers.robot.drivers.graphics import draw_offscreen
from explore_workers.robot.episode.recording import Recording, deliver
from explore_workers.robot.episode.remote import connect_service
from explore_workers.robot.episode.robots import Robots
from explore_workers.robot.errors import BadSetup, RobotFault
from explore_workers.robot.policies.loop import World, run_policy
from explore_workers.robot.policies.policy import Policy, load_policy
from explore_workers.robot.policies.robot_world import RobotWorld

if TYPE_CHECKING:
    from explore_workers.robot.drivers.gymnasium.making import Maker


class PolicyHandler:
    def __init__(self, context: HandlerContext) -> None:
        self._context = context
        self._settings = Settings.model_validate_json(context.program.settings)
        self._robots = Robots(self._settings.robot)
        self._loaded: dict[str, Policy] = {}
        if self._settings.robot.driver == GYMNASIUM:
            draw_offscreen()

    def __call__(self, attempt: Attempt) -> tuple[AttemptOutcome, bytes]:
        job = EpisodeJob.model_validate_json(attempt.payload)
        recording = Recording(
            EpisodeSummary(task=job.task, seed=job.seed, policy=job.policy, status="error")
        )
        try:
            # The policy comes first, so that no one sets a scene and then waits for it to load.
            with (
                self._policy(str(job.policy), attempt) as policy,
                self._world(job, attempt.fence) as world,
            ):
                _seed_generators(job.seed)
                run_policy(world, policy, self._settings, recording)
        except (BadSetup, RobotFault, ExploreClusterError) as outage:
            if isinstance(outage, RobotFault):
                self._robots.discard()
            recording.fail(outage)
        return deliver(recording, attempt, self._settings.videos)

    @contextlib.contextmanager
    def _policy(self, name: str, attempt: Attempt) -> Iterator[Policy]:
        table, role = self._settings.policies[name], POLICY_ROLE + name
        if table.plugin is None:
            with connect_service(role, table, self._context.program, attempt) as function:
                yield Policy(name, function, table.action_horizon)
            return
        if name not in self._loaded:
            _seed_generators(0)
            load = functools.partial(self._context.plugin, role)
            self._loaded[name] = load_policy(name, table, load)
        yield self._loaded[name]

    @contextlib.contextmanager
    def _world(self, job: EpisodeJob, fence: int) -> Iterator[World]:
        if self._settings.robot.driver != GYMNASIUM:
            with self._robots.take(fence) as control:
                yield RobotWorld(control, job.task, job.seed)
            return
        self._import_environments(job.task)
        maker, success = self._maker, self._success
        from explore_workers.robot.drivers.gymnasium.world import GymnasiumWorld

        _seed_generators(job.seed)
        env, instruction = maker.make(job.task, job.seed)
        try:
            yield GymnasiumWorld(env, job.seed, instruction, success)
        finally:
            with contextlib.suppress(Exception):  # The episode is over, whatever this says.
                env.close()

    def _import_environments(self, task: str) -> None:
        """Gymnasium would import any module that a task names, allowed by this node or not."""
        module, colon, _ = task.partition(":")
        if not colon or module in KNOWN_ENVIRONMENTS:
            return
        role = ENVIRONMENT_ROLE + module
        if self._context.program.code.plugins.get(role) != f"{module}:__name__":
            raise BadSetup(f"the module {module:.80} is not among the run's plug-ins")
        with importing(f"the module {module}"):
            self._context.plugin(role)

    @functools.cached_property
    def _maker(self) -> "Maker":
        with importing(f"the driver {GYMNASIUM}"):
            from explore_workers.robot.drivers.gymnasium.making import Maker
        return Maker(self._settings.robot.options)

    @functools.cached_property
    def _success(self) -> Method | None:
        with importing("robot.success"):
            named = self._settings.robot.success
            return Method(self._context.plugin(SUCCESS_ROLE)) if named else None


def _seed_generators(seed: int) -> None:
    """A policy that draws from a global generator then acts alike in any slot."""
    seed_everything(seed)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)
