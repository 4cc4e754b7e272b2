"""The model of the experiment file for a run of arms, and which fields a resume may change."""

import unicodedata
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, TypeAdapter, model_validator

from explore_cluster.base.files import as_file_name
from explore_cluster.base.inputs import Options, suggest
from explore_cluster.crews.options import CrewOptions
from explore_cluster.fleet.protocol.units import PluginName
from explore_cluster.kinds.arms.items import MAX_TIMEOUT_SECONDS, AdapterSettings
from explore_cluster.kinds.arms.objective import Objective
from explore_cluster.models.table import FREE_FIELDS, Tables
from explore_cluster.runs.caps import Caps, cap_fields
from explore_cluster.runs.execution import ExecutionOptions
from explore_cluster.runs.resume_policy import EXECUTION_FIELDS, ResumePolicy

MAX_UNITS_AN_EPOCH = 1_000_000
_MAX_MINUTES = 10 * 365 * 1440

Policy = Literal["record", "fatal"]
_BuiltInPlanner = Literal["sweep", "router", "adaptive"]
Metric = Literal["endpoint", "area", "objective"]


def _check_name(name: str) -> str:
    if not name.strip() or len(name) > 48 or len(as_file_name(name).encode()) > 200:
        raise ValueError("an arm's name must have from 1 to 48 characters")
    if any(unicodedata.category(char) == "Cc" for char in name):
        raise ValueError("an arm's name may not hold control characters")
    return name


def _check_planner(given: object) -> object:
    if given in (names := get_args(_BuiltInPlanner)):
        return given
    if not isinstance(given, str) or ":" not in given:
        hint = suggest(str(given), names)
        raise ValueError(f'{given!r:.60} is neither built in nor a "module:attr"; {hint}')
    return TypeAdapter(PluginName).validate_python(given)


class Arm(Options):
    planner: Annotated[
        _BuiltInPlanner | Annotated[str, Field(pattern=":")], BeforeValidator(_check_planner)
    ] = "sweep"
    """How each epoch is planned: by a built-in planner, or by your class, as `module:attr`."""

    planner_options: dict[str, JsonValue] = {}
    """Keywords for your planner's class."""

    planner_timeout_seconds: float | None = Field(default=None, gt=0, le=MAX_TIMEOUT_SECONDS)
    """The run fails if one call of your planner takes longer. If not set, `item_timeout_seconds`
    or 60, whichever is more."""

    adapter_options: dict[str, JsonValue] = {}
    """Keywords for this arm's adapter. Each replaces the experiment's of that name."""

    budget_minutes: float = Field(gt=0, le=_MAX_MINUTES)
    """Active minutes for each replicate."""

    max_epochs: int | None = Field(default=None, ge=1)
    """Stop after this many epochs."""

    worker_count: int | None = Field(default=None, ge=1, le=1_000_000)
    """The most units that run at once. If not set, every slot."""

    epochs_in_flight: int = Field(default=1, ge=1, le=64)
    """How many epochs may run at once. With k, epoch n is planned from the results up to epoch n −
    k. Above 1, a slow item no longer idles the fleet, but the planner learns later."""

    item_failure_policy: Policy | None = None
    """`record` turns an error into a record, and `fatal` fails the run. If not set, the adapter's
    attribute of this name, or else `record`."""

    variant_catalog: str | None = Field(default=None, min_length=1)
    """A JSON file of variant specs, for `router` and `adaptive`."""

    frontier_max_lanes: int = Field(default=2, ge=0)
    """The most specs that one epoch takes from the catalog."""

    epoch_size: int | None = Field(default=None, ge=1, le=MAX_UNITS_AN_EPOCH)
    """Units in an epoch of `adaptive` or of your planner. Too low leaves slots idle, and too high
    learns slowly. If not set, the number of seeds, as in a sweep, or 16 if there are none."""

    archive_size: int = Field(default=256, ge=0, le=10_000)
    """The most follow-ups that `adaptive` keeps, in every checkpoint; or that `--from` gives
    your planner."""

    stagger_seconds: float = Field(default=0, ge=0, le=86400)
    """In each epoch, the k-th worker starts min(30, k × this) seconds after the first."""

    duration_guard_factor: float = Field(default=1.15, ge=0)
    """Stop when less time is left than this × the longest recent epoch. 0 turns the guard off."""

    duration_guard_epochs: int = Field(default=3, ge=1, le=100)
    """How many epochs the duration guard looks back over."""

    saturation_epochs: int | None = Field(default=None, ge=1)
    """Stop after this many epochs in a row with no novelty and no better objective."""

    persistent_failure_epochs: int = Field(default=5, ge=1)
    """Fail the run after this many epochs in a row of nothing but errors."""

    crew: CrewOptions | None = None
    """Confine the arm to some nodes, which a policy chooses and replaces."""

    spend: Caps = Caps()
    """Caps for each replicate, like `budget_minutes`. The run goes on with its other arms."""


class ArmsExperiment(ExecutionOptions):
    name: str = Field(default="experiment", min_length=1, max_length=200)
    """What lists and reports call the run."""

    adapter: PluginName
    """`module:attr`, which is called with `adapter_options` as keywords."""

    adapter_options: dict[str, JsonValue] = {}
    """Keywords for the adapter. They are stored in the manifest, so keep secrets out."""

    replicates: int = Field(default=1, ge=1, le=1000)
    """How many times each arm runs. A verdict needs at least 5."""

    seed: int = 0
    """Every item's `seed` derives from this."""

    serialize_families: bool = True
    """An item with no concurrency keys is keyed on its family, so those of a family take turns."""

    item_timeout_seconds: float = Field(default=600, gt=0, le=MAX_TIMEOUT_SECONDS)
    """An item that runs longer is killed, unless it has a `timeout_seconds` of its own."""

    max_attempts: int = Field(default=3, ge=1, le=100)
    """Tries for an item whose error is retryable, or whose runner dies."""

    arms_together: bool = False
    """Run the arms of each replicate at the same time, and not one after another."""

    confirmatory: bool = False
    """Refuse a crew that is chosen by a model whose weights cannot be pinned."""

    objective: Objective | None = None
    """A number in the records, which arms try to lower or raise."""

    winner_by: Metric = "endpoint"
    """Judge arms on their final novelty, on the area under its curve, or on their best objective.
    With an `[objective]`, that is the default."""

    coverage_denominator: int | None = Field(default=None, ge=1)
    """How many families there are to cover, for reports."""

    models: Tables = {}
    """What an adapter gets as `models`."""

    spend: Caps = Caps()
    """Caps for the whole run."""

    arms: dict[Annotated[str, AfterValidator(_check_name)], Arm] = Field(
        min_length=1, max_length=64
    )
    """The strategies to compare, by name."""

    @model_validator(mode="before")
    @classmethod
    def _judge_by_objective(cls, fields: Any) -> Any:
        has_one = isinstance(fields, dict) and fields.get("objective") is not None
        return {"winner_by": "objective", **fields} if has_one else fields

    @model_validator(mode="after")
    def _check_objective(self) -> Self:
        if self.winner_by == "objective" and self.objective is None:
            raise ValueError(
                'winner_by = "objective" needs an [objective], with a field and a goal'
            )
        return self

    @property
    def longest_minutes(self) -> float:
        budgets = [arm.budget_minutes for arm in self.arms.values()]
        return self.replicates * (max(budgets) if self.arms_together else sum(budgets))

    def adapter_settings(self) -> AdapterSettings:
        by_arm = {key: arm.adapter_options for key, arm in self.arms.items()}
        return AdapterSettings(shared=self.adapter_options, by_arm=by_arm)

    @property
    def crews(self) -> dict[str, CrewOptions]:
        return {key: arm.crew for key, arm in self.arms.items() if arm.crew}

    @property
    def crew_nodes(self) -> int:
        """The most nodes that crews take at once."""
        sizes = [crew.size for crew in self.crews.values()]
        return sum(sizes) if self.arms_together else max(sizes, default=0)


RESUME_POLICY = ResumePolicy(
    model=ArmsExperiment,
    free=(
        "arms.*.worker_count",
        "arms.*.stagger_seconds",
        "arms.*.planner_timeout_seconds",
        "arms.*.persistent_failure_epochs",
        "arms.*.crew.timeout_seconds",
        "item_timeout_seconds",
        *EXECUTION_FIELDS,
        *FREE_FIELDS,
    ),
    growing=(
        "replicates",
        "arms.*.budget_minutes",
        "arms.*.max_epochs",
        *cap_fields("spend"),
        *cap_fields("arms.*.spend"),
    ),
    appendable=("arms",),
    extends=True,
)


def replicate_folder(arm: str, replicate: int) -> str:
    """Where a replicate's files are, in the run directory and on a node."""
    return f"arms/{as_file_name(arm)}/{replicate}"
