"""A call to a hosted model. The journal sees each attempt, retries included."""

import random
from time import monotonic, sleep

from explore_cluster.base.text import count
from explore_cluster.models.connection import client_for
from explore_cluster.models.errors import ModelError, ModelUnavailable
from explore_cluster.models.exchange import ProviderRequest, RequestFailure
from explore_cluster.models.prices import cost_of, worst_cost
from explore_cluster.models.reasoning import answer_in
from explore_cluster.models.reply import Reply
from explore_cluster.runs.caps import CallKind
from explore_cluster.runs.spend.reservations import Reserver

_FIRST_PAUSE_SECONDS = 0.5
_LONGEST_PAUSE_SECONDS = 30
_LONGEST_ID = 200


class ModelCall:
    """One call with its retries. Each attempt is reserved before it is sent, and then settled."""

    def __init__(
        self, name: str, request: ProviderRequest, reserver: Reserver, kind: CallKind
    ) -> None:
        table = request.table
        if problem := table.endpoint.key_problem():
            raise ModelError(f"models.{name}: {problem}")
        self._name, self._table, self._reserver, self._kind = name, table, reserver, kind
        client_for(table.base_url)  # If that raises, nothing has been reserved.
        self._request, self._hour_cache = request, request.hour_cache
        self.worst_cost = worst_cost(table, request.most, hour_cache=request.hour_cache)
        self.lost_seconds = 0.0
        """Time spent on attempts that failed for a temporary reason, and on pauses after them."""
        self.waited_seconds = 0.0
        """Time spent waiting for room under a cap or a rate."""
        self.waiting_since: float | None = None

    def make(self) -> Reply:
        retries = 0
        while isinstance(came := self._attempt(), RequestFailure):
            if came.lasting and self._reserver.in_unit:
                # The run is now failing, and will grant no further attempt. Asking again blocks the
                # unit until it is stopped, so that its code never sees an error that it could turn
                # into a result.
                continue
            if came.kind is not ModelUnavailable:
                raise came.kind(f"models.{self._name}: {came.what}")
            if not self._request.may_repeat:
                raise ModelUnavailable(f"models.{self._name}: {came.what}")
            pause = _backoff(retries) if came.retry_after is None else came.retry_after
            self.lost_seconds += pause
            if retries == self._table.max_retries or self.lost_seconds > self._table.retry_seconds:
                tried = count(retries + 1, "attempt")
                raise ModelUnavailable(f"models.{self._name}: gave up after {tried}; {came.what}")
            sleep(pause)
            retries += 1
        return came

    def _attempt(self) -> Reply | RequestFailure:
        asked = self.waiting_since = monotonic()
        with self._reserver.attempt(
            self._name,
            self._kind,
            self._request.most.total,
            self.worst_cost,
            requests_per_minute=self._table.requests_per_minute,
            tokens_per_minute=self._table.tokens_per_minute,
        ) as settlement:
            began, self.waiting_since = monotonic(), None
            self.waited_seconds += began - asked
            exchange = self._request.send()
            seconds, said = monotonic() - began, exchange.completion
            tokens, cost = said.usage.tokens(), said.usage.billed()
            if cost is None and tokens:
                cost = cost_of(self._table, tokens, said.service_tier, hour_cache=self._hour_cache)
            settlement.ending, settlement.tokens, settlement.cost_usd = (
                exchange.ending,
                tokens,
                cost,
            )
            settlement.response_id = said.response_id and said.response_id[:_LONGEST_ID]
            if exchange.failure and exchange.failure.lasting:
                settlement.lasting_refusal = f"models.{self._name}: {exchange.failure.what}"
        if exchange.failure and exchange.failure.is_providers:
            self.lost_seconds += seconds
        return exchange.failure or Reply(
            text=answer_in(said.text),
            tool_calls=said.tool_calls,
            usage=tokens,
            cost_usd=None if cost is None else float(cost),
            finish_reason=str(said.finish_reason),
            response_id=said.response_id,
            seconds=seconds,
        )


def _backoff(retries: int) -> float:
    # An adapter may have seeded the shared generator, and every slot would then retry in step.
    longest = min(_LONGEST_PAUSE_SECONDS, _FIRST_PAUSE_SECONDS * 2.0**retries)
    return longest * random.SystemRandom().uniform(0.5, 1)
