import json

import pytest

from explore_cluster.base.errors import InputError
from tests.support.limiter import journal_of
from tests.support.provider import Provider
from tests.support.replays import listed, replayed
from tests.support.server import free_port


def last_by_name(request):
    asked = json.loads(request["messages"][-1]["content"])
    crew = list(asked["deaths"])[-asked["size"] :]
    return f'Not ["a"], I think.\n```json\n{json.dumps({"crew": crew})}\n```'


@pytest.fixture
def provider(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    with Provider() as started:
        started.reply = last_by_name
        yield started


def decide(folder, table, run_dir="out", **fields):
    """A first crew and one rebuild. Returns what `selector.json` then holds."""
    usual = {"policy": "agent", "backend": "model", "events": listed("1 kill d, 2 kill a")}
    replayed(folder, run_dir, models={"selector": table}, **usual | fields)
    return json.loads((folder / run_dir / "selector.json").read_bytes())


def sources(kept):
    return [decision["source"] for decision in kept["decisions"]]


def test_the_model_chooses_at_temperature_0_with_the_seed_and_its_calls_are_journalled(
    tmp_path, provider
):
    kept = decide(tmp_path, provider.table(temperature=0.9))

    assert [each["choice"] for each in kept["decisions"]] == [["c", "d"], ["b", "c"]]
    assert kept["decisions"][1]["state"]["deaths"] == {"a": 0, "b": 0, "c": 0}
    assert sources(kept) == ["model", "model"]
    assert {(each["temperature"], each["seed"]) for each in provider.requests} == {(0, 7)}
    schema = provider.requests[1]["response_format"]["json_schema"]["schema"]
    assert schema["properties"]["crew"]["items"]["enum"] == ["a", "b", "c"]
    steps = [(entry["step"], entry["kind"]) for entry in journal_of(tmp_path / "out")]
    assert steps == [("reserve", "selector"), ("settle", "selector")] * 2


def test_a_decision_is_cached_for_its_seed_state_and_model_alone(tmp_path, provider):
    first = decide(tmp_path, provider.table())

    again = decide(tmp_path, provider.table(), "again")

    assert (sources(again), len(provider.requests)) == (["cache", "cache"], 2)
    assert again["events_sha256"] == first["events_sha256"]
    assert "cache" not in sources(decide(tmp_path, provider.table(), "seed", seed=8))
    assert "cache" not in sources(decide(tmp_path, provider.table(model="other"), "model"))
    other_state = decide(tmp_path, provider.table(), "state", events=listed("1 kill c"))
    assert sources(other_state) == ["cache", "model"]
    provider.digest = "0123"
    assert "cache" not in sources(decide(tmp_path, provider.table(), "weights"))


@pytest.mark.parametrize(
    ("trouble", "reason"),
    [
        ("wrong", "the answer is no crew, as 'z' is not among the live nodes"),
        ("wordy", "the answer is no crew, as it is not a list of names"),
        ("slow", "no reply within timeout_seconds = 0.2"),
        ("absent", "cannot connect"),
        ("capped", "reached its cap"),
    ],
)
def test_a_model_in_trouble_falls_back_says_so_and_is_not_cached(
    tmp_path, provider, caplog, trouble, reason
):
    table, fields = provider.table(), {"events": []}
    if trouble == "absent":
        table["base_url"] = f"http://127.0.0.1:{free_port()}/v1"
    elif trouble == "slow":
        provider.faults.append("trickle")
        fields["timeout_seconds"] = 0.2
    elif trouble == "capped":
        fields["spend"] = {"max_calls": 0}
    else:
        provider.reply = lambda _: '["a", "z"]' if trouble == "wrong" else "I cannot decide."

    (decision,) = decide(tmp_path, table, **fields)["decisions"]

    assert (decision["source"], decision["choice"]) == ("fallback", ["a", "b"])
    assert reason in decision["reason"]
    assert f"falls back to the heuristic: {decision['reason']}" in caplog.text
    assert not (tmp_path / "cache").exists()


def test_a_confirmatory_replay_refuses_a_model_unless_its_weights_are_pinned(tmp_path, provider):
    with pytest.raises(InputError, match=r"cannot be pinned.*a confirmatory run refuses it"):
        decide(tmp_path, provider.table(), confirmatory=True)
    assert provider.requests == []
    assert decide(tmp_path, provider.table(), "loose")["provenance"]["exploratory"]

    provider.digest = "0123"
    provenance = decide(tmp_path, provider.table(), confirmatory=True)["provenance"]

    assert (provenance["weights_digest"], provenance["exploratory"]) == ("0123", False)


def test_weights_that_change_under_a_pin_are_not_asked(tmp_path, provider):
    def reply_and_swap(request):
        provider.digest = "4567"
        return last_by_name(request)

    provider.digest, provider.reply = "0123", reply_and_swap

    kept = decide(tmp_path, provider.table())

    assert sources(kept)[:2] == ["model", "fallback"]
    assert "no longer reports weights 0123" in kept["decisions"][1]["reason"]
    assert len(provider.requests) == 1
