"""`SimulatedRobot`, which adds snapshots, rollouts and privileged reads of a simulator's state."""

import base64
import copy
from typing import Annotated, Any, get_args

from pydantic import BaseModel, Field, ValidationError

from explore_cluster.kinds.episodes.names import Privilege
from explore_workers.robot.drivers import Simulator
from explore_workers.robot.errors import BadSetup, EpisodeEnded, RobotError, ShieldRejected
from explore_workers.robot.server.robot import Progress, Seed, ServedEpisode, ServedRobot
from explore_workers.robot.values import (
    Advice,
    Episode,
    Prediction,
    Scene,
    Segmentation,
    Vector,
)

MAX_ROLLOUT_STEPS = 1000


class _Snapshot(BaseModel):
    task: str
    seed: int
    start: Vector
    progress: Progress
    simulator: str


class SimulatedRobot(ServedRobot):
    def __init__(self, simulator: Simulator) -> None:
        super().__init__(simulator)
        self._simulator = simulator

    def reset(self, task: str, seed: Seed, privileges: list[Privilege]) -> Episode:
        self._latest = None
        instruction = self._simulator.reset(task, seed)
        self._equip(self._simulator.profile, self._simulator.kinematics)
        offered = self._offered(privileges)
        return self._begin(task, seed, instruction, self._simulator.profile, offered).about

    def snapshot(self) -> str:
        running = self._running
        return _Snapshot(
            task=running.about.task,
            seed=running.about.seed,
            start=running.start,
            progress=running.progress,
            simulator=base64.b64encode(self._simulator.snapshot()).decode(),
        ).model_dump_json()

    def restore(self, snapshot: str, privileges: list[Privilege]) -> Episode:
        try:
            saved = _Snapshot.model_validate_json(snapshot)
        except ValidationError:
            raise BadSetup("that is not a snapshot of a simulator") from None
        about = self._latest and not self._latest.fault and self._latest.about
        if not about or (about.task, about.seed) != (saved.task, saved.seed):
            about = self.reset(saved.task, saved.seed, privileges)
        offered = self._offered(privileges)
        running = self._begin(about.task, about.seed, about.instruction, about.profile, offered)
        self._go_back(running, base64.b64decode(saved.simulator), saved.progress)
        running.start = saved.start
        return running.about

    def scene(self) -> Scene:
        scene: Scene = self._service("scene")()
        return scene

    def expert(self) -> Advice:
        advice: Advice = self._service("expert")()
        return advice

    def segment(self, camera: str) -> Segmentation:
        segmentation: Segmentation = self._service("segment")(self._camera(camera))
        return segmentation

    def rollout(
        self, commands: Annotated[list[Vector], Field(max_length=MAX_ROLLOUT_STEPS)]
    ) -> Prediction:
        running, stopped = self._running, None
        before = self._simulator.snapshot(), copy.copy(running.progress)
        reward = running.reward
        try:
            for command in commands:
                self._advance(running, command)
        except (ShieldRejected, EpisodeEnded) as refusal:
            stopped = str(refusal)
        scene = self.scene() if "scene" in running.about.privileges else None
        prediction = Prediction(self.state(), scene, stopped)
        self._go_back(running, *before)
        running.reward = reward
        return prediction

    def succeeded(self) -> bool:
        return self._judge(self._running)

    def _go_back(self, running: ServedEpisode, simulator: bytes, progress: Progress) -> None:
        self._simulator.restore(simulator)
        self._shield.reset(progress.last)
        running.progress, running.clamped = progress, None

    def _advance(self, running: ServedEpisode, command: Vector) -> None:
        super()._advance(running, command)
        if hasattr(self._simulator, "reward"):
            running.reward = (running.reward or 0) + float(self._simulator.reward())
        if running.progress.first_success_step is None and self._simulator.succeeded():
            running.progress.first_success_step = running.progress.step

    def _judge(self, running: ServedEpisode) -> bool:
        return running.progress.first_success_step is not None

    def _offered(self, wanted: list[Privilege]) -> list[Privilege]:
        known: tuple[Privilege, ...] = get_args(Privilege)
        return [n for n in known if n in wanted and (n == "rollout" or hasattr(self._simulator, n))]

    def _service(self, name: Privilege) -> Any:
        if not self._offered([name]):
            raise RobotError(f"the simulator {self.episode().profile.name} has no {name}")
        self.episode()  # Called only to raise before a reset, or after a fault.
        return getattr(self._simulator, name)
