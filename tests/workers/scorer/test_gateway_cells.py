"""Candidates that call a model, in real sandboxes. Every listener here is the test's own."""

import os
import socket
from pathlib import Path

import pytest

from explore_cluster.models.errors import ModelUnavailable
from explore_cluster.models.transcript import read_transcript, turns_of
from explore_cluster.runs.caps import SPEND_EXHAUSTED
from explore_workers.kernel import Kernel, Programs, SandboxError
from tests.release import pages
from tests.support.limiter import journal_of, limiter_in, model_for
from tests.support.provider import KEY, KEY_VARIABLE, Provider, texts_of
from tests.support.scoring import Scoring
from tests.workers.kernel.test_confinement import REACHES, canaries  # noqa: F401

MODES = ["bubblewrap", "landlock"]
LOOPS = {"loops.py": (Path(__file__).parents[2] / "support/tool_loops.py").read_text()}
ASK = """
import json, os, urllib.request
def ask(**fields):
    body = json.dumps({"messages": [{"role": "user", "content": "hi"}]} | fields).encode()
    return urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body).read()
def swallow(times, **fields):
    for _ in range(times):
        try: ask(**fields)
        except Exception as error: print(error)
    return 1
"""


@pytest.fixture
def provider(monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, KEY)
    with Provider(key=KEY) as started:
        yield started


@pytest.fixture
def swallowing(tmp_path, provider):
    """Scores a candidate that hides every error, with a judge that does too."""

    def score(times, fields=(), table=(), caps=(), **options):
        def judge(candidate):
            try:
                return candidate.call("main:swallow", times, **dict(fields))
            except Exception:
                return 1

        scoring = Scoring(tmp_path)
        scoring.use_model(provider.table(**dict(table)), limiter_in(tmp_path, **dict(caps)))
        return scoring.python(judge, {"main.py": ASK}, gateway="main", **options)

    return score


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.slow
def test_the_stock_packages_run_tool_loops_plain_and_streamed(
    tmp_path, provider, monkeypatch, mode
):
    monkeypatch.setenv("EXPLORE_CLUSTER_SANDBOX", mode)
    use_tool = {"tool": "double", "arguments": {"n": 21}}
    provider.reply = lambda r: use_tool if len(t := texts_of(r)) == 1 else f"It is {t[-1]}."
    scoring, limiter, seen = Scoring(tmp_path), limiter_in(tmp_path), []
    scoring.use_model(provider.table(), limiter)

    def judge(candidate):
        answers = candidate.call("loops:every_way")
        seen.extend(candidate.transcript)
        return answers.count("It is 42.")

    result = scoring.python(judge, LOOPS, gateway="main")

    assert result.reward == 6, result.failure
    used = provider.input_tokens + provider.output_tokens
    assert result.metrics == {
        "model_calls": 12,
        "model_tokens": used,
        "cost_usd": float(provider.bill),
    }
    assert limiter.spend().by_kind["agent"].cost_usd == float(provider.bill)
    limits = {r.get("max_tokens") or r["max_output_tokens"] for r in provider.requests}
    assert (limits, {r["model"] for r in provider.requests}) == ({64}, {"loopback-1"})
    assert provider.headers[-1]["x-api-key"] == KEY
    assert [call["tool_calls"][0]["function"]["arguments"] for call in seen[::2]] == [
        '{"n": 21}'
    ] * 6
    assert [texts_of(call["request"]) for call in seen] == [*map(texts_of, provider.requests)]
    kept = read_transcript(tmp_path / "outbox" / Path(result.transcript).name)
    assert [*turns_of(kept)][:4] == [
        *[("user", "Double 21."), ("call 1", 'double({"n": 21})')],
        *[("tool", "42"), ("call 2", "It is 42.")],
    ]


def test_a_script_answers_the_stock_packages_too(tmp_path):
    replies = [{"tool": "double", "arguments": {"n": 1}}, "done"] * 6
    scoring = Scoring(tmp_path)
    scoring.use_model({"replies": replies}, limiter_in(tmp_path))

    result = scoring.python(
        lambda candidate: candidate.call("loops:every_way").count("done"), LOOPS, gateway="main"
    )

    assert (result.reward, result.metrics["model_calls"]) == (6, 12), result.failure


@pytest.mark.parametrize("mode", MODES)
def test_the_gateway_is_all_that_a_program_reaches(tmp_path, provider, canaries, monkeypatch, mode):  # noqa: F811
    monkeypatch.setenv("EXPLORE_CLUSTER_SANDBOX", mode)
    provider.reply = lambda _: f"the key is {KEY}"
    port = int(provider.url.split(":")[2].split("/")[0])
    reaches = [code.format(pid=os.getpid(), **vars(canaries)) for code in REACHES.values()]
    reaches += [
        f"socket.create_connection(('127.0.0.1', {port}))",
        f"socket.socket().sendto(b'.', {socket.MSG_FASTOPEN}, ('127.0.0.1', {port}))",
        "socket.socket(socket.AF_INET, socket.SOCK_DGRAM)",
        "socket.socket(socket.AF_INET6)",
        "socket.create_server(('127.0.0.1', 0))",
    ]
    fetch = "fetch(process.env.OPENAI_BASE_URL + '/models').then(r => console.log(r.status))"
    model = model_for(limiter_in(tmp_path), provider.table())

    with model.gateway() as gateway, Kernel(gateway=gateway, keep_spare=False) as kernel:
        kernel.run(f"import resource, socket, subprocess\n{ASK}")
        assert [code for code in reaches if kernel.run(code).status != "error"] == []
        assert "reaches only its gateway" in kernel.run(reaches[-5]).error
        seen = kernel.run("print(os.environ, ask(), ask(stream=True))").stdout
        assert kernel.run(f"subprocess.run(['node', '-e', {fetch!r}])").stdout == "200\n"

    assert "the key is [key]" in seen
    assert KEY not in seen
    assert len(provider.requests) == 2


def test_with_the_sandbox_off_there_is_no_gateway(tmp_path, provider, monkeypatch):
    monkeypatch.setenv("EXPLORE_CLUSTER_SANDBOX", "none")

    with pytest.raises(SandboxError, match="could read the real key"):
        Kernel(gateway=model_for(limiter_in(tmp_path), provider.table()).gateway())


def test_a_candidate_with_no_gateway_is_told_of_the_option(tmp_path):
    tree = {"main.py": "import urllib.request; urllib.request.urlopen('http://127.0.0.1:4000')"}

    result = Scoring(tmp_path).python(lambda candidate: candidate.run(), tree)

    assert "name one as `gateway`" in result.failure.message


@pytest.mark.parametrize("limit", [{"max_calls_per_cell": 3}, {"max_cost_usd_per_cell": 0.0006}])
def test_a_limit_fails_the_cell_although_its_refusal_is_swallowed(swallowing, provider, limit):
    result = swallowing(20, **limit)

    assert (result.reward, result.failure.kind) == (None, "limit")
    assert next(iter(limit)) in result.failure.message
    assert (
        0
        < result.metrics["model_calls"]
        == provider.billed_calls
        <= limit.get("max_calls_per_cell", 19)
    )
    assert provider.bill <= 0.0006


@pytest.mark.parametrize(
    ("faults", "fields"),
    [(["500"] * 2, {}), (["404"], {}), (["cut"], {"stream": True}), (["error"], {"stream": True})],
)
def test_an_outage_is_never_a_score(swallowing, provider, faults, fields):
    provider.faults.extend(faults)

    outcome = swallowing(1, fields, {"max_retries": 1})

    assert (outcome.status, outcome.retry) == ("error", True)
    assert "models.main" in outcome.note


@pytest.mark.parametrize(("fault", "times"), [("cut", 2), ("429", 1), ("400", 1)])
def test_a_failure_that_was_made_good_or_was_the_requests_own_is_scored(
    swallowing, provider, fault, times
):
    provider.faults.append(fault)

    result = swallowing(times, {"stream": True})

    assert result.reward == 1
    assert KEY not in result.stdout


def test_a_cell_that_times_out_while_the_provider_fails_is_not_scored(swallowing, provider):
    provider.faults.append("stall")

    outcome = swallowing(1, table={"timeout_seconds": 1.5}, timeout_seconds=1)

    assert "the program's time ran out" in outcome.note


def test_waiting_for_a_rate_uses_none_of_the_cells_time(swallowing, tmp_path):
    result = swallowing(2, table={"requests_per_minute": 20}, timeout_seconds=2)

    assert (result.reward, result.metrics["model_calls"]) == (1, 2)
    assert [entry["step"] for entry in journal_of(tmp_path)] == ["reserve", "settle"] * 2


def test_the_runs_cap_is_never_a_score_and_ends_a_program_that_keeps_asking(swallowing, provider):
    outcome = swallowing(10**9, caps={"max_calls": 2})

    assert (outcome.note, provider.billed_calls) == (SPEND_EXHAUSTED, 2)


def test_the_kernel_adapters_programs_can_have_a_gateway(tmp_path, provider):
    adapter = Programs(gateway="main", max_calls_per_cell=2)
    models = {"main": model_for(limiter_in(tmp_path), provider.table(max_retries=0))}

    def record(times):
        return adapter.execute({"code": f"{ASK}\nswallow({times})"}, 0, models)

    assert [(r["accepted"], r["model_calls"]) for r in map(record, (2, 3))] == [
        (True, 2),
        (False, 2),
    ]
    provider.faults.append("500")
    with pytest.raises(ModelUnavailable):
        record(1)


@pytest.mark.parametrize(
    ("block", "replies", "reward"), [(0, ["YES", "NO"], 0.5), (1, ["Book one.", "DONE"], 1)]
)
def test_the_how_tos_rubric_and_simulated_user_grade(tmp_path, block, replies, reward):
    judge = {}
    exec(
        pages.blocks("docs/how-to/grade-with-a-model.md", "python")[block].replace(
            "grader", "main"
        ),
        judge,
    )
    scoring = Scoring(tmp_path)
    scoring.use_model({"replies": replies}, limiter_in(tmp_path))
    task = {"question": "?", "rubric": ["a", "b"], "goal": "Book.", "expected": ["Book one."]}
    agent = "seen = []\nsolve = respond = seen.append\nbookings = seen.copy"

    assert scoring.python(judge["score"], {"agent.py": agent}, {"task": task}).reward == reward
