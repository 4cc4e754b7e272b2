"""The model of the episodes file, and which fields a resume may change."""

from collections import Counter
from typing import Annotated, Self, TypeVar

from pydantic import AfterValidator, Field, JsonValue, StringConstraints, model_validator

from explore_cluster.base.inputs import Options, suggest
from explore_cluster.fleet.protocol.units import PluginName
from explore_cluster.kinds.episodes.library import Part
from explore_cluster.kinds.episodes.names import GYMNASIUM, POLICY_ROLE
from explore_cluster.kinds.episodes.options import (
    MODEL_ROLES,
    EpisodeOptions,
    PolicyName,
    PolicyTable,
    Served,
    Services,
    Videos,
)
from explore_cluster.models.table import FREE_FIELDS, Script, Tables
from explore_cluster.runs.caps import Caps, cap_fields
from explore_cluster.runs.execution import ExecutionOptions
from explore_cluster.runs.resume_policy import EXECUTION_FIELDS, ResumePolicy

MAX_EPISODES, MAX_POLICIES = 100_000, 100
DEFAULT_DRIVER = "metaworld"

_Item = TypeVar("_Item")
_Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=80)]
_Path = Annotated[str, StringConstraints(pattern=r"^[^\x00]+$", max_length=4096)]


def _check_distinct(items: list[_Item]) -> list[_Item]:
    for item, times in Counter(items).most_common(1):
        if times > 1:
            raise ValueError(f"{item!r} stands {times} times; list it once")
    return items


class RobotTable(Options):
    driver: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)] | None = None
    """A simulator: `metaworld`, `aloha`, `gymnasium` or `module:attr`. Each slot starts its own."""

    options: dict[str, JsonValue] = {}
    """Keywords for the driver. For `gymnasium`, those of `gymnasium.make`."""

    success: PluginName | None = None
    """For `gymnasium`: a function that says after each step whether the task is done."""

    name: _Name | None = None
    """A physical robot, whose node owns the key `robot:NAME`."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.name and (self.driver or self.options):
            raise ValueError("a named robot's profile has its driver and options; remove them here")
        if self.success and self.driver != GYMNASIUM:
            raise ValueError(
                f'success is only for driver = "{GYMNASIUM}"; others judge for themselves'
            )
        return self

    @property
    def simulator(self) -> str | None:
        return None if self.name else self.driver or DEFAULT_DRIVER


class ScriptTable(Options):
    replies: list[str] | None = None
    """Given in order, in each episode. After the last, every reply is `<finish>`."""

    verifier_replies: list[str] = []
    """Replies for the verifier, given in order. After the last, it says YES."""

    replay: _Path | None = None
    """An episode's folder, or a run directory in which each episode finds its own recording."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.replies is None) == (self.replay is None):
            raise ValueError("give either replies or replay")
        if self.replay and self.verifier_replies:
            raise ValueError("a replay has its own verifier_replies; remove these")
        return self


class LibraryTable(Options):
    path: _Path
    """The library's folder."""

    attach: list[Part] = ["prompt", "notes", "skills", "guards"]
    """Which of its parts to use."""

    sha256: Annotated[str, StringConstraints(pattern=r"^[0-9a-fA-F]{64}$")] | None = None
    """If given, a library with other content is refused."""


class EpisodesExperiment(ExecutionOptions):
    name: str = Field(default="episodes", min_length=1, max_length=200)
    """What lists and reports call the run."""

    tasks: Annotated[list[_Name], Field(min_length=1), AfterValidator(_check_distinct)]
    """The robot's names for the tasks."""

    seeds: Annotated[
        list[Annotated[int, Field(ge=0, lt=2**32)]],
        Field(min_length=1),
        AfterValidator(_check_distinct),
    ] = [0]
    """Each task has one episode for each of these."""

    worker_count: int | None = Field(default=None, ge=1, le=1_000_000)
    """The most episodes that run at once. If not set, one a slot."""

    max_attempts: int = Field(default=3, ge=1, le=100)
    """Tries for an episode whose infrastructure fails."""

    robot: RobotTable = RobotTable()
    """A simulator, or a physical robot."""

    policies: dict[PolicyName, PolicyTable] = Field(default={}, max_length=MAX_POLICIES)
    """Policies that drive the robot in place of a model. Each meets each task and seed."""

    instructions: dict[_Name, Annotated[str, StringConstraints(max_length=4000)]] = {}
    """What policies are told to do, by task, in place of the robot's own words."""

    stop_at_success: bool = False
    """End a policy's episode in a simulator at the first step at which its task is done."""

    videos: Videos = "failures"
    """The episodes whose video is kept. Only `none` saves the time of drawing them."""

    episode: EpisodeOptions = EpisodeOptions()
    """What shapes each episode."""

    services: Services = Services()
    """Plug-ins that programs may call."""

    library: LibraryTable | None = None
    """A prompt, notes, skills and guards to attach."""

    script: ScriptTable | None = None
    """Replies that stand in for `models.main`."""

    models: Tables = {}
    """`main` drives the robot. `verifier`, `vision` and `pointer` are services."""

    spend: Caps = Caps()
    """Caps for the whole run."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        for name in self.models:
            if name not in MODEL_ROLES:
                hint = suggest(name, MODEL_ROLES)
                raise ValueError(f"models.{name}: an episode calls no such model; {hint}")
        if self.policies:
            self._check_policies()
        else:
            self._check_model()
        for role, table in self.served.items():
            if table.server is not None and table.server not in self.servers:
                raise ValueError(f"{role}: there is no table [servers.{table.server:.80}]; add it")
        if self.size > MAX_EPISODES:
            raise ValueError(
                f"its {self.size:,} episodes are over the limit of {MAX_EPISODES:,}; split the run"
            )
        return self

    def _check_model(self) -> None:
        if self.robot.driver == GYMNASIUM:
            raise ValueError(f"the {GYMNASIUM} driver has no skills for a model; add [policies]")
        if self.script is None and "main" not in self.models:
            raise ValueError(
                "nothing would drive the robot; add [models.main] or [script], or [policies]"
            )
        for name in ("stop_at_success", "instructions"):
            if getattr(self, name):
                raise ValueError(f"{name} is only for [policies]; remove it")

    def _check_policies(self) -> None:
        usual = EpisodeOptions(max_minutes=self.episode.max_minutes)
        for_a_model = {
            "[script]": self.script,
            "[models]": self.models,
            "[library]": self.library,
            "[services]": self.services != Services(),
            **{f"episode.{name}": value != getattr(usual, name) for name, value in self.episode},
        }
        for name in (name for name, given in for_a_model.items() if given):
            raise ValueError(f"{name} is for a model, and [policies] drive without one; remove it")
        if self.stop_at_success and self.robot.name:
            raise ValueError("stop_at_success: a physical robot is judged at the end; remove it")
        for task in self.instructions.keys() - set(self.tasks):
            raise ValueError(f'instructions: "{task}" is not in tasks; {suggest(task, self.tasks)}')

    @property
    def size(self) -> int:
        return len(self.tasks) * len(self.seeds) * max(1, len(self.policies))

    @property
    def served(self) -> dict[str, Served]:
        """The policies and services that are in servers, by role."""
        policies = {POLICY_ROLE + n: each for n, each in self.policies.items() if not each.plugin}
        return {**policies, **self.services.served()}

    @property
    def called_models(self) -> Tables:
        """A script stands in for `main`, and a replay for every model."""
        if self.script is None:
            return self.models
        main = Script(
            replies=self.script.replies or [], verifier_replies=self.script.verifier_replies
        )
        return ({} if self.script.replay else self.models) | {"main": main}


RESUME_POLICY = ResumePolicy(
    model=EpisodesExperiment,
    free=(
        "worker_count",
        "videos",
        "policies.*.url",
        "policies.*.api_key_env",
        "policies.*.timeout_seconds",
        *EXECUTION_FIELDS,
        *FREE_FIELDS,
    ),
    growing=cap_fields("spend"),
    appendable=("tasks", "seeds", "policies", "instructions"),
    extends=True,
)
