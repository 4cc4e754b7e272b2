"""The handler of a run of episodes. It keeps its slot's simulator from one unit to the next."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from explore_cluster.base.errors import encodable
from explore_cluster.fleet.protocol.handlers import Attempt, HandlerContext, trace_of
from explore_cluster.fleet.protocol.units import AttemptOutcome
from explore_cluster.kinds.episodes.experiment import RobotTable
from explore_cluster.kinds.episodes.jobs import (
    DRIVER_ROLE,
    TRACE,
    TRACK,
    EpisodeDelivery,
    EpisodeJob,
    Settings,
)
from explore_cluster.kinds.episodes.records import EpisodeSummary
from explore_cluster.models.client import Models
from explore_cluster.models.metering import tables_of
from explore_cluster.runs.spend.reservations import Account
from explore_workers.robot.control import Control
from explore_workers.robot.episode.loop import Recording, run_episode
from explore_workers.robot.errors import BadSetup, RobotFault


class Robots:
    """Gives each unit its robot: the node's physical one, or a simulator that units reuse."""

    def __init__(self, robot: RobotTable) -> None:
        self._robot = robot
        self._simulator: Control | None = None

    @contextlib.contextmanager
    def take(self, fence: int) -> Iterator[Control]:
        if self._robot.name:
            with Control.physical(self._robot.name, fence) as control:
                yield control
        else:
            driver, options = str(self._robot.simulator), self._robot.options
            self._simulator = self._simulator or Control.simulator(driver, options)
            yield self._simulator

    def discard(self) -> None:
        """Close the simulator after a fault, so that the next unit starts a new one."""
        if self._simulator:
            self._simulator.close()
        self._simulator = None


class RobotHandler:
    """The base of `EpisodeHandler` and of the `episodes` scorer's `HarnessHandler`."""

    def __init__(self, context: HandlerContext) -> None:
        self._settings = Settings.model_validate_json(context.program.settings)
        self._tables, self._robots = tables_of(context.program), Robots(self._settings.robot)
        roles = (role for role in context.program.code.plugins if role != DRIVER_ROLE)
        self._plugins = {role: context.plugin(role) for role in roles}

    def _unscored(self, outage: Exception, *, retry: bool) -> AttemptOutcome:
        """The outcome of an attempt that an infrastructure failure left without a score."""
        if isinstance(outage, RobotFault):
            self._robots.discard()
        note = encodable(str(outage))[:1000]
        return AttemptOutcome(status="error", retry=retry, note=note, trace=trace_of(outage))


class EpisodeHandler(RobotHandler):
    def __call__(self, attempt: Attempt) -> tuple[AttemptOutcome, bytes]:
        recording = self._play(EpisodeJob.model_validate_json(attempt.payload), attempt)
        outage, outcome = recording.outage, AttemptOutcome(status="ok")
        if outage:
            outcome = self._unscored(outage, retry=recording.worth_retrying)
        contents = {TRACE: recording.trace.model_dump_json(indent=1).encode(), **recording.frames}
        delivery = EpisodeDelivery(
            summary=recording.summary,
            files={
                name: keep_content(attempt, name, content) for name, content in contents.items()
            },
            bad_setup=isinstance(outage, BadSetup),
        )
        return outcome, delivery.model_dump_json().encode()

    def _play(self, job: EpisodeJob, attempt: Attempt) -> Recording:
        tables = job.scripts or self._tables
        models = Models(tables, attempt, Account(track=TRACK), "agent", in_unit=True)
        options, library, plugins = self._settings.options, self._settings.library, self._plugins
        try:
            with self._robots.take(attempt.fence) as control:
                recording = run_episode(
                    control, models, job.task, job.seed, options, library=library, plugins=plugins
                )
        except (BadSetup, RobotFault) as outage:
            recording = Recording(EpisodeSummary(task=job.task, seed=job.seed, status="error"))
            recording.fail(outage)
        summary = recording.summary
        if summary.status == "error" and not (recording.outage or recording.trace.system_prompt):
            summary.success = None  # The model was never asked, so there is nothing to judge.
            recording.fail(BadSetup(f"the episode's kernel did not start: {summary.error}"))
        return recording


def keep_content(attempt: Attempt, name: str, content: bytes) -> str:
    """Send bytes to the run directory as an artifact, and return its file's name there."""
    with tempfile.NamedTemporaryFile(suffix=Path(name).suffix) as file:
        file.write(content)
        file.flush()
        return attempt.keep_file(Path(file.name))
