"""`run_episode`: reset the robot, take the turns, and read the outcome."""

import contextlib
from collections.abc import Callable, Mapping

from explore_cluster.base.errors import ExploreClusterError
from explore_cluster.fleet.protocol import sandboxing
from explore_cluster.kinds.episodes.library import Library
from explore_cluster.kinds.episodes.options import EpisodeOptions
from explore_cluster.kinds.episodes.records import EpisodeSummary
from explore_cluster.models.client import Model
from explore_cluster.runs.spend.reservations import SpendExhausted
from explore_workers.robot.control import Control
from explore_workers.robot.episode.budget import EpisodeBudget, EpisodeOver
from explore_workers.robot.episode.frames import FrameRecorder
from explore_workers.robot.episode.recording import Recording
from explore_workers.robot.episode.services import Plugins, ServiceHost
from explore_workers.robot.episode.turns import Conversation, FixedProgram
from explore_workers.robot.episode.video import Video
from explore_workers.robot.errors import RobotFault
from explore_workers.robot.session.rungs import LAYERS
from explore_workers.robot.values import Episode

__all__ = ["Recording", "run_episode"]

_USUAL_OPTIONS, _NO_LIBRARY = EpisodeOptions(), Library()


def run_episode(
    control: Control,
    models: Mapping[str, Model],
    task: str,
    seed: int,
    options: EpisodeOptions = _USUAL_OPTIONS,
    *,
    library: Library = _NO_LIBRARY,
    plugins: Plugins | None = None,
    program: FixedProgram | None = None,
    snapshot: bytes | None = None,
    sample: Callable[[], object] | None = None,
    sample_ticks: int = 0,
    films: bool = False,
) -> Recording:
    """Run an episode. However it ends is a status; only `BadSetup` is raised.

    models: `main`, and any of the other `MODEL_ROLES`. If the run's cap denies a call, the status
        is `cost_exhausted` with no score, and the caller should skip the unit.
    snapshot: where a simulator starts, in place of a reset. Afterwards, `control.snapshot()` and
        `control.scene()` are of the episode's end.
    sample: called in this process after each motion, and every `sample_ticks` ticks within one.
        It may read `control`, and what it reads is not charged to the program as a privilege.
    films: whether to make a video, of the first camera.
    """
    recording = Recording(EpisodeSummary(task=task, seed=seed, status="error"))
    summary = recording.summary
    summary.unsandboxed = sandboxing.is_turned_off()
    try:
        episode = _begin(control, task, seed, options, snapshot)
        token = control.claim_outcome()
        summary.notes, recording.trace.instruction = episode.profile.notes, episode.instruction
        video = Video(episode.profile.rate_hz, wanted=films and bool(episode.profile.cameras))
        budget = EpisodeBudget(models, options, summary)
        recorder = FrameRecorder(control, options.max_frames, video)
        if video.wanted:
            sample_ticks = sample_ticks or video.ticks_a_frame
        recording.trace.frames, recording.frames = recorder.frames, recorder.files
        host = ServiceHost(
            control, episode, options, frozenset(models), plugins or {}, budget, recorder, sample
        )
        try:
            Conversation(host, library, summary, recording.trace).run(sample_ticks, program)
        except EpisodeOver as over:
            summary.status, summary.error = over.status, over.error
        finally:
            summary.seconds, recording.video = budget.seconds, video.finish()
            summary.notes = summary.notes + video.notes
            with contextlib.suppress(RobotFault):
                summary.steps = control.state().step
        _judge(control, token, summary)
    except SpendExhausted as denial:
        summary.status, summary.error = "cost_exhausted", str(denial)
    except (RobotFault, ExploreClusterError) as outage:
        recording.fail(outage)
    return recording


def _begin(
    control: Control, task: str, seed: int, options: EpisodeOptions, snapshot: bytes | None
) -> Episode:
    """Reset or restore the robot.

    A rung without learned skills gets no `expert` privilege, so that the server enforces the rung
    too.
    """
    has_policies = "learned" in LAYERS[options.rung]
    privileges = [name for name in options.privileges if name != "expert" or has_policies]
    if snapshot is None:
        return control.reset(task, seed, privileges)
    return control.restore(snapshot, privileges)


def _judge(control: Control, token: str, summary: EpisodeSummary) -> None:
    outcome = control.outcome(token)
    summary.success, summary.first_success_step = outcome.success, outcome.first_success_step
    summary.steps, summary.shield_rejections = outcome.steps, outcome.shield_rejections
    summary.privileges_used, summary.reward = outcome.privileges_used, outcome.reward
