import time
from concurrent.futures import ThreadPoolExecutor

from hypothesis import given
from hypothesis import strategies as st

from explore_cluster.runs.caps import Tokens
from explore_cluster.runs.spend.pacing import Pacer
from explore_cluster.runs.spend.reservations import Account, Reservation, Settlement
from tests.support.limiter import limiter_in, model_for


def wanting(tokens, **rates):
    return Reservation(
        account=Account(), kind="agent", model="m", tokens=tokens, cost_usd=0, **rates
    )


@given(st.integers(1, 200), st.lists(st.tuples(st.floats(0, 5), st.integers(1, 500)), min_size=50))
def test_no_minute_holds_more_requests_or_tokens_than_the_rates(requests, asks):
    pacer, now, started = Pacer(), 0, []
    for pause, tokens in asks:
        now += pause
        wanted = wanting(tokens, requests_per_minute=requests, tokens_per_minute=2000)
        started += [(now, tokens)] if pacer.try_start(wanted, now) else []

    for began, _ in started:
        minute = [tokens for at, tokens in started if began <= at <= began + 60]
        assert len(minute) <= requests
        assert sum(minute) <= 2000
    assert started


def test_what_a_call_did_not_use_is_free_again_and_a_huge_call_goes_alone():
    pacer = Pacer()
    first, second, huge = (wanting(n, tokens_per_minute=1000) for n in (900, 900, 5000))

    assert (pacer.try_start(first, 0), pacer.try_start(second, 1)) == (True, False)
    pacer.settle(Settlement(attempt=first.attempt, ending="answered", tokens=Tokens(input=100)))
    assert pacer.try_start(second, 1)
    assert (pacer.try_start(huge, 60), pacer.try_start(huge, 62)) == (False, True)


def test_callers_wait_their_turn_under_a_rate(tmp_path, provider):
    model = model_for(limiter_in(tmp_path), provider.table(requests_per_minute=600))
    began = time.monotonic()

    with ThreadPoolExecutor(12) as pool:
        [*pool.map(lambda n: model.complete(None, [{"role": "user", "content": "hi"}]), range(12))]

    assert provider.billed_calls == 12
    assert time.monotonic() - began >= 0.85  # Eleven gaps of 0.1 s, less the slack.
