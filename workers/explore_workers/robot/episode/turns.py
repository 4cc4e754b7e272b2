"""The turns of an episode. Nothing here can reach the outcome: the token stays in `loop`."""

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
from explore_workers.robot.episode.film import with_images
from explore_workers.robot.episode.meter import Over
from explore_workers.robot.episode.replies import read_tag, single_action
from explore_workers.robot.episode.services import Desk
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
    """`skills` lists one that neither the session nor the library has."""


class _SessionState(BaseModel):
    """What a kernel says of itself. It is shown to the model, and decides nothing else."""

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
    def __init__(self, desk: Desk, library: Library, summary: EpisodeSummary, trace: Trace) -> None:
        self._desk, self._library, self._summary, self._trace = desk, library, summary, trace
        self._options, self._episode = desk.options, desk.episode
        self._remembered = desk.options.history_turns

    def hold(self, sample_ticks: int, program: FixedProgram | None) -> NoReturn:
        """Take turns until something raises `Over`, or the infrastructure fails."""
        seed = program.seed if program else self._episode.seed
        try:
            with self._start_kernel(sample_ticks, seed) as kernel:
                self._introduce(kernel.started)
                while program is None:
                    turn = Turn(reply=self._ask_model())
                    turn.tag, turn.content = read_tag(turn.reply)
                    self._take_turn(turn, kernel)
                self._take_turn(Turn(reply="", tag="python", content=program.code), kernel)
                raise Over("finished")
        except KernelDied as death:
            if death.retryable_infra_error:
                raise
            self._desk.meter.seconds_left()
            raise Over("error", str(death)) from None

    def _start_kernel(self, sample_ticks: int, seed: int) -> Kernel:
        desk, options = self._desk, self._options
        setup: dict[str, Any] = {
            "rung": options.rung,
            "seed": seed,
            "listed": options.skills,
            "skill_files": self._library.part("skills"),
            "guard_files": self._library.part("guards"),
            "services": desk.services,
            "policies": desk.policies,
            "plugins": list(desk.plugins),
            "hand_speed": options.hand_speed,
            "sample_ticks": sample_ticks,
        }
        with desk.control.connect_kernel() as robot:
            return Kernel(
                _NAMESPACE,
                setup,
                sockets={"robot": robot},
                calls=desk.calls(),
                preload=["numpy.random"],
            )

    def _introduce(self, started: Reply) -> None:
        said, trace, rung = _SessionState.of(started), self._trace, self._options.rung
        for name in set(self._options.skills or ()).difference(said.skills):
            why = said.dropped.get(name) or f"there is no such skill; {suggest(name, said.skills)}"
            raise MissingSkill(f'skills: "{name}" cannot be given, because {why}')
        trace.skills, trace.dropped_skills = said.skills, said.dropped
        trace.system_prompt = prompts.system_prompt(
            self._episode, rung, self._library, said.api, said.signals, self._facts()
        )
        trace.first_prompt = self._with_situation(f"Task: {self._episode.instruction}")
        self._desk.film.shoot()

    def _facts(self) -> str:
        desk, facts = self._desk, []
        if "locate" in self._trace.skills and "pointer" in desk.services:
            facts.append("locate takes a description in a few words.")
        elif "locate" in self._trace.skills and "scene" in desk.services:
            scene = desk.control.scene()
            things = [*scene.objects, *["goal"] * (scene.goal is not None)]
            facts.append(f"locate knows: {', '.join(map(repr, things))}.")
        if "run_policy" in self._trace.skills:
            facts.append(f"Policies: {', '.join(map(repr, desk.policies))}.")
        return "\n".join(facts)

    def _take_turn(self, turn: Turn, kernel: Kernel) -> None:
        desk = self._desk
        self._trace.turns.append(turn)
        desk.film.turn, desk.asked = len(self._trace.turns), turn.service_calls
        try:
            report = self._act(turn, kernel)
        except KernelDied as death:
            turn.status, turn.error, turn.stdout = "error", str(death), death.stdout
            self._summary.program_seconds += death.seconds
            raise
        finally:
            state = desk.control.state()  # It raises a fault that the program may have hidden.
            turn.tick = state.step
            desk.film.shoot()
        if turn.tag == "finish" or turn.status == "finished":
            raise Over("finished")
        if state.ended:
            raise Over("episode_ended")
        turn.report = self._with_situation(report)

    def _act(self, turn: Turn, kernel: Kernel) -> str:
        rung = self._options.rung
        if turn.tag == "verify" and "verifier" in self._desk.services:
            try:
                return f"The verifier says: {self._desk.verify(turn.content)[1]}"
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
        timeout = min(self._options.program_timeout_seconds, self._desk.meter.seconds_left())
        reply = kernel.run(code, timeout)
        self._summary.program_seconds += reply.seconds
        turn.status, turn.stdout, turn.error = reply.status, reply.stdout, reply.error
        turn.executions = _executions(reply.events)
        said = _SessionState.of(reply)
        return prompts.program_report(turn, said.executions_left_out, said.guards)

    def _with_situation(self, text: str) -> str:
        situation = prompts.situation(self._episode, self._desk.control.state())
        left = count(self._options.max_calls - self._summary.model_calls, "turn")
        return f"{text}\n\n{situation}\nYou have {left} left."

    def _ask_model(self) -> str:
        """A history that the model's context cannot hold is halved until it fits."""
        while True:
            try:
                return self._desk.meter.call("main", self._trace.system_prompt, self._messages())
            except ContextOverflow as overflow:
                shown = min(self._remembered, len(self._trace.turns))
                if not shown:
                    raise
                if shown == 1:  # What the model itself wrote or printed does not fit.
                    raise Over("error", str(overflow)) from None
                self._remembered = shown // 2

    def _messages(self) -> list[dict[str, Any]]:
        """Only the newest message has images."""
        messages: list[dict[str, Any]] = [{"role": "user", "content": self._trace.first_prompt}]
        for turn in self._trace.turns[-self._remembered :]:
            messages.append({"role": "assistant", "content": turn.reply or "(nothing)"})
            messages.append({"role": "user", "content": turn.report})
        if self._options.send_images:
            messages[-1]["content"] = with_images(messages[-1]["content"], self._desk.film.shoot())
        return messages


def _executions(events: list[dict[str, JsonValue]]) -> list[Execution]:
    executions = []
    for event in events[:MAX_TRACES_A_CELL]:
        with contextlib.suppress(ValidationError):
            executions.append(Execution.model_validate(event))
    return executions
