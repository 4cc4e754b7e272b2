"""An arm's `crew` table. A replay file has the same options."""

from collections.abc import Collection
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, TypeAdapter, model_validator

from explore_cluster.base.inputs import Options, suggest
from explore_cluster.crews.policies import BUILT_IN
from explore_cluster.fleet.protocol.units import PluginName

MAX_NODES = 10_000
SELECTOR_MODEL = "selector"
"""The `[models.NAME]` that only crews call, so that nodes need not be able to."""


def _check_policy(name: str) -> str:
    if ":" in name:
        return TypeAdapter[str](PluginName).validate_python(name)
    if name == "heuristic":
        raise ValueError('write policy = "agent", whose default backend is the heuristic')
    if name not in BUILT_IN:
        raise ValueError(
            f'unknown policy "{name:.60}"; {suggest(name, [*BUILT_IN, "module:attr"])}'
        )
    return name


class CrewOptions(Options):
    size: int = Field(ge=1, le=MAX_NODES)
    """How many nodes the crew has. Too high, and the arm waits whenever one is away."""

    policy: Annotated[str, AfterValidator(_check_policy)] = "agent"
    """`static`, `random`, `agent`, or your own as `module:attr`."""

    backend: Literal["heuristic", "model"] = "heuristic"
    """How the `agent` chooses."""

    model: str | None = None
    """Which `[models.NAME]` the `model` backend asks. If not set, `selector`, or else `main`."""

    timeout_seconds: float = Field(default=60, gt=0, le=86400)
    """How long the model may take. Too low falls back needlessly; too high idles the arm."""

    @model_validator(mode="after")
    def _check_backend(self) -> Self:
        if self.backend == "model" and self.policy != "agent":
            raise ValueError('backend = "model" needs policy = "agent"; change one of them')
        if self.model is not None and self.backend != "model":
            raise ValueError('only backend = "model" asks a model; add that, or remove model')
        return self

    def model_among(self, names: Collection[str]) -> str | None:
        """The name of the model that it asks, if it asks one."""
        if self.backend != "model":
            return None
        return self.model or ("main" if SELECTOR_MODEL not in names else SELECTOR_MODEL)
