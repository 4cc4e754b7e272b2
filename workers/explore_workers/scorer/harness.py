"""The handler of the `episodes` scorer, which scores a candidate by a robot episode.

The candidate is a harness: a library of prompts, notes, skills and guards. The reward is 1 if the
robot's server reports success, and otherwise 0.
"""

from explore_cluster.base.errors import InputError, encodable
from explore_cluster.fleet.protocol.handlers import ARTIFACTS, Attempt
from explore_cluster.fleet.protocol.units import AttemptOutcome
from explore_cluster.kinds.episodes.jobs import TRACE
from explore_cluster.kinds.episodes.library import Library, part_of
from explore_cluster.kinds.search.scoring.cells import Cell, CellResult, Failure, FailureKind
from explore_cluster.kinds.search.scoring.episodes import RobotTask, options_under
from explore_cluster.models.client import Models
from explore_cluster.models.errors import ContextOverflow
from explore_cluster.runs.caps import SPEND_EXHAUSTED
from explore_cluster.runs.spend.reservations import Account
from explore_workers.robot.episode.handler import RobotHandler, keep_content
from explore_workers.robot.episode.loop import Recording, run_episode
from explore_workers.robot.episode.turns import MissingSkill
from explore_workers.robot.errors import BadSetup, RobotFault

_METRICS = ("steps", "model_calls", "shield_rejections", "cost_usd")
_LONGEST_FEEDBACK = 4000


class HarnessHandler(RobotHandler):
    def __call__(self, attempt: Attempt) -> tuple[AttemptOutcome, bytes]:
        cell = Cell.model_validate_json(attempt.payload)
        files = {name: attempt.file(sha) for name, sha in cell.tree.items() if part_of(name)}
        try:
            library = Library.of(files)
        except InputError as error:
            return _failed("exception", str(error))
        models = Models(self._tables, attempt, Account(track=cell.track), "agent", in_unit=True)
        try:
            recording = self._play(cell, library, models, attempt.fence)
        except MissingSkill as error:  # If the search's seed candidate fails so, the run fails.
            return _failed("evaluator", str(error))
        except (BadSetup, RobotFault) as outage:
            return self._unscored(outage, retry=isinstance(outage, RobotFault)), b""
        if models.exhausted:
            return AttemptOutcome(status="error", note=SPEND_EXHAUSTED), b""
        # The candidate's own text is too long for the model's context.
        if isinstance(recording.outage, ContextOverflow):
            return _failed("evaluator", str(recording.outage))
        if recording.outage:
            return self._unscored(recording.outage, retry=recording.worth_retrying), b""
        if recording.summary.error and not recording.trace.system_prompt:
            return _failed("exception", f"the harness did not load: {recording.summary.error}")
        return AttemptOutcome(status="ok"), _scored(recording, attempt).model_dump_json().encode()

    def _play(self, cell: Cell, library: Library, models: Models, fence: int) -> Recording:
        task, options = RobotTask.of(cell.task), options_under(self._settings.options, cell.options)
        seed = cell.seed if task.seed is None else task.seed
        with self._robots.take(fence) as control:
            return run_episode(
                control, models, task.task, seed, options, library=library, plugins=self._plugins
            )


def _failed(kind: FailureKind, message: str) -> tuple[AttemptOutcome, bytes]:
    result = CellResult(failure=Failure(kind=kind, message=encodable(message)))
    return AttemptOutcome(status="ok"), result.model_dump_json().encode()


def _scored(recording: Recording, attempt: Attempt) -> CellResult:
    summary, trace = recording.summary, recording.trace
    contents = {TRACE: trace.model_dump_json(indent=1).encode()}
    if trace.frames:
        contents["last-frame.png"] = recording.frames[trace.frames[-1].file]
    kept = {name: keep_content(attempt, name, content) for name, content in contents.items()}
    verdict = "was done" if summary.success else "was not done"
    lines = [f"The task {verdict}. The episode ended as {summary.status}.", summary.error]
    for number, turn in enumerate(trace.turns, 1):
        lines += [f"Turn {number}: {turn.content}", turn.error]
    return CellResult(
        reward=float(bool(summary.success)),
        metrics={name: getattr(summary, name) for name in _METRICS},
        feedback="\n".join(filter(None, lines))[:_LONGEST_FEEDBACK],
        files={name: f"{ARTIFACTS}/{file}" for name, file in kept.items()},
        seconds=summary.program_seconds,
        unsandboxed=summary.unsandboxed,
    )
