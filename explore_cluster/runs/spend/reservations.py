"""What the caller of a model and its run's limiter say to each other, and the caller's side."""

import contextlib
import secrets
from collections.abc import Iterator
from decimal import Decimal
from typing import Literal, Protocol

from pydantic import BaseModel, Field

from explore_cluster.base.errors import ExploreClusterError
from explore_cluster.runs.caps import CallKind, Tokens


class LimiterChannel(Protocol):
    """The way to the limiter: in a runner the `Attempt`, and else the `Bookkeeper` itself."""

    def ask(self, question: bytes) -> bytes: ...

    def tell(self, news: bytes) -> None: ...


class Account(BaseModel):
    """Whom a call is charged to, besides the run."""

    track: str = ""
    """The track's folder."""
    arm: str | None = None


class Reservation(BaseModel):
    """The worst case of one attempt."""

    attempt: str = Field(default_factory=lambda: secrets.token_hex(10))
    account: Account
    kind: CallKind
    model: str
    tokens: int = Field(ge=0)
    cost_usd: Decimal | None = Field(ge=0)
    """None if the model has no known price."""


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
    """No attempt starts unreserved, and each one is closed."""

    def __init__(self, line: LimiterChannel, account: Account, *, in_unit: bool = False) -> None:
        self._line, self._account, self.in_unit = line, account, in_unit
        self.lasting_refusal: str | None = None
        """That of the first attempt that had one."""
        self.exhausted: str | None = None
        """The cap that denied an attempt, if one has."""

    @contextlib.contextmanager
    def attempt(
        self, model: str, kind: CallKind, tokens: int, cost: Decimal | None
    ) -> Iterator[Settlement]:
        """Reserve a worst case. The attempt counts as lost, unless the caller fills in its end."""
        wanted = Reservation(
            account=self._account, kind=kind, model=model, tokens=tokens, cost_usd=cost
        )
        answer = LimiterAnswer.model_validate_json(
            self._line.ask(wanted.model_dump_json().encode())
        )
        if answer.refusal:
            self.exhausted = answer.refusal
            raise SpendExhausted(answer.refusal)
        closing = Settlement(attempt=wanted.attempt, ending="lost")
        try:
            yield closing
        finally:
            self.lasting_refusal = self.lasting_refusal or closing.lasting_refusal
            self._line.tell(closing.model_dump_json(exclude_none=True).encode())
