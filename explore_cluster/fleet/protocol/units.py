"""What the fleet schedules, and what comes back. It gives no meaning to a payload or a body."""

from dataclasses import dataclass, field
from typing import Annotated, Literal, NamedTuple

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
)

from explore_cluster.fleet.protocol.resources import ONE_SLOT, Needs

MAX_KEYS = 256
MAX_NAME = 1000


def _check_plugin_name(name: str) -> str:
    module, colon, attribute = name.partition(":")
    if not (colon and all(part.isidentifier() for part in f"{module}.{attribute}".split("."))):
        raise ValueError(f'write "{name:.80}" as module:attr, like "my_adapter:MyAdapter"')
    return name


Key = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_NAME)]
Queue = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=100)]
PluginName = Annotated[
    str, StringConstraints(strip_whitespace=True), AfterValidator(_check_plugin_name)
]
# Lua writes an empty list as an empty object.
FromLua = BeforeValidator(lambda items: items or [])
Status = Literal["ok", "error", "timeout", "crashed"]


def private_key(scope: str, name: str) -> str:
    """A key that only units of one scope share. Users' keys are trimmed, so none can equal it."""
    return f" {scope} {name}"


def is_private(key: str) -> bool:
    return key.startswith(" ")


def shown_key(key: str) -> str:
    """A key as people should read it."""
    return key.split(" ", 2)[2] if is_private(key) else key


@dataclass(slots=True, kw_only=True)
class Unit:
    label: str
    """What monitors call it. It is never a secret."""
    payload: str
    queue: str = "default"
    keys: list[str] = field(default_factory=list)
    timeout: float
    priority: float = 0
    """Within a plan, a higher priority starts sooner."""
    resources: dict[str, float | None] | None = None
    """Fields of `Resources` that win over the run's."""


class Route(NamedTuple):
    """What decides which nodes a unit can run on."""

    queue: str
    keys: tuple[str, ...] = ()
    needs: Needs = ONE_SLOT


class PlanOptions(BaseModel):
    """How the units of one plan are run."""

    run: str
    label: dict[str, str | int]
    share: str
    """Plans of a run that name the same share count together against `limit`."""
    limit: int | None = None
    confined: bool = False
    """It runs only on the nodes that `RunLease.confine` gives its share."""
    stagger: int = 0
    """Milliseconds between the first starts of the plan's workers."""
    max_attempts: int = 1
    halt_on_failure: bool = False
    always_starts: bool = False
    """The plan cannot be closed before its first grant."""
    asks_for_gpus: bool = False
    """Some unit of it does, so those that do not ask see none."""


class Grant(BaseModel):
    """A unit that the script has given to a node. The caller sends it there as a Celery task."""

    unit: str
    token: str
    node: str
    plan_label: dict[str, str | int]
    label: str


class Work(BaseModel):
    """A grant that a slot has begun."""

    unit: str
    token: str
    program: str
    label: str
    keys: Annotated[list[str], FromLua]
    timeout: float
    needs: Annotated[
        Needs, BeforeValidator(lambda t: Needs.decoded(t) if isinstance(t, str) else t)
    ] = ONE_SLOT
    devices: Annotated[tuple[str, ...] | None, FromLua] = None
    """The GPUs that it may see. None if its plan says nothing of GPUs."""


class Software(BaseModel):
    """What a node runs a program with."""

    python: str
    packages: dict[str, str]
    """The version of each package that the plug-ins import or require."""


class AttemptOutcome(BaseModel):
    """How one attempt ended."""

    status: Status
    retry: bool = False
    note: str = ""
    trace: str | None = None
    seconds: float = 0
    startup_seconds: float = 0
    """The time that starting a runner took, before `seconds` began."""
    files: dict[str, int] = Field(default_factory=dict)
    """The size of each file that the body names."""
    output: str | None = None
    """The end of what the unit printed, if the run keeps that."""
    out_of_memory: bool | None = None
    """It crashed because it was killed at its limit of memory."""
    software: Software | None = None
    """A runner's units bring this until one of them has passed."""
    retires: bool | None = None
    """The runner serves no more units."""
    rerun: bool | None = None
    """Earlier units may have used up what this one lacked, so it starts again on a new runner."""
    ends_batch: bool | None = None
    """If so, this is no unit's outcome: every unit that the runner began is in the buffer."""


class Setback(BaseModel):
    """An attempt that gave no result, or a lost lease."""

    kind: Status | Literal["lost"]
    node: str
    at: int
    note: str


class Result(AttemptOutcome):
    """The one outcome of a unit that counts. Times of day are milliseconds on Redis's clock."""

    position: int
    node: str
    attempt: int = 1
    began: int
    setbacks: list[Setback] = Field(default_factory=list)
    body: bytes = b""


class Sender(BaseModel):
    """A grant. The token is the `fence` that its handler was given."""

    model_config = ConfigDict(frozen=True)

    unit: str
    token: str


_MAX_LABEL = 200


def label_of(item_id: str) -> str:
    return item_id[:_MAX_LABEL]
