"""The messages between a model's caller and the run's spend limiter, and the caller's side."""

import contextlib
import secrets
from collections.abc import Iterator
from decimal import Decimal
from typing import Literal, Protocol

from pydantic import BaseModel, Field

from explore_cluster.base.errors import ExploreClusterError
from explore_cluster.runs.caps import CallKind, Tokens


class LimiterChannel(Protocol):
    """How a caller reaches the limiter: the `Attempt` in a runner, or the `SpendLimiter` itself.

    `ask` sends a `Reservation` and returns a `LimiterAnswer`. `tell` sends a `Settlement`. All
    three travel as JSON.
    """

    def ask(self, question: bytes) -> bytes: ...

    def tell(self, news: bytes) -> None: ...


class Account(BaseModel):
    """Whom a call is charged to, besides the run."""

    track: str = ""
    """The track's folder."""
    arm: str | None = None


class Reservation(BaseModel):
    """A request for room under the caps: the most that one attempt to call a model can use."""

    attempt: str = Field(default_factory=lambda: secrets.token_hex(10))
    account: Account
    kind: CallKind
    model: str
    tokens: int = Field(ge=0)
    cost_usd: Decimal | None = Field(ge=0)
    """None if the model has no known price."""
    requests_per_minute: int | None = Field(default=None, ge=1)
    tokens_per_minute: int | None = Field(default=None, ge=1)
    """With `requests_per_minute`, the rates of the model's table."""


class LimiterAnswer(BaseModel):
    refusal: str | None = None
    """Which cap the reservation does not fit. With none, the call may start."""


class Settlement(BaseModel):
    """How an attempt ended."""

    attempt: str
    ending: Literal["answered", "scripted", "refused", "lost"]
    tokens: Tokens | None = None
    """None if the provider did not say."""
    cost_usd: Decimal | None = Field(default=None, ge=0)
    response_id: str | None = None
    lasting_refusal: str | None = None
    """What the provider said, if it refused the key or the account and not just this call."""


class SpendExhausted(ExploreClusterError):
    """The call did not start, because its worst case does not fit a cap."""


class Reserver:
    """The caller's side of the limiter: it reserves before each attempt, and settles afterwards."""

    def __init__(self, channel: LimiterChannel, account: Account, *, in_unit: bool = False) -> None:
        self._channel, self._account, self.in_unit = channel, account, in_unit
        self.lasting_refusal: str | None = None
        """The provider's message for the first attempt whose key or account was refused."""
        self.exhausted: str | None = None
        """The cap that denied an attempt, if one has."""

    @contextlib.contextmanager
    def attempt(
        self, model: str, kind: CallKind, tokens: int, cost: Decimal | None, **rates: int | None
    ) -> Iterator[Settlement]:
        """Reserve a worst case, and yield the settlement for the caller to fill in.

        If the caller does not, the attempt counts as lost.
        """
        wanted = Reservation(
            account=self._account, kind=kind, model=model, tokens=tokens, cost_usd=cost, **rates
        )
        answer = LimiterAnswer.model_validate_json(
            self._channel.ask(wanted.model_dump_json().encode())
        )
        if answer.refusal:
            self.exhausted = answer.refusal
            raise SpendExhausted(answer.refusal)
        settlement = Settlement(attempt=wanted.attempt, ending="lost")
        try:
            yield settlement
        finally:
            self.lasting_refusal = self.lasting_refusal or settlement.lasting_refusal
            self._channel.tell(settlement.model_dump_json(exclude_none=True).encode())
