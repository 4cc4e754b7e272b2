"""The gateway by itself, on a pair of sockets, with no sandbox."""

import http.client
import json
import socket

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from explore_cluster.models.gateway.apis import APIS, Refusal
from explore_cluster.models.gateway.replies import read_message, read_response
from explore_cluster.models.gateway.requests import ProgramRequest
from explore_cluster.models.table import Hosted
from explore_cluster.runs.caps import Tokens
from tests.support.limiter import journal_of, limiter_in, model_for
from tests.support.provider import Provider, texts_of
from tests.support.waiting import wait_for

HI = [{"role": "user", "content": "hi"}]
PNG = "data:image/png;base64," + "A" * 100_000
TABLE = Hosted(base_url="http://127.0.0.1:9/v1", model="m", max_output_tokens=64)


@pytest.fixture
def provider():
    with Provider() as started:
        yield started


@pytest.fixture
def gateway(tmp_path, provider):
    with model_for(limiter_in(tmp_path), provider.table()).gateway() as made:
        yield made


def connect(gateway):
    connection = http.client.HTTPConnection("gateway")
    connection.sock, theirs = socket.socketpair()
    connection.sock.settimeout(30)
    gateway.accept(theirs)
    return connection


def post(gateway, path, body):
    connection = connect(gateway)
    connection.request("POST", f"/v1/{path}", json.dumps(body) if isinstance(body, dict) else body)
    return connection.getresponse()


def saying(*parts):
    return [{"role": "user", "content": list(parts)}]


UNBOUNDED = [
    *(("chat/completions", {name: 8}) for name in ("n", "n_predict", "best_of", "Model")),
    ("chat/completions", {"max_tokens": -1}),
    ("chat/completions", {"web_search_options": {}}),
    ("chat/completions", {"service_tier": "scale"}),
    ("chat/completions", {"messages": saying({"type": "input_audio", "input_audio": {}})}),
    ("chat/completions", {"messages": saying({"type": "image_url", "image_url": {"url": "x:"}})}),
    ("chat/completions", {"messages": saying({"type": "text", "video_url": "x:"})}),
    ("responses", {"tools": [{"type": "web_search"}]}),
    ("responses", {"tools": [{"type": "namespace", "tools": [{"type": "mcp"}]}]}),
    *(("responses", {name: "stored"}) for name in ("previous_response_id", "conversation")),
    ("responses", {"background": True}),
    ("responses", {"input": [{"type": "additional_tools", "tools": [{"type": "web_search"}]}]}),
    ("responses", {"input": [{"id": "stored"}]}),
    ("responses", {"input": saying({"type": "input_image", "file_id": "stored"})}),
    ("messages", {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}),
    ("messages", {"mcp_servers": [{}]}),
    ("messages", {"context_management": {"edits": [{"type": "compact_20260112"}]}}),
    ("messages", {"messages": saying({"type": "tool_result", "content": [{"type": "document"}]})}),
]


def test_what_has_no_worst_case_is_refused_in_the_callers_format(gateway, provider):
    for path, fields in UNBOUNDED:
        response = post(gateway, path, {APIS[path].conversation: HI} | fields)
        body = json.load(response)

        assert (response.status, body["error"]["type"]) == (400, "invalid_request_error"), fields
        assert (body.get("type") == "error") == (path == "messages")

    assert provider.requests == []


def test_a_request_goes_on_unchanged_but_for_its_model_and_limit(gateway, provider, tmp_path):
    image = {"type": "image_url", "image_url": {"url": PNG}}
    sent = {"model": "dear", "messages": saying(image), "temperature": 0.3, "stop": ["x"]}

    assert post(gateway, "chat/completions", sent | {"max_completion_tokens": 9}).status == 200

    assert provider.requests == [sent | {"model": "loopback-1", "max_tokens": 9}]
    assert 5000 < journal_of(tmp_path)[0]["change"]["reserved_tokens"] < 5500


def test_a_streams_events_come_as_they_are_sent_and_its_usage_is_always_counted(gateway, provider):
    provider.faults.append("pause")

    response = post(gateway, "chat/completions", {"messages": HI, "stream": True})
    first = response.readline()  # The provider has not sent the rest yet.
    provider.release()
    rest = response.read()

    assert b"You sa" in first
    assert b"usage" not in rest
    assert rest.endswith(b"[DONE]\n\n")
    gateway.await_calls()
    assert gateway.metrics()["cost_usd"] == float(provider.bill)


def test_a_stream_that_the_program_drops_is_charged_as_it_cost(gateway, provider):
    provider.faults.append("pause")
    connection = connect(gateway)
    connection.request("POST", "/v1/messages", json.dumps({"messages": HI, "stream": True}))
    connection.getresponse().close()
    connection.close()
    provider.release()

    gateway.close()

    assert (gateway.outage, gateway.metrics()["cost_usd"]) == (None, float(provider.bill))


@pytest.mark.parametrize("stream", [False, True])
def test_giving_up_on_a_call_that_a_retry_held_up_is_an_outage(tmp_path, provider, stream):
    provider.retry_after = "1.1"
    provider.faults.extend(["429", "hold"])
    gateway = model_for(limiter_in(tmp_path), provider.table()).gateway()
    connection = connect(gateway)
    connection.request("POST", "/v1/messages", json.dumps({"messages": HI, "stream": stream}))
    wait_for(lambda: provider.held, "the retry")
    connection.close()
    provider.release()

    gateway.close()

    assert "gave up on a call that was held up" in str(gateway.outage)


def test_an_oversized_request_is_refused_before_it_is_sent(gateway):
    connection = connect(gateway)
    connection.request("POST", "/v1/responses", headers={"Content-Length": str(2**40)})

    assert connection.getresponse().status == 413
    assert post(gateway, "responses", b" " * (33 << 20)).status == 413
    assert post(gateway, "responses", iter([b" " * (1 << 20)] * 33)).status == 413
    assert post(gateway, "responses", b"[" * 2_000_000).status == 413
    assert post(gateway, "responses", b'{"input":' + b"[" * 150 + b"]" * 150 + b"}").status == 400


_WORDS = sorted({w for api in APIS.values() for w in (*api.fields, *api.parts, *api.output_limits)})
_WORDS += ["messages", "input", "type", "content", "role", "source", "url", "budget_tokens"] * 8
_words = st.sampled_from(_WORDS)
_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | _words | st.just("\ud800"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_words, inner, max_size=4),
    max_leaves=8,
)


@settings(max_examples=300)
@given(st.sampled_from(sorted(APIS)), st.dictionaries(_words, _values, max_size=2))
def test_any_request_is_refused_or_has_the_tables_model_and_limit(path, fields):
    api = APIS[path]
    try:
        request = ProgramRequest(api, json.dumps({api.conversation: HI} | fields).encode())
    except Refusal:
        return
    body, most = request.for_provider(TABLE)

    assert body["model"] == "m"
    assert [body[name] for name in api.output_limits if name in body] == [most.output]
    assert 1 <= most.output <= 64


def test_any_bytes_get_a_refusal_or_a_hang_up_and_cost_nothing(gateway, provider):
    head = b"POST /v1/messages HTTP/1.1\r\nHost: x\r\nContent-Length: 24\r\n\r\n"
    whole = head + b'{"messages": [], "n": 2}'

    @given(st.integers(0, len(whole)), st.integers(0, 20), st.binary(max_size=20))
    def check(place, dropped, added):
        with connect(gateway).sock as ours:
            ours.sendall(whole[:place] + added + whole[place + dropped :])
            ours.shutdown(socket.SHUT_WR)
            assert ours.recv(10) in (b"", b"HTTP/1.1 4")

    check()
    assert (provider.requests, gateway.outage) == ([], None)


@given(_values | st.fixed_dictionaries(dict.fromkeys(("usage", "output", "content"), _values)))
def test_no_reply_of_a_provider_makes_its_reader_raise(value):
    for read in (read_message, read_response):
        assert read(json.dumps(value).encode()).usage.tokens() is None


def test_cached_tokens_are_part_of_the_input_in_each_api():
    cached = {"cache_read_input_tokens": 20, "cache_creation_input_tokens": 5}
    message = {"usage": {"input_tokens": 10, "output_tokens": 3} | cached}
    details = {"input_tokens_details": {"cached_tokens": 20}}
    response = {"usage": {"input_tokens": 35, "output_tokens": 3} | details}

    used = Tokens(input=35, output=3, cache_read=20)
    assert read_response(json.dumps(response).encode()).usage.tokens() == used
    used.cache_write = 5
    assert read_message(json.dumps(message).encode()).usage.tokens() == used


@pytest.mark.parametrize("stream", [False, True])
def test_complete_runs_a_tool_loop(tmp_path, provider, stream):
    use = {"tool": "double", "arguments": {"n": 21}}
    provider.reply = lambda request: use if len(t := texts_of(request)) == 1 else t[-1]
    model = model_for(limiter_in(tmp_path), provider.table(stream=stream))
    tools = [{"type": "function", "function": {"name": "double", "parameters": {}}}]

    (call,) = model.complete(None, HI, tools=tools).tool_calls
    said = {"role": "assistant", "content": None, "tool_calls": [call]}
    result = {"role": "tool", "tool_call_id": call["id"], "content": "42"}

    assert call["function"] == {"name": "double", "arguments": '{"n": 21}'}
    assert model.complete(None, [*HI, said, result], tools=tools).text == "42"
    assert provider.requests[1]["tools"] == tools
    with pytest.raises(ValueError, match="tools"):
        model.complete(None, HI, tools=[{"type": "web_search"}])
