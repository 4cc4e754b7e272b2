"""What real servers send, bill and refuse, played by a provider on loopback."""

import json
from decimal import Decimal

import pytest

from explore_cluster.models.completion import Completion
from explore_cluster.models.connection import client_for, proxy_variable
from explore_cluster.models.errors import ContextOverflow, ModelError
from explore_cluster.models.prices import cost_of, worst_cost
from explore_cluster.models.reply import why_cut_short
from explore_cluster.models.table import Hosted
from explore_cluster.runs.caps import Tokens
from explore_cluster.runs.spend.reservations import SpendExhausted
from tests.support.limiter import journal_of, limiter_in, model_for
from tests.support.provider import Provider

HELLO = [{"role": "user", "content": "hello"}]
LISTED = {"usd_per_million_input": None, "usd_per_million_output": None}
REMOTE = "http://model.invalid/v1"


@pytest.fixture
def provider(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    with Provider() as started:
        yield started


@pytest.fixture
def ask(provider, tmp_path):
    books = limiter_in(tmp_path)

    def ask(messages=HELLO, **fields):
        return model_for(books, provider.table(**fields)).complete(None, messages)

    return ask


def test_hosted_and_scripted_replies_lose_their_reasoning(provider, ask, tmp_path_factory):
    provider.reply = lambda _: "<python>draft()</python></think>\nYes."
    books = limiter_in(tmp_path_factory.mktemp("script"))
    script = model_for(books, {"replies": [provider.reply(None)]})

    assert ask().text == ask(stream=True).text == script.complete(None, HELLO).text == "Yes."


def test_parts_and_odd_fields_do_not_spoil_a_reply():
    parts = [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}]
    parts += [{"type": "reasoning", "text": "Hm."}, {"type": "text", "text": "Yes \ud83d"}]
    usage = {"prompt_tokens": 5, "completion_tokens": 2, "cost": {"total_cost": 0.5}}
    usage |= {"prompt_tokens_details": {"cached_tokens": -1}, "cache_creation_input_tokens": 3}
    last = {"delta": {"content": "\ude42"}, "finish_reason": "stop"}
    events = [{"id": 7, "choices": [{"delta": {"content": parts}}]}]
    events.append({"choices": [last], "usage": usage})

    said = Completion.read("".join(f"data:\n\ndata: {json.dumps(e)}\n\n" for e in events).encode())

    assert (said.text, said.finish_reason, said.usage.billed()) == ("Yes 🙂", "stop", 0.5)
    assert said.usage.tokens() == Tokens(input=5, output=2, cache_write=3)


@pytest.mark.parametrize("reason", ["length", "MAX_TOKENS", "model_length", "content_filter"])
def test_every_word_for_a_reply_that_was_cut_short_is_known(ask, reason):
    body = json.dumps({"choices": [{"message": {}, "finish_reason": reason}]}).encode()
    whole = ask()
    cut = whole.model_copy(update={"finish_reason": Completion.read(body).finish_reason})

    assert why_cut_short(whole, "main") is None
    assert "cut short" in why_cut_short(cut, "main")


@pytest.mark.parametrize("prices", [LISTED, {}])
@pytest.mark.parametrize("stream", [False, True])
def test_a_call_is_settled_at_the_tier_that_served_it_within_its_reservation(
    provider, ask, tmp_path, prices, stream
):
    provider.reply = lambda _: "word " * 3000
    table = prices | {"model": "gpt-5-mini", "stream": stream, "max_output_tokens": 2000}
    usual = ask(**table).cost_usd
    provider.fields = {"service_tier": "priority"}

    dearer = ask(**table).cost_usd

    assert dearer == pytest.approx(1.8 * usual)
    assert dearer <= float(journal_of(tmp_path)[0]["change"]["reserved_usd"])


@pytest.mark.parametrize("prices", [{}, {"usd_per_million_input": 3, "usd_per_million_output": 15}])
@pytest.mark.parametrize(("hour", "cost"), [(False, "0.00375"), (True, "0.006")])
def test_a_cache_write_costs_more_than_input_though_the_table_does_not_say(prices, hour, cost):
    table = Hosted(base_url=REMOTE, model="claude-sonnet-4-5", **prices)

    assert cost_of(table, Tokens(input=1000, cache_write=1000), hour_cache=hour) == Decimal(cost)
    assert worst_cost(table, Tokens(input=1000), hour_cache=hour) == Decimal(cost)


def test_groks_reasoning_is_reserved_beyond_the_output_limit_and_billed(provider, tmp_path):
    books = limiter_in(tmp_path, max_tokens=10_000)
    provider.usage = {"completion_tokens_details": {"reasoning_tokens": 900}}
    provider.usage["cost_in_usd_ticks"] = 37_756_000
    bounded = model_for(books, provider.table(model="grok-4", extra_output_tokens=1000))

    reply = bounded.complete(None, HELLO)

    assert (reply.usage.output, reply.cost_usd) == (904, 0.0037756)
    with pytest.raises(SpendExhausted):
        model_for(books, provider.table(model="grok-4")).complete(None, HELLO)


def test_geminis_overflow_and_its_refusal_of_a_key_are_recognised(provider, ask):
    said = "The input token count (314175) exceeds the maximum number of tokens allowed (131072)."
    provider.outage = 400, {"message": said}, {}
    with pytest.raises(ContextOverflow):
        ask()
    provider.outage = 400, {"message": "API key not valid. Please pass a valid API key."}, {}
    with pytest.raises(ModelError, match="set api_key_env"):
        ask()


def test_a_prompt_that_ollama_cut_is_an_overflow_and_is_charged(provider, ask, tmp_path):
    messages = [{"role": "user", "content": "word " * 5000}]
    provider.fields = {"system_fingerprint": "fp_ollama"}
    assert ask(messages).text
    provider.usage = {"prompt_tokens": 2050}

    with pytest.raises(ContextOverflow, match="2050 tokens; raise OLLAMA_CONTEXT_LENGTH"):
        ask(messages)

    assert journal_of(tmp_path)[-1]["change"]["tokens"]["input"] == 2050


def test_openais_variables_reach_only_the_url_that_is_set_beside_them(provider, ask, monkeypatch):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", f"secret-{name}")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Team: secret-team\nAuthorization: secret")
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    ask()
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url + "/")
    ask()

    elsewhere, named = provider.headers
    assert "secret" not in str(elsewhere)
    assert (named["X-Team"], named["OpenAI-Project"]) == ("secret-team", "secret-PROJECT_ID")


@pytest.mark.parametrize("scheme", ["http", "socks5"])
def test_a_model_on_loopback_is_never_reached_through_a_proxy(ask, monkeypatch, scheme):
    with Provider() as proxy:
        monkeypatch.setenv("ALL_PROXY", proxy.url.removesuffix("/v1").replace("http", scheme))

        assert ask().text == "You said: hello"
        assert proxy.requests == []


def test_a_failure_behind_a_proxy_names_its_variable(provider, ask, monkeypatch):
    monkeypatch.setenv("http_proxy", provider.url.removesuffix("/v1"))
    with pytest.raises(ModelError, match="through the proxy in http_proxy"):
        ask(base_url=REMOTE)
    assert len(provider.requests) == 1

    monkeypatch.setenv("http_proxy", "ftp://user:secret@127.0.0.1")
    with pytest.raises(ModelError, match=r"^http_proxy should be a proxy's URL, like [^@]*$"):
        client_for(REMOTE)

    monkeypatch.setenv("no_proxy", "model.invalid")
    assert proxy_variable(REMOTE) is None
