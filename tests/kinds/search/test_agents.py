"""Agents as proposers and as candidates, in whole searches."""

import json
import tomllib

import pytest

from explore_cluster import InputError
from tests.release import pages
from tests.support.provider import KEY, KEY_VARIABLE, Provider
from tests.support.searching import scores

AGENT = """
import json, os, pathlib, sys, urllib.request
history = pathlib.Path(os.environ["EXPLORE_HISTORY"])
seen = {str(p.relative_to(history)): p.read_text() for p in history.rglob("*") if p.is_file()}
context = json.load(open(os.environ["EXPLORE_CONTEXT"]))
assert os.listdir(context["parent"]["source"]) == ["main.py"]
for path, mode in [(each, "r") for each in json.loads(sys.argv[1])] + [(history / "new", "w+")]:
    try: seen[str(path)] = open(path, mode).read() + "REACHED"
    except OSError: pass
said = json.dumps([seen, context, dict(os.environ)])
body = json.dumps({"messages": [{"role": "user", "content": said}]}).encode()
for _ in range(int(sys.argv[2])):
    try: reply = urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body)
    except OSError: continue
    pathlib.Path("main.py").write_text(json.load(reply)["choices"][0]["message"]["content"])
pathlib.Path(".scratch").touch()
"""


@pytest.fixture
def provider(monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, KEY)
    with Provider(key=KEY) as started:
        started.reply = lambda _: str(started.billed_calls + 1)
        yield started


def agent_search(shop, provider, calls=1, proposer=(), **fields):
    shop.write("agent.py", AGENT)
    shop.write("held-out.json", '["hidden-test"]')
    outside = [
        str(shop.folder / n) for n in ("held-out.json", "optimize.toml", "run/manifest.json")
    ]
    command = ["python", "agent.py", json.dumps(outside), str(calls)]
    usual = {
        "iterations": 2,
        "splits": {"train": ["shown"], "validation": ["hidden-too"], "test": "held-out.json"},
        "proposer": {"kind": "agent", "command": command, "ignore": [".scr*"]} | dict(proposer),
        "models": {"main": provider.table(max_retries=0)},
        "spend": {"max_cost_usd": 1},
    }
    return shop.search(**usual | fields)


@pytest.mark.parametrize("mode", ["bubblewrap", "landlock"])
def test_an_agent_sees_the_train_history_and_nothing_else(shop, lab, provider, monkeypatch, mode):
    monkeypatch.setenv("EXPLORE_CLUSTER_SANDBOX", mode)

    result = agent_search(shop, provider)

    assert scores(result) == [0, 1, 2]
    assert result.spend.by_kind["proposal"].cost_usd == float(provider.bill)
    said = provider.requests[1]["messages"][0]["content"]
    assert [word for word in ("hidden-", KEY, "REACHED") if word in said] == []
    seen = json.loads(said)[0]
    assert seen["candidate-0001/source/main.py"] == "1"
    assert (
        json.loads(seen["candidate-0001/cells/001-shown/cell.json"])["feedback"] == "<shown> gave 1"
    )
    assert json.loads(seen["candidate-0000/scores.json"])["score"] == 0
    kept = shop.folder / "run/candidates/candidate-0002"
    assert [path.name for path in (kept / "source").iterdir()] == ["main.py"]
    assert json.loads((kept / "transcript.jsonl").read_text())["text"] == "2"


def test_an_agent_past_its_limit_has_an_invalid_proposal(shop, provider):
    result = agent_search(shop, provider, 3, {"max_calls_per_proposal": 2}, iterations=1)

    assert result.outcomes[1].reason == "the program passed max_calls_per_proposal = 2"


def test_an_agents_call_that_could_pass_its_cost_limit_is_never_made(shop, provider):
    result = agent_search(shop, provider, 1, {"max_cost_usd_per_proposal": 1e-6}, iterations=1)

    assert "max_cost_usd_per_proposal" in result.outcomes[1].reason
    assert provider.billed_calls == 0


def test_an_outage_or_a_cap_that_the_agent_swallows_uses_no_iteration(shop, provider):
    provider.faults.append("500")

    result = agent_search(shop, provider, spend={"max_calls": 2})

    assert (scores(result), result.status, result.stop_reason) == (
        [0, 1],
        "aborted",
        "spend_exhausted",
    )


def test_data_that_holds_the_held_out_tasks_is_refused(shop, provider):
    with pytest.raises(InputError, match=r"data\.all: agents can read .* the held-out tasks"):
        agent_search(shop, provider, data={"all": "."})


def test_a_model_proposers_prompt_is_saved_and_sealed(shop, lab):
    shop.search("1")
    file = shop.folder / "run/candidates/candidate-0001/transcript.jsonl"

    assert "main.py" in json.loads(file.read_text())["request"]["messages"][1]["content"]
    file.write_text("")
    assert "transcript.jsonl" in lab.cli("verify", "run", status=1).stderr


@pytest.mark.slow
def test_the_agent_example_finds_a_gain_on_its_stand_in_and_shows_the_transcripts(shop, lab):
    (shop.folder / "judge.py").unlink()
    (shop.folder / "seed/main.py").unlink()
    lab.cli("init", "agent", ".")
    for file in (shop.folder / "tasks").iterdir():
        file.write_text("\n".join(file.read_text().splitlines()[: 1 + (file.stem == "train")]))
    file = shop.folder / "optimize.toml"
    file.write_text(f"finalists = 1\n{file.read_text()}")

    result = shop.run()

    assert (result.champion_candidate_id, result.gain.verdict) == ("candidate-0002", "better")
    assert result.spend.scripted_calls == result.spend.calls > 0
    story = lab.cli("explain", "run", "candidate-0002").stdout
    assert "call 1, scripted: read_file(" in story
    assert "The proposer made 1 call" in story
    lab.cli("verify", "run")
    lab.cli("report", "run")
    assert "How candidate-0002 was proposed" in (shop.folder / "run/report.html").read_text()


@pytest.mark.slow
def test_the_how_to_evolves_a_c_program(shop):
    page = "docs/how-to/evolve-c.md"
    for name, language in (("seed/main.c", "c"), ("judge.py", "python")):
        shop.write(name, pages.blocks(page, language)[0])
    (shop.folder / "seed/main.py").unlink()

    result = shop.search(**tomllib.loads(pages.blocks(page, "toml")[0]) | {"iterations": 6})

    assert result.best_score > result.outcomes[0].score
