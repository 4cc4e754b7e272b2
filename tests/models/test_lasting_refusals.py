"""Which of a provider's refusals last, and which pass."""

import contextlib

import pytest

from explore_cluster.models.client import Models
from explore_cluster.models.errors import ModelError
from explore_cluster.models.table import Hosted
from explore_cluster.runs.spend.reservations import Account
from tests.support.limiter import limiter_in
from tests.support.provider import Provider

SOON = {"Retry-After": "0"}


@pytest.mark.parametrize(
    ("outage", "attempts", "lasting"),
    [
        ((401, {"message": "no such key"}, {}), 1, True),
        ((402, {"message": "Insufficient credits"}, {}), 1, True),
        ((429, {"type": "insufficient_quota", "code": "credit_balance_exhausted"}, SOON), 1, True),
        ((429, {"code": "insufficient_quota"}, {}), 1, True),
        ((400, {"message": "Your credit balance is too low to access the API."}, {}), 1, True),
        ((402, {"message": "the in-flight budget is full"}, SOON), 3, False),
        ((429, {"code": "rate_limit_exceeded"}, SOON), 3, False),
        ((403, {"message": "flagged: insufficient_quota"}, {}), 1, False),
    ],
)
def test_a_refused_key_or_account_is_lasting_and_is_not_retried(
    tmp_path, outage, attempts, lasting
):
    with Provider() as provider:
        provider.outage = outage
        tables = {"main": Hosted.model_validate(provider.table(max_retries=2))}
        models = Models(tables, limiter_in(tmp_path), Account(), "agent")
        with contextlib.suppress(ModelError):
            models["main"].complete(None, [{"role": "user", "content": "hello"}])

    assert (len(provider.requests), bool(models.lasting_refusal)) == (attempts, lasting)
