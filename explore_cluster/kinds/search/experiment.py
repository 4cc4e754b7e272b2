"""The model of the optimize file, which describes a search."""

from collections.abc import Iterator
from typing import Annotated, Literal, Self

from pydantic import Field, JsonValue, StringConstraints, model_validator

from explore_cluster.base.inputs import Options, suggest
from explore_cluster.fleet.protocol.units import PluginName
from explore_cluster.kinds.episodes.experiment import RobotTable
from explore_cluster.kinds.episodes.options import MODEL_ROLES, EpisodeOptions, Services
from explore_cluster.kinds.search.scoring.cells import ScorerOptions
from explore_cluster.models.table import Tables
from explore_cluster.runs.caps import Caps
from explore_cluster.runs.execution import ExecutionOptions

MAX_IN_FLIGHT = 64
MAX_FINALISTS = 64
DEFAULT_PROFILE = "default"

Split = Literal["train", "validation", "test"]
ProposerKind = Literal["model", "command", "mutate", "python", "agent"]
Name = Annotated[str, StringConstraints(pattern=r"^[\w .+-]{1,48}$")]
Text = Annotated[str, StringConstraints(min_length=1, pattern=r"^[^\x00]*$")]
Tasks = JsonValue
"""A list, or the path of a JSON or JSON Lines file that holds one."""

_EPISODIC = ("robot", "episode", "services")
_MEASURES_OF_A_TREE = ("source_bytes", "regressions")


class Scorer(ScorerOptions):
    kind: Literal["python", "openevolve", "episodes"]
    """The contract that the scorer follows."""

    evaluator: Text | None = None
    """`python`: the function, as `module:attr`. `openevolve`: the evaluator's file."""

    program: Text | None = None
    """The tree's main file, which `evaluate` is given."""

    reward_mode: Literal["raw", "positive-binary"] = "raw"
    """With `raw`, a cell passes if its reward is 1. With `positive-binary`, if it is above 0."""

    pass_threshold: float | None = None
    """If set, a cell passes if its reward is at least this."""

    failed_cells: Literal["no-score", "not-passed"] = "no-score"
    """With `no-score`, a failed cell leaves its candidate without a score. With `not-passed`, it
    counts as a reward of 0."""

    models: list[str] | None = None
    """The models that a `python` scorer gets. If not set, all but the proposer's."""

    robot: RobotTable = RobotTable()
    """`episodes`: as in an episodes file."""

    episode: EpisodeOptions = EpisodeOptions()
    """`episodes`: as in an episodes file."""

    services: Services = Services()
    """`episodes`: as in an episodes file."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        episodic = self.kind == "episodes"
        if not (episodic or self.evaluator):
            raise ValueError(f"a scorer of the kind {self.kind} needs an evaluator; add one")
        foreign = ("evaluator", "program", *ScorerOptions.model_fields) if episodic else _EPISODIC
        for name in foreign:
            if getattr(self, name) != Scorer.model_fields[name].default:
                raise ValueError(f"a scorer of the kind {self.kind} has no {name}; remove it")
        if (self.max_calls_per_cell or self.max_cost_usd_per_cell) and not self.gateway:
            raise ValueError("the limits per cell are on calls through a gateway; add gateway")
        return self

    @property
    def defines_passing(self) -> bool:
        """Whether the file says which rewards pass. If not, a fractional reward never does."""
        return self.pass_threshold is not None or self.reward_mode != "raw"

    def passes(self, reward: float) -> bool:
        if self.pass_threshold is not None:
            return reward >= self.pass_threshold
        return reward == 1 if self.reward_mode == "raw" else reward > 0


class Feature(Options):
    low: float | None = Field(default=None, ge=-1e100, le=1e100)
    """The start of the first bin. With no `low` and `high`, the range follows what is seen."""

    high: float | None = Field(default=None, ge=-1e100, le=1e100)
    """The end of the last bin. A value outside the range counts in the nearest bin."""

    bins: int = Field(default=10, ge=1, le=1000)
    """How many equal parts the range has."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.low is None) != (self.high is None):
            raise ValueError("give both low and high, or neither")
        if self.low is not None and self.high is not None and self.low >= self.high:
            raise ValueError("low must be below high")
        return self


class Proposer(Options):
    kind: ProposerKind | None = None
    """Which proposer to use. If not set: `command` if there is a `command`, `python` if there is a
    `plugin`, `model` if the model has a table, and otherwise `mutate`."""

    parents: Literal["best", "pareto", "diverse"] = "best"
    """Build on the best candidate, on one drawn from those that are best at some task, or on one
    from an archive of strong candidates that differ in their `features`."""

    islands: int = Field(default=4, ge=1, le=100)
    """`diverse`: how many archives develop apart."""

    features: dict[Text, Feature] = Field(default={}, max_length=16)
    """`diverse`: reported metrics, or `source_bytes`, that tell candidates apart. If not set, it
    chooses two."""

    migration_interval: int = Field(default=25, ge=1)
    """`diverse`: islands pass on their best after every `islands` times this many iterations."""

    migration_rate: float = Field(default=0.1, ge=0, le=1)
    """`diverse`: the share of an island's candidates that it passes on, rounded up."""

    instructions: str = ""
    """What to improve, in words."""

    model: str = "main"
    """`model` and `agent`: which of `[models]` to ask."""

    models: dict[str, Annotated[float, Field(gt=0, le=1e9)]] = Field(default={}, max_length=64)
    """`model`: several of `[models]`, in place of `model`, each with its first weight. The weights
    then shift to those that gain most for their cost."""

    edits: Literal["search-replace", "whole-files"] = "search-replace"
    """`model`: the form to ask for. A reply may use either."""

    baseline: bool | None = None
    """Whether to run `mutate` afterwards for as many iterations, for comparison. That doubles the
    scoring. If not set, it runs after a `model` proposer, unless the scorer calls models too."""

    command: list[Text] | None = Field(default=None, min_length=1)
    """`command` and `agent`: the program and its arguments."""

    ignore: list[Text] = []
    """`command` and `agent`: patterns of scratch files, at any depth. They are not in its edit."""

    unmetered: bool = False
    """`command`: accept that `max_cost_usd` does not cover what the command spends."""

    plugin: PluginName | None = None
    """`python`: the class, as `module:attr`. It is called with `options` as keywords."""

    options: dict[str, JsonValue] = {}
    """`python`: keywords for the class."""

    timeout_seconds: float = Field(default=3600, gt=0, le=30 * 86400)
    """`command`, `agent` and `python`: a proposal that takes longer is invalid."""

    max_calls_per_proposal: int | None = Field(default=None, ge=1)
    """`agent`: if it tries to make more calls, its proposal is invalid."""

    max_cost_usd_per_proposal: float | None = Field(default=None, gt=0)
    """`agent`: a call whose worst case would pass this makes its proposal invalid."""

    memory_mib: int = Field(default=4096, ge=256, le=2**24)
    """`agent`: its sandbox's limit on memory."""

    disk_mib: int = Field(default=1024, ge=16, le=2**24)
    """`agent`: its sandbox's limit on files."""

    processes: int = Field(default=64, ge=2, le=4096)
    """`agent`: its sandbox's limit on processes."""

    threads: int = Field(default=1024, ge=1, le=16384)
    """`agent`: its sandbox's limit on threads."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.kind in ("command", "agent") and not self.command:
            raise ValueError('add the command, like command = ["python", "propose.py"]')
        if self.kind != "agent" and (self.max_calls_per_proposal or self.max_cost_usd_per_proposal):
            raise ValueError('only an agent has limits per proposal; add kind = "agent"')
        if self.kind == "python" and not self.plugin:
            raise ValueError('add the class, like plugin = "my_proposer:Proposer"')
        if self.models and (self.kind not in (None, "model") or self.command or self.plugin):
            raise ValueError('only kind = "model" chooses among models; remove models')
        if self.models and self.model != "main":
            raise ValueError("give model or models, not both")
        return self

    @property
    def weights(self) -> dict[str, float]:
        """The models that it asks, if it asks any."""
        return self.models or {self.model: 1}


class Splits(Options):
    train: Tasks = None
    """What the search scores, and proposers see."""
    validation: Tasks = None
    """What finalists are ranked on."""
    test: Tasks = None
    """What only the promoted candidate and the seed are scored on."""


class Gate(Options):
    metric: Text
    """`score`, `pass_rate`, `source_bytes`, `regressions`, or a metric that cells report."""

    min: float | None = None
    """The lowest value that passes."""

    max: float | None = None
    """The highest value that passes."""

    split: Split = "validation"
    """The split whose cells are measured."""

    profile: str | None = None
    """If not set, every profile must pass."""

    confidence: Literal["wilson", "bootstrap"] | None = None
    """If set, the interval's bound must clear the limit, and not only the mean."""

    level: float = Field(default=0.95, gt=0, lt=1)
    """The confidence level of the two-sided interval."""

    min_samples: int = Field(default=5, ge=1)
    """With `confidence`, fewer cells than this fail the gate."""

    resamples: int = Field(default=2000, ge=100, le=100_000)
    """How many resamples the bootstrap draws."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError("give a min or a max")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("min is above max, so nothing could pass")
        if self.confidence and self.metric in _MEASURES_OF_A_TREE:
            raise ValueError(f"{self.metric} is exact, so it has no interval; remove confidence")
        return self


class SearchExperiment(ExecutionOptions):
    name: str = Field(default="search", min_length=1, max_length=200)
    """What lists and reports call the run."""

    source: Text
    """The seed: a folder, or one file."""

    iterations: int = Field(default=0, ge=0, le=1_000_000)
    """How many trees to propose."""

    iterations_in_flight: int = Field(default=1, ge=1, le=MAX_IN_FLIGHT)
    """How many iterations may run at once. With k, iteration n is proposed from the results up to
    iteration n − k. Too low leaves scorer slots idle, and too high builds on stale results."""

    max_new_iterations: int | None = Field(default=None, ge=0)
    """Stop after this many iterations in one invocation. Running the command again continues."""

    patience: int | None = Field(default=None, ge=1)
    """Stop after this many iterations in a row without a new best."""

    seed: int = 0
    """The seeds of proposals, cells and intervals derive from this."""

    mutable: list[Text] = ["*"]
    """Patterns of the files that a proposal may change. `*` matches across folders."""

    exclude: list[Text] = []
    """Patterns of files that it may not change, even if they are `mutable`."""

    variants: dict[Name, Text] = Field(default={}, max_length=MAX_FINALISTS - 1)
    """Fixed trees to compare with the seed, in place of a proposer."""

    tasks: Tasks = None
    """Short for `splits.train`."""

    splits: Splits = Splits()
    """The tasks of each split: a list, or a JSON or JSON Lines file that holds one."""

    profiles: dict[Name, dict[str, JsonValue]] = Field(default={}, max_length=64)
    """Named options for a `python` scorer. Every tree is scored under each."""

    attempts: int = Field(default=1, ge=1, le=10_000)
    """How many times the search scores each task."""

    prune: bool = False
    """Score in rounds, and stop once a candidate cannot reach the leaders. It then has no score."""

    layout_matters: bool = False
    """Score a tree even if it differs from an earlier one only in comments or layout. Set it if the
    scorer judges the text of the code."""

    final_attempts: int | None = Field(default=None, ge=1, le=30_000)
    """How many times finalists and the champion score each task. If not set, three times
    `attempts`."""

    finalists: int = Field(default=3, ge=1, le=MAX_FINALISTS)
    """How many of the best candidates are scored again and ranked. The seed always joins them."""

    gates: list[Gate] = Field(default=[], max_length=100)
    """What a finalist must pass to be champion."""

    minimize: list[Text] = []
    """Metrics that rank the finalists that pass the gates, ahead of their scores."""

    max_attempts: int = Field(default=3, ge=1, le=100)
    """Tries for a cell or a command that the infrastructure fails."""

    openevolve_config: Text | None = None
    """An OpenEvolve YAML file, which fills in what this file leaves out."""

    scorer: Scorer
    """How a tree is scored."""

    proposer: Proposer | None = None
    """Where new trees come from. `iterations` above 0 need this table or `[models.main]`."""

    models: Tables = {}
    """What the proposer and the scorer may call, by name."""

    spend: Caps = Caps()
    """Caps for the whole run."""

    @model_validator(mode="before")
    @classmethod
    def _imply_proposer(cls, given: object) -> object:
        if isinstance(given, dict) and given.get("iterations") and given.get("proposer") is None:
            models = given.get("models")
            if isinstance(models, dict) and "main" in models:
                return given | {"proposer": {}}
        return given

    @model_validator(mode="after")
    def _check(self) -> Self:
        for problem in self._problems():
            raise ValueError(problem)
        return self

    @property
    def last_iteration(self) -> int:
        return len(self.variants) or self.iterations

    @property
    def later_attempts(self) -> int:
        return self.final_attempts or 3 * self.attempts

    @property
    def profile_options(self) -> dict[str, dict[str, JsonValue]]:
        return self.profiles or {DEFAULT_PROFILE: {}}

    @property
    def proposer_kind(self) -> ProposerKind | None:
        """None if nothing is to be proposed."""
        table = self.proposer
        if table is None or not self.iterations:
            return None
        if table.kind:
            return table.kind
        if table.command or table.plugin:
            return "command" if table.command else "python"
        return "model" if table.models or table.model in self.models else "mutate"

    @property
    def scorer_models(self) -> Tables:
        """The models that are called while a cell is scored."""
        gateway = self.scorer.gateway
        return self._judges_models | ({gateway: self.models[gateway]} if gateway else {})

    @property
    def _judges_models(self) -> Tables:
        if self.scorer.models is not None:
            return {name: self.models[name] for name in self.scorer.models}
        if self.scorer.kind == "openevolve":
            return {}
        if self.scorer.kind == "episodes":
            return {name: table for name, table in self.models.items() if name in MODEL_ROLES}
        proposers = self.proposer.weights if self.proposer else {}
        return {name: table for name, table in self.models.items() if name not in proposers}

    @property
    def counts_every_byte(self) -> bool:
        """Whether trees that differ only in comments or layout could rank differently."""
        measures = [*self.minimize, *(gate.metric for gate in self.gates)]
        return self.layout_matters or bool(self.variants) or "source_bytes" in measures

    @property
    def wants_baseline(self) -> bool:
        if self.proposer is None or self.proposer_kind in (None, "mutate"):
            return False
        usual = self.proposer_kind == "model" and not self.scorer_models
        return usual if self.proposer.baseline is None else self.proposer.baseline

    def serving(self, split: Split) -> Split:
        """The split to use for `split`: itself, or if it has no tasks, validation and then
        train."""
        if split == "test" and self.splits.test is not None:
            return "test"
        return "validation" if split != "train" and self.splits.validation is not None else "train"

    def _problems(self) -> Iterator[str]:
        if self.variants and (self.iterations or self.proposer):
            yield "variants: they take the place of iterations and [proposer]; remove those"
        if self.variants and self.prune:
            yield "prune: every variant is a finalist, so none can be pruned; remove it"
        if self.iterations and self.proposer is None:
            yield 'proposer: iterations need one; add [proposer], with kind = "mutate" for no model'
        if self.tasks is not None and self.splits.train is not None:
            yield "tasks: it is short for splits.train; give only one of them"
        has_tasks = self.tasks is not None or self.splits.train is not None
        if self.splits != Splits() and not has_tasks:
            yield "splits.train: the other splits need it; add it"
        if self.scorer.kind == "openevolve" and (has_tasks or self.profiles or self.scorer.models):
            yield "scorer.kind: openevolve takes no tasks, profiles or models; use python"
        if self.scorer.kind == "episodes" and not has_tasks:
            yield 'tasks: episodes need them; add some, like tasks = ["reach-v3"]'
        drivers = self.models if self.scorer.models is None else self.scorer.models
        if self.scorer.kind == "episodes" and "main" not in drivers:
            yield "models.main: nothing would drive the robot; give the scorer this model"
        for place, gate in enumerate(self.gates):
            if gate.profile is not None and gate.profile not in self.profile_options:
                hint = suggest(gate.profile, self.profiles)
                yield f"gates[{place}].profile: there is no such profile; {hint}"
        wanted = [*(self.scorer.models or ()), *filter(None, [self.scorer.gateway])]
        if self.proposer and self.proposer_kind in ("model", "agent"):
            wanted += self.proposer.weights
        for name in wanted:
            if name not in self.models:
                yield f"models.{name}: the file uses this model, and has no table for it; add one"
        unmetered = self.proposer is not None and self.proposer.unmetered
        if (
            self.proposer_kind == "command"
            and self.spend.max_cost_usd is not None
            and not unmetered
        ):
            yield (
                "spend.max_cost_usd: it cannot hold for what a command spends; "
                'use kind = "agent", or set proposer.unmetered = true to accept that'
            )
