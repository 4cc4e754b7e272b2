"""The turns of an episode: ask the model, run its reply, and report back to it.

Nothing here can learn whether the task is done, because the outcome's token stays in `loop`.
"""

import contextlib
from dataclasses import dataclass
from typing import Annotated, Any, NoReturn

from pydantic import BaseModel, Field, JsonValue, ValidationError

from explore_cluster.base.inputs import suggest
from explore_cluster.base.text import count
from explore_cluster.kinds.episodes.library import Library
from explore_cluster.kinds.episodes.records import EpisodeSummary, Execution, Trace, Turn
from explore_cluster.models.errors import ContextOverflow
from explore_workers.kernel.errors import CallRefused, KernelDied
from explore_workers.kernel.host import Kernel
from explore_workers.kernel.messages import Reply
from explore_workers.robot.episode import prompts
from explore_workers.robot.episode.budget import EpisodeOver
from explore_workers.robot.episode.frames import with_images
from explore_workers.robot.episode.replies import read_tag, single_action
from explore_workers.robot.episode.services import ServiceHost
from explore_workers.robot.errors import BadSetup
from explore_workers.robot.session.core import MAX_TRACES_A_CELL
from explore_workers.robot.session.rungs import allows_programs

_NAMESPACE = "explore_workers.robot.session.namespace:namespace"
_Names = Annotated[list[Annotated[str, Field(max_length=100)]], Field(max_length=1000)]


@dataclass(frozen=True)
class FixedProgram:
    """An episode's only turn, in place of a model's."""

    code: str
    seed: int
    """For `random` and `np.random`, which otherwise take the scene's."""


class MissingSkill(BadSetup):
    """The `skills` option names a skill that this episode cannot provide."""


class _SessionState(BaseModel):
    """What a kernel reports about itself. It is untrusted, and used only to tell the model."""

    api: str = ""
    skills: _Names = []
    dropped: dict[str, str] = {}
    signals: _Names = []
    guards: _Names = []
    executions_left_out: int = Field(default=0, ge=0, lt=2**53)

    @classmethod
    def of(cls, reply: Reply) -> "_SessionState":
        try:
            return cls.model_validate(reply.state)
        except ValidationError:
            return cls()


class Conversation:
    """Takes an episode's turns in one kernel, and records them in `trace`."""

    def __init__(
        self, host: ServiceHost, library: Library, summary: EpisodeSummary, trace: Trace
    ) -> None:
        self._host, self._library, self._summary, self._trace = host, library, summary, trace
        self._options, self._episode = host.options, host.episode
        self._remembered = host.options.history_turns

    def run(self, sample_ticks: int, program: FixedProgram | None) -> NoReturn:
        """Take turns until something raises `EpisodeOver`, or the infrastructure fails."""
        seed = program.seed if program else self._episode.seed
        try:
            with self._start_kernel(sample_ticks, seed) as kernel:
                self._write_first_prompts(kernel.started)
                while program is None:
                    turn = Turn(reply=self._ask_model())
                    turn.tag, turn.content = read_tag(turn.reply)
                    self._take_turn(turn, kernel)
                self._take_turn(Turn(reply="", tag="python", content=program.code), kernel)
                raise EpisodeOver("finished")
        except KernelDied as death:
            if death.retryable_infra_error:
                raise
            self._host.budget.seconds_left()
            raise EpisodeOver("error", str(death)) from None

    def _start_kernel(self, sample_ticks: int, seed: int) -> Kernel:
        host, options = self._host, self._options
        setup: dict[str, Any] = {
            "rung": options.rung,
            "seed": seed,
            "listed": options.skills,
            "skill_files": self._library.part("skills"),
            "guard_files": self._library.part("guards"),
            "services": host.services,
            "policies": host.policies,
            "plugins": list(host.plugins),
            "hand_speed": options.hand_speed,
            "sample_ticks": sample_ticks,
        }
        with host.control.connect_kernel() as robot:
            return Kernel(
                _NAMESPACE,
                setup,
                sockets={"robot": robot},
                calls=host.calls(),
                preload=["numpy.random"],
            )

    def _write_first_prompts(self, started: Reply) -> None:
        said, trace, rung = _SessionState.of(started), self._trace, self._options.rung
        for name in set(self._options.skills or ()).difference(said.skills):
            why = said.dropped.get(name) or f"there is no such skill; {suggest(name, said.skills)}"
            raise MissingSkill(f'skills: "{name}" cannot be given, because {why}')
        trace.skills, trace.dropped_skills = said.skills, said.dropped
        self._host.recorder.capture_between_turns()
        trace.system_prompt = prompts.system_prompt(
            self._episode, rung, self._library, said.api, said.signals, self._facts()
        )
        trace.first_prompt = self._with_situation(f"Task: {self._episode.instruction}")

    def _facts(self) -> str:
        host = self._host
        facts = prompts.cameras(host.recorder.images)
        if "locate" in self._trace.skills and "pointer" in host.services:
            facts.append("locate takes a description in a few words.")
        elif "locate" in self._trace.skills and "scene" in host.services:
            scene = host.control.scene()
            things = [*scene.objects, *["goal"] * (scene.goal is not None)]
            facts.append(f"locate knows: {', '.join(map(repr, things))}.")
        if "run_policy" in self._trace.skills:
            facts.append(f"Policies: {', '.join(map(repr, host.policies))}.")
        return "\n".join(facts)

    def _take_turn(self, turn: Turn, kernel: Kernel) -> None:
        host = self._host
        self._trace.turns.append(turn)
        host.recorder.turn, host.asked = len(self._trace.turns), turn.service_calls
        try:
            report = self._act(turn, kernel)
        except KernelDied as death:
            turn.status, turn.error, turn.stdout = "error", str(death), death.stdout
            self._summary.program_seconds += death.seconds
            raise
        finally:
            state = host.control.state()  # This raises any robot fault that the program caught.
            turn.tick = state.step
            host.recorder.capture_between_turns()
        if turn.tag == "finish" or turn.status == "finished":
            raise EpisodeOver("finished")
        if state.ended:
            raise EpisodeOver("episode_ended")
        turn.report = self._with_situation(report)

    def _act(self, turn: Turn, kernel: Kernel) -> str:
        rung = self._options.rung
        if turn.tag == "verify" and "verifier" in self._host.services:
            try:
                return f"The verifier says: {self._host.verify(turn.content)[1]}"
            except CallRefused as refusal:
                return f"The verifier gave no answer: {refusal}"
        if turn.tag != "python":
            return prompts.reminder(rung)
        if allows_programs(rung):
            return self._run(turn.content, turn, kernel)
        if action := single_action(turn.content, self._trace.skills):
            return self._run(action, turn, kernel)
        turn.status, turn.error = "error", prompts.NOT_ONE_ACTION
        return prompts.NOT_ONE_ACTION

    def _run(self, code: str, turn: Turn, kernel: Kernel) -> str:
        timeout = min(self._options.program_timeout_seconds, self._host.budget.seconds_left())
        reply = kernel.run(code, timeout)
        self._summary.program_seconds += reply.seconds
        turn.status, turn.stdout, turn.error = reply.status, reply.stdout, reply.error
        turn.executions = _executions(reply.events)
        said = _SessionState.of(reply)
        return prompts.program_report(turn, said.executions_left_out, said.guards)

    def _with_situation(self, text: str) -> str:
        situation = prompts.situation(self._episode, self._host.control.state())
        left = count(self._options.max_calls - self._summary.model_calls, "turn")
        return f"{text}\n\n{situation}\nYou have {left} left."

    def _ask_model(self) -> str:
        """The main model's next reply. History is halved until it fits the model's context."""
        while True:
            try:
                return self._host.budget.call("main", self._trace.system_prompt, self._messages())
            except ContextOverflow as overflow:
                shown = min(self._remembered, len(self._trace.turns))
                if not shown:
                    raise
                if shown == 1:  # What the model itself wrote or printed does not fit.
                    raise EpisodeOver("error", str(overflow)) from None
                self._remembered = shown // 2

    def _messages(self) -> list[dict[str, Any]]:
        """The chat so far, within the limit on history. Only the newest message has images."""
        messages: list[dict[str, Any]] = [{"role": "user", "content": self._trace.first_prompt}]
        for turn in self._trace.turns[-self._remembered :]:
            messages.append({"role": "assistant", "content": turn.reply or "(nothing)"})
            messages.append({"role": "user", "content": turn.report})
        if self._options.send_images:
            messages[-1]["content"] = with_images(
                messages[-1]["content"], self._host.recorder.capture()
            )
        return messages


def _executions(events: list[dict[str, JsonValue]]) -> list[Execution]:
    executions = []
    for event in events[:MAX_TRACES_A_CELL]:
        with contextlib.suppress(ValidationError):
            executions.append(Execution.model_validate(event))
    return executions
