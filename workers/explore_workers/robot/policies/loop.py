"""`run_policy`: ask the policy and step the world, until one of them ends the episode."""

import time
from collections.abc import Sequence
from typing import Any, Protocol

from explore_cluster.kinds.episodes.jobs import Settings
from explore_cluster.kinds.episodes.records import EpisodeSummary, Frame, Status
from explore_workers.robot.episode.frames import as_png, frame_file
from explore_workers.robot.episode.observation import Observation, Senses
from explore_workers.robot.episode.recording import Recording
from explore_workers.robot.episode.video import Video
from explore_workers.robot.errors import ShieldRejected
from explore_workers.robot.policies.actions import read_reply
from explore_workers.robot.policies.policy import Policy
from explore_workers.robot.values import Image, State


class World(Senses, Protocol):
    """A robot or an environment, for one episode. It has just been reset."""

    instruction: str
    rate_hz: float
    steps: int
    ended: bool
    notes: list[str]

    def state(self) -> State | None: ...

    def picture(self) -> dict[str, Image]:
        """The image of the one camera that videos show, if there is one."""

    def split(self, given: Any) -> Sequence[Any]:
        """The actions in what a policy gave. Raises `ShieldRejected`."""

    def step(self, action: Any) -> None:
        """The only way to move it. Raises `ShieldRejected`."""

    def succeeded(self) -> bool:
        """Whether the task has been done so far. A physical robot cannot say."""

    def judge(self, summary: EpisodeSummary) -> None:
        """End the episode, and write its outcome."""


def run_policy(world: World, policy: Policy, settings: Settings, recording: Recording) -> None:
    """Play an episode into `recording`. What fails, other than an action, is raised."""
    summary, began = recording.summary, time.monotonic()
    instruction = settings.instructions.get(summary.task, world.instruction)
    recording.trace.instruction = instruction
    video = Video(world.rate_hz, wanted=settings.videos != "none")
    try:
        policy.reset(task=summary.task, seed=summary.seed, instruction=instruction)
        _film(world, video, recording)
        try:
            summary.status = _act(world, policy, settings, video, recording)
        except ShieldRejected as rejection:
            summary.policy_fault = f"its action at step {world.steps} was refused: {rejection}"
            summary.error, summary.shield_rejections = (
                f"The policy's fault: {summary.policy_fault}",
                1,
            )
        if world.steps:
            _film(world, video, recording)
    finally:
        summary.steps, summary.seconds = world.steps, time.monotonic() - began
        recording.video = video.finish()
        summary.notes = world.notes + video.notes
    world.judge(summary)


def _act(
    world: World, policy: Policy, settings: Settings, video: Video, recording: Recording
) -> Status:
    task, seed = recording.summary.task, recording.summary.seed
    instruction, horizon = recording.trace.instruction, policy.action_horizon
    deadline = time.monotonic() + settings.options.max_minutes * 60
    while time.monotonic() < deadline:
        step = world.steps
        observation = Observation(instruction, seed, world.state(), not step, task, step, world)
        if world.state() is None:  # It costs nothing, and the policy may keep the observation.
            observation.native = world.native()
        given, asked = read_reply(policy.act(observation))
        if given is None:
            return "finished"
        if not (actions := world.split(given)):
            raise ShieldRejected("shape: the chunk has no action")
        for action in actions[:asked][:horizon]:
            world.step(action)
            if settings.stop_at_success and world.succeeded():
                return "succeeded"
            if world.ended:
                return "episode_ended"
            if video.is_due(world.steps):
                for image in world.picture().values():
                    video.add(world.steps, image.rgb)
    return "wall_time_exhausted"


def _film(world: World, video: Video, recording: Recording) -> None:
    """Add a frame to the video, and keep it as a picture too, since the video may not be kept."""
    frames = recording.trace.frames
    for camera, image in world.picture().items() if video.wanted else ():
        video.add(world.steps, image.rgb)
        frames.append(
            Frame(file=frame_file(len(frames), camera), camera=camera, turn=0, tick=world.steps)
        )
        recording.frames[frames[-1].file] = as_png(image.rgb)
