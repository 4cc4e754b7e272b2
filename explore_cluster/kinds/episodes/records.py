"""What an episode leaves behind: a summary, and a trace of its turns."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

from explore_cluster.kinds.episodes.names import Privilege
from explore_cluster.runs.caps import Tokens

Status = Literal[
    "finished",
    "succeeded",
    "episode_ended",
    "budget_exhausted",
    "wall_time_exhausted",
    "cost_exhausted",
    "interrupted",
    "error",
]
_Name = Annotated[str, Field(max_length=100)]
_Text = Annotated[str, Field(max_length=1000)]
_Tick = Annotated[int, Field(ge=0, lt=2**53)]


class Event(BaseModel):
    kind: _Name
    source: _Name
    detail: _Text
    tick: _Tick


class Execution(BaseModel):
    """One motion, as the kernel reported it. A program could forge this, but not an
    `EpisodeSummary`."""

    skill: _Name
    parameters: _Text
    start_tick: _Tick
    end_tick: _Tick
    event: Event
    ok: bool
    within: _Name | None = None
    """The skill that the program called, if that one called this."""

    @property
    def call(self) -> str:
        return f"{self.skill}({self.parameters})" + (f" in {self.within}" if self.within else "")


class ServiceCall(BaseModel):
    model: Literal["verifier", "vision", "pointer"]
    question: str
    reply: str


class Turn(BaseModel):
    reply: str
    """The model's whole reply."""
    tag: Literal["python", "verify", "finish"] | None = None
    content: str = ""
    """The text inside the tag."""
    status: str | None = None
    """How the program ended: `ok`, `error`, `escalated`, `episode_ended` or `finished`."""
    stdout: str = ""
    error: str | None = None
    executions: list[Execution] = []
    service_calls: list[ServiceCall] = []
    report: str = ""
    """What the model was told next."""
    tick: int = 0
    """The robot's tick at the end of the turn."""


class Frame(BaseModel):
    file: str
    """A PNG, relative to the episode's folder."""
    camera: str
    turn: int
    """From 1. The frames of turn 0 show the scene after the reset."""
    tick: int


class Trace(BaseModel):
    instruction: str = ""
    system_prompt: str = ""
    first_prompt: str = ""
    skills: list[str] = []
    dropped_skills: dict[str, str] = {}
    """Why the model did not get each of the others."""
    turns: list[Turn] = []
    frames: list[Frame] = []


class EpisodeSummary(BaseModel):
    task: str
    seed: int
    policy: str | None = None
    """None if a model drove."""
    status: Status
    success: bool | None = None
    """The robot's own verdict. None if the episode has no score."""
    steps: int = 0
    model_calls: int = 0
    shield_rejections: int = 0
    first_success_step: int | None = None
    reward: float | None = None
    """The sum over its steps, in a simulator that gives one."""
    policy_fault: str | None = None
    """Why the policy's last action was refused, which ended the episode."""
    out_of_range_actions: int = 0
    """Actions outside a Gymnasium action space. They pass, as in a plain loop."""
    first_observation_sha256: str | None = None
    """Of a Gymnasium environment, to show whether its seed sets the scene."""
    service_calls: int = 0
    tokens: Tokens = Tokens()
    cost_usd: float = 0
    """The cost of the replies that arrived. The run's spend also counts failed attempts."""
    unpriced_calls: int = 0
    seconds: float = 0
    model_seconds: float = 0
    program_seconds: float = 0
    error: str | None = None
    infrastructure_error: bool = False
    """The episode failed through no fault of the model's, and is left out of success rates."""
    privileges_used: list[Privilege] = []
    scripted: bool = False
    unsandboxed: bool = False
    notes: list[str] = []
    """What the robot wants known, such as why it has no cameras."""
