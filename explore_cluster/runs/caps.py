"""What a run may spend on models, and what it has spent."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

from explore_cluster.base.inputs import Options

CallKind = Literal["agent", "verifier", "judge", "proposal", "selector"]
SPEND_EXHAUSTED = "spend_exhausted"
"""The reason given when a spend cap stops a track or aborts a run."""

_Count = Annotated[int, Field(ge=0)]


class Caps(Options):
    """A `spend` table. A cap that is not set does not limit."""

    max_cost_usd: float | None = Field(default=None, ge=0)
    """Dollars, with the worst case of every call whose cost is not known."""

    max_tokens: _Count | None = None
    """Input and output tokens together."""

    max_calls: _Count | None = None
    """Attempts to call a model. Each retry is one."""

    max_calls_by_kind: dict[CallKind, _Count] = {}
    """A limit on attempts for each kind of call."""

    max_unpriced_calls: _Count | None = None
    """Calls whose cost is not known. Any call may turn out so, so open calls count against this cap
    too. With 0, calls to a priced model run freely until the first is lost."""

    max_minutes: float | None = Field(default=None, gt=0)
    """Active time after which no call or unit starts."""


def cap_fields(table: str) -> tuple[str, ...]:
    """The field patterns of a `spend` table's caps, for `ResumePolicy.growing`."""
    return f"{table}.*", f"{table}.max_calls_by_kind.*"


class Tokens(BaseModel):
    input: _Count = 0
    """All of the prompt. The cache's tokens are part of it."""
    output: _Count = 0
    """Reasoning included."""
    cache_read: _Count = 0
    cache_write: _Count = 0

    @property
    def total(self) -> int:
        return self.input + self.output


class Figures(BaseModel):
    """Totals of calls, tokens and cost."""

    cost_usd: float = 0
    calls: int = 0
    """Attempts that have ended, whether they succeeded or not."""
    unpriced_calls: int = 0
    refused_calls: int = 0
    """The provider turned these away, so they cost nothing."""
    scripted_calls: int = 0
    open_calls: int = 0
    tokens: Tokens = Tokens()
    reserved_usd: float = 0
    """The worst case of calls that are open or were lost. It counts against the caps."""
    reserved_tokens: int = 0
    scoring_cells: int = 0


class ArmSpend(Figures):
    """The totals of an arm or a track, and the same for each kind of call."""

    by_kind: dict[CallKind, Figures] = {}


class Spend(ArmSpend):
    by_arm: dict[str, ArmSpend] = {}
    """Each arm's replicates together."""
