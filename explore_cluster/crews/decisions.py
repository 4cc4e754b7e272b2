"""What is kept of each choice of a crew, and of whatever made it."""

from typing import Literal

from pydantic import BaseModel

from explore_cluster.crews.policies import Pool
from explore_cluster.version import VERSION

Source = Literal["policy", "model", "cache", "fallback"]


class Provenance(BaseModel):
    """What chose an arm's crews, in enough detail to tell whether it has changed."""

    policy: str
    size: int
    backend: Literal["heuristic", "model"] | None = None
    product_version: str = VERSION
    code_sha256: str | None = None
    """The hash of the code of a user's own policy."""
    model: str | None = None
    base_url: str | None = None
    weights_digest: str | None = None
    request_sha256: str | None = None
    """The hash of our instructions to the model, and of the options that a reply depends on."""
    exploratory: bool = False
    """The model's weights could not be pinned, so its answers may not be reproducible."""


class CrewState(BaseModel):
    """What a policy knew when it chose a crew."""

    live_count: int
    draws: int
    deaths: dict[str, int] | None = None
    """Each live node's deaths, as a model was told them. Other policies do not store this."""

    @classmethod
    def of(cls, pool: Pool, *, whole: bool = False) -> "CrewState":
        deaths = {name: pool.deaths[name] for name in pool.live} if whole else None
        return cls(live_count=len(pool.live), draws=pool.draws, deaths=deaths)


class CrewChoice(BaseModel):
    state: CrewState
    choice: list[str]
    source: Source = "policy"
    reason: str | None = None
    """Why it fell back."""


class Decision(CrewChoice):
    t: int
    arm_key: str
