"""The handler of episodes that a model drives. It keeps its simulator from unit to unit."""

import contextlib
from collections.abc import Iterator

from explore_cluster.base.errors import ExploreClusterError
from explore_cluster.fleet.protocol.handlers import Attempt, HandlerContext
from explore_cluster.fleet.protocol.units import AttemptOutcome
from explore_cluster.kinds.episodes.jobs import DRIVER_ROLE, TRACK, EpisodeJob, Settings
from explore_cluster.kinds.episodes.records import EpisodeSummary
from explore_cluster.models.client import Models
from explore_cluster.models.metering import tables_of
from explore_cluster.runs.spend.reservations import Account
from explore_workers.robot.episode.loop import run_episode
from explore_workers.robot.episode.recording import Recording, deliver, keep_content, unscored
from explore_workers.robot.episode.remote import connect_service
from explore_workers.robot.episode.robots import Robots
from explore_workers.robot.episode.services import Plugins
from explore_workers.robot.errors import BadSetup, RobotFault

__all__ = ["EpisodeHandler", "RobotHandler", "keep_content"]


class RobotHandler:
    """The base of `EpisodeHandler` and of the `episodes` scorer's `HarnessHandler`."""

    def __init__(self, context: HandlerContext) -> None:
        self._program = program = context.program
        self._settings = Settings.model_validate_json(program.settings)
        chat = {n: each for n, each in program.models.items() if n not in self._settings.served}
        self._tables = tables_of(program.model_copy(update={"models": chat}))
        self._robots = Robots(self._settings.robot)
        roles = (role for role in program.code.plugins if role != DRIVER_ROLE)
        self._plugins = {role: context.plugin(role) for role in roles}

    @contextlib.contextmanager
    def _services(self, attempt: Attempt) -> Iterator[Plugins]:
        """The plug-ins, and those in servers. These start now, and not in a program's time."""
        with contextlib.ExitStack() as held:
            yield self._plugins | {
                role: held.enter_context(connect_service(role, table, self._program, attempt))
                for role, table in self._settings.served.items()
            }

    def _unscored(self, outage: Exception, *, retry: bool) -> AttemptOutcome:
        self._recover_from(outage)
        return unscored(outage, retry=retry)

    def _recover_from(self, outage: Exception | None) -> None:
        if isinstance(outage, RobotFault):
            self._robots.discard()


class EpisodeHandler(RobotHandler):
    def __call__(self, attempt: Attempt) -> tuple[AttemptOutcome, bytes]:
        recording = self._play(EpisodeJob.model_validate_json(attempt.payload), attempt)
        self._recover_from(recording.outage)
        return deliver(recording, attempt, self._settings.videos)

    def _play(self, job: EpisodeJob, attempt: Attempt) -> Recording:
        tables, settings = job.scripts or self._tables, self._settings
        models = Models(tables, attempt, Account(track=TRACK), "agent", in_unit=True)
        try:
            with self._services(attempt) as plugins, self._robots.take(attempt.fence) as control:
                recording = run_episode(
                    control,
                    models,
                    job.task,
                    job.seed,
                    settings.options,
                    library=settings.library,
                    plugins=plugins,
                    films=settings.videos != "none",
                )
        except (BadSetup, RobotFault, ExploreClusterError) as outage:
            recording = Recording(EpisodeSummary(task=job.task, seed=job.seed, status="error"))
            recording.fail(outage)
        summary = recording.summary
        if summary.status == "error" and not (recording.outage or recording.trace.system_prompt):
            summary.success = None  # The model was never asked, so there is nothing to judge.
            recording.fail(BadSetup(f"the episode's kernel did not start: {summary.error}"))
        return recording
