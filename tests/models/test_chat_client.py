"""The client against a provider on loopback, with a real journal."""

import email.utils
import time
import traceback
from decimal import Decimal

import pytest

from explore_cluster.models.errors import ContextOverflow, ModelError, ModelUnavailable
from explore_cluster.models.prompt import image_part, text_part
from explore_cluster.runs.spend.reservations import SpendExhausted
from tests.support.limiter import limiter_in, model_for
from tests.support.provider import KEY, KEY_VARIABLE, Provider

HELLO = [{"role": "user", "content": "hello"}]
UNPRICED = {"usd_per_million_input": None, "usd_per_million_output": None}
both_ways = pytest.mark.parametrize("stream", [False, True])


@pytest.fixture
def provider(monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, KEY)
    with Provider(key=KEY) as started:
        yield started


@pytest.fixture
def books(tmp_path):
    return limiter_in(tmp_path)


@pytest.fixture
def pauses(monkeypatch):
    taken = []
    monkeypatch.setattr("explore_cluster.models.chat.sleep", taken.append)
    return taken


@both_ways
def test_a_reply_has_its_text_and_the_journal_has_the_providers_bill(provider, books, stream):
    reply = model_for(books, provider.table(stream=stream)).complete("Be brief. \u2028é", HELLO)

    assert (reply.text, reply.finish_reason) == ("You said: hello", "stop")
    assert (reply.response_id, reply.scripted) == ("reply-1", False)
    spend = books.spend()
    assert reply.cost_usd == spend.cost_usd == float(provider.bill) > 0
    assert reply.usage == spend.tokens
    assert (spend.tokens.input, spend.tokens.output) == (provider.input_tokens, 4)
    assert (spend.calls, spend.open_calls, spend.reserved_usd, spend.reserved_tokens) == (
        1,
        0,
        0,
        0,
    )


def test_a_call_is_on_disk_before_the_provider_hears_of_it(provider, books, tmp_path):
    provider.reply = lambda _: (tmp_path / "accounting.jsonl").read_text()

    reply = model_for(books, provider.table(max_output_tokens=1000)).complete(None, HELLO)

    assert reply.text.count('"step":"reserve"') == reply.text.count("\n") == 1


def test_images_options_and_the_output_limit_reach_the_provider(provider, books):
    table = provider.table(temperature=0, reasoning_effort="low", extra_body={"top_k": 3})
    content = [text_part("look"), image_part(b"\x89PNG")]

    model_for(books, table).complete(
        "", [{"role": "user", "content": content}], extra_body={"seed": 1}
    )

    assert provider.requests == [
        {"model": "loopback-1", "messages": [{"role": "user", "content": content}]}
        | {"max_tokens": 64, "temperature": 0, "reasoning_effort": "low", "top_k": 3, "seed": 1}
    ]
    assert content[1]["image_url"]["url"] == "data:image/png;base64,iVBORw=="


def test_refused_attempts_are_retried_and_cost_nothing(provider, books, pauses):
    provider.faults.extend(["429", "500", "503"])
    provider.retry_after = "7"

    model_for(books, provider.table()).complete(None, HELLO)

    spend = books.spend()
    assert (spend.calls, spend.refused_calls, spend.unpriced_calls) == (4, 3, 0)
    assert (spend.cost_usd, spend.reserved_usd) == (float(provider.bill), 0)
    assert pauses == [7, 7, 7]


def test_retry_after_may_be_a_date_and_nonsense_in_it_gives_the_backoff(provider, books, pauses):
    model = model_for(books, provider.table(retry_seconds=9000))
    for header in (email.utils.formatdate(time.time() + 3600, usegmt=True), "soon"):
        provider.faults.append("429")
        provider.retry_after = header
        model.complete(None, HELLO)

    assert 3000 < pauses[0] <= 3600
    assert 0.25 <= pauses[1] <= 0.5


@both_ways
@pytest.mark.parametrize("fault", ["stall", "trickle", "cut", "early", "error", "504"])
def test_a_lost_reply_keeps_its_reservation(provider, books, fault, stream):
    provider.faults.append(fault)
    seconds = 0.3 if fault in ("stall", "trickle") else 60
    model = model_for(books, provider.table(stream=stream, timeout_seconds=seconds, max_retries=0))

    with pytest.raises(ModelUnavailable, match="gave up after 1 attempt") as raised:
        model.complete(None, HELLO)

    assert raised.value.retryable_infra_error
    spend = books.spend()
    assert (spend.calls, spend.unpriced_calls, spend.open_calls, spend.cost_usd) == (1, 1, 0, 0)
    assert spend.reserved_usd > provider.bill


def test_retries_end_at_their_count_or_their_time(provider, books, pauses):
    provider.faults.extend(["500"] * 9)
    with pytest.raises(ModelUnavailable, match="after 3 attempts; the provider said 500"):
        model_for(books, provider.table(max_retries=2)).complete(None, HELLO)

    provider.retry_after = "200"
    with pytest.raises(ModelUnavailable, match="after 2 attempts"):
        model_for(books, provider.table(retry_seconds=300)).complete(None, HELLO)
    assert pauses == [0, 0, 200]


def test_a_server_that_is_down_costs_nothing(books):
    with Provider() as gone:
        table = gone.table(max_retries=0)

    with pytest.raises(ModelUnavailable, match=f"cannot connect to {gone.url}"):
        model_for(books, table).complete(None, HELLO)

    assert (books.spend().refused_calls, books.spend().reserved_usd) == (1, 0)


def test_a_context_overflow_fails_at_once_and_names_the_remedy(provider, books):
    provider.context = 100

    with pytest.raises(ContextOverflow, match=r"shorten the prompt or lower max_output.*is 100"):
        model_for(books, provider.table()).complete("word " * 100, HELLO)

    assert len(provider.requests) == books.spend().refused_calls == 1


def test_a_wrong_key_names_its_variable_and_is_not_repeated(provider, books, monkeypatch):
    wrong = KEY[::-1]
    monkeypatch.setenv(KEY_VARIABLE, f"{wrong}\n")

    with pytest.raises(ModelError, match=f"check the key in {KEY_VARIABLE}") as raised:
        model_for(books, provider.table()).complete(None, HELLO)

    assert provider.authorizations == [f"Bearer {wrong}"]
    assert wrong not in "".join(traceback.format_exception(raised.value))


def test_a_model_with_no_key_is_not_sent_the_librarys_default_one(books, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with Provider() as provider:
        model_for(books, provider.table()).complete(None, HELLO)

    assert provider.authorizations == ["Bearer none"]


@pytest.mark.parametrize(
    ("usage", "fields", "cost"),
    [
        ({"cost": 0.000123}, {}, "0.000123"),
        ({"cost": 0}, {}, "0"),
        (
            {"cost": 1e-5, "is_byok": True, "cost_details": {"upstream_inference_cost": 2e-4}},
            {},
            "0.00021",
        ),
        ({}, {}, "0.0000242"),
        (
            {"prompt_tokens_details": {"cached_tokens": 3, "cache_write_tokens": 2}},
            {"usd_per_million_cache_read": 0.1, "usd_per_million_cache_write": 2},
            "0.000023",
        ),
        ({"total_tokens": 20}, {}, "0.0000682"),
        ({}, UNPRICED | {"model": "gpt-4o-mini"}, "0.0000033"),
    ],
)
def test_cost_is_the_billed_figure_else_the_files_prices_else_the_list(
    provider, books, usage, fields, cost
):
    provider.usage = usage  # The call has 6 tokens of input and 4 of output.

    model_for(books, provider.table(**fields)).complete(None, HELLO)

    assert Decimal(str(books.spend().cost_usd)) == Decimal(cost)
    assert books.spend().unpriced_calls == 0


def test_an_unknown_price_still_counts_tokens(provider, books):
    reply = model_for(books, provider.table(**UNPRICED)).complete(None, HELLO)

    spend = books.spend()
    assert reply.cost_usd is None
    assert (spend.unpriced_calls, spend.tokens.total, spend.reserved_tokens) == (1, 10, 0)


@both_ways
def test_a_reply_without_usage_is_kept_and_so_is_its_reservation(provider, books, stream):
    provider.faults.append("mute")

    reply = model_for(books, provider.table(stream=stream)).complete(None, HELLO)

    assert (reply.text, reply.usage, reply.cost_usd) == ("You said: hello", None, None)
    assert books.spend().unpriced_calls == 1
    assert books.spend().reserved_tokens > 64


def test_a_retry_is_denied_like_any_attempt(provider, tmp_path):
    provider.faults.extend(["429"] * 5)

    with pytest.raises(SpendExhausted, match="max_calls = 2"):
        model_for(limiter_in(tmp_path, max_calls=2), provider.table()).complete(None, HELLO)

    assert len(provider.requests) == 2


@pytest.mark.parametrize(
    ("messages", "options", "words"),
    [
        ("hello", {}, "call complete"),
        ([{"role": "user"}], {}, r"messages\[0\].content"),
        ([{"role": "user", "content": [{"type": "input_audio"}]}], {}, "image_url"),
        ([{"role": "user", "content": "\ud800"}], {}, "surrogate|unicode"),
        (HELLO, {"extra_body": {"n": 8}}, "remove n"),
        (HELLO, {"kind": "oracle"}, "verifier"),
    ],
)
def test_a_call_that_has_no_bound_is_not_reserved(provider, books, messages, options, words):
    with pytest.raises(ValueError, match=words):
        model_for(books, provider.table()).complete(None, messages, **options)

    assert (provider.requests, books.spend().calls) == ([], 0)


def test_a_script_replays_then_finishes_and_its_verifier_says_yes(books):
    model = model_for(books, {"replies": ["one", "two"], "verifier_replies": ["NO"]})

    kinds = ["agent", "verifier", "agent", "verifier", "agent"]
    replies = [model.complete(None, HELLO, kind=kind) for kind in kinds]

    assert [reply.text[:8] for reply in replies] == ["one", "NO", "two", "YES", "<finish>"]
    assert all(reply.scripted for reply in replies)
    spend = books.spend()
    assert (spend.scripted_calls, spend.unpriced_calls, spend.cost_usd) == (5, 0, 0)
    assert {kind: part.calls for kind, part in spend.by_kind.items()} == {"agent": 3, "verifier": 2}
