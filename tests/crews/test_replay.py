import hashlib
import json

import pytest

from explore_cluster.base.errors import InputError
from explore_cluster.runs.tracks import RunFailure
from tests.support.replays import listed, replayed, twelve_nodes, write_replay

CHURN = {"steps": 200, "kill_probability": 0.05, "return_probability": 0.2}


def test_the_command_prints_the_same_hash_as_another_process_and_it_is_of_the_events(lab):
    fields = {"policy": "random", "events": None, "churn": CHURN}
    here = replayed(lab.folder, "here", **fields)

    there = lab.cli("crews", "replay", "replay.toml", "--run-dir", "there", "--json").json

    lines = (lab.folder / "there/events.jsonl").read_bytes()
    assert there["events_sha256"] == here.events_sha256 == hashlib.sha256(lines).hexdigest()
    assert there["rebuilds"] == [rebuild.model_dump() for rebuild in here.rebuilds] != []
    kinds = {json.loads(line)["event"] for line in lines.splitlines()}
    assert kinds == {"churn_kill", "churn_spawn", "rebuild_start", "rebuild_done"}
    assert replayed(lab.folder, "other", **fields, seed=8).events_sha256 != here.events_sha256


def test_selector_json_is_never_overwritten(tmp_path):
    first = replayed(tmp_path)
    path = tmp_path / "out/selector.json"
    written = path.read_bytes(), path.stat().st_ino

    assert replayed(tmp_path) == first
    with pytest.raises(InputError, match="never overwritten"):
        replayed(tmp_path, policy="random")

    assert (path.read_bytes(), path.stat().st_ino) == written
    kept = json.loads(written[0])
    assert (kept["policy"], kept["seed"], kept["size"]) == ("static", 7, 2)
    assert [each["choice"] for each in kept["decisions"]] == [["a", "b"], ["b", "c"]]


@pytest.mark.parametrize("name", ["events.jsonl", "selector.json", "notes.txt"])
def test_a_folder_with_someone_elses_file_is_left_alone(tmp_path, name):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / name).write_text("mine")

    with pytest.raises(InputError, match="holds other files"):
        replayed(tmp_path)

    assert [(p.name, p.read_text()) for p in (tmp_path / "out").iterdir()] == [(name, "mine")]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"events": listed("0 kill aa")}, r'events\[0\].node: unknown node "aa".*mean "a"'),
        ({"events": listed("3 kill a, 1 spawn a")}, r"events\[1\].t: out of order"),
        ({"events": listed("0 die a")}, r"events\[0\].kind: should be 'kill'"),
        ({"size": 0}, "size: should be greater than or equal to 1, not 0"),
        ({"nodes": [*"aba"]}, '"a" stands 2 times'),
        ({"nodes": None}, "nodes: this is required"),
        ({"policy": "statik"}, 'did you mean "static"'),
        ({"policy": "no such:thing"}, "policy: write .* as module:attr"),
        ({"policy": "nowhere:pick"}, "policy: there is no module nowhere"),
        ({"backend": "model"}, 'needs policy = "agent"'),
        ({"policy": "agent", "backend": "model"}, r"no \[models.selector\]"),
        ({"churn": CHURN}, "events and churn are each a schedule"),
        ({"events": None}, "there is no schedule"),
        ({"events": None, "churn": CHURN | {"nodes": {"z": {}}}}, 'churn.nodes: unknown node "z"'),
        ({"events": None, "churn": CHURN | {"steps": 10**12}}, "the limit is 2,000,000"),
        ({"events": None, "nodes": None, "recorded": "."}, "holds no run"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause_and_nothing_is_written(tmp_path, fields, message):
    with pytest.raises(InputError, match=f"replay.toml: .*{message}"):
        replayed(tmp_path, **fields)

    assert not (tmp_path / "out").exists()


def test_the_command_exits_2_on_a_bad_file(lab):
    write_replay(lab.folder, size=0)

    assert "replay.toml: size" in lab.cli("crews", "replay", "replay.toml", status=2).stderr


def test_a_first_crew_waits_for_absent_nodes_and_is_no_rebuild(tmp_path):
    result = replayed(tmp_path, absent=[*"abc"], events=listed("4 spawn b"))

    assert (result.initial_crew, result.rebuilds) == (["b", "d"], [])
    assert result.every_drop_rebuilt


def test_a_users_policy_chooses_and_its_code_is_in_the_provenance(tmp_path):
    (tmp_path / "mine.py").write_text(
        "def last(live, size, seed, deaths, draws): return live[-size:]\n"
        "def twice(live, *_): return [live[0]] * 2\n"
    )

    result = replayed(tmp_path, policy="mine:last", events=listed("1 kill d"))

    assert (result.initial_crew, result.rebuilds[0].crew) == (["c", "d"], ["b", "c"])
    assert json.loads((tmp_path / "out/selector.json").read_bytes())["provenance"]["code_sha256"]
    with pytest.raises(RunFailure, match="mine:twice returned no crew, as it names a node twice"):
        replayed(tmp_path, "bad", policy="mine:twice")


def test_fingerprints_leave_no_name_in_any_file_and_change_no_choice(tmp_path):
    nodes = [f"secret-{n}" for n in range(4)]
    script = {"selector": {"replies": ['["secret-9"]', json.dumps(nodes[2:])]}}
    fields = {"nodes": nodes, "events": listed("1 kill secret-0"), "fingerprints": True}
    fields |= {"policy": "agent", "backend": "model", "models": script}

    hidden = replayed(tmp_path, **fields)

    assert not any(b"secret" in path.read_bytes() for path in (tmp_path / "out").iterdir())
    assert hidden.arms[0].sources == {"fallback": 1, "model": 1}
    assert hidden.rebuilds[0].dropped == hidden.initial_crew[0]
    salted = replayed(tmp_path, "salted", **fields, fingerprint_salt="pepper")
    assert set(salted.initial_crew).isdisjoint(hidden.initial_crew)


def test_over_100_seeds_the_heuristic_drops_least_where_nodes_differ(tmp_path):
    static, random, agent = replayed(tmp_path, seeds=100, **twelve_nodes(3, 6, 9, 12)).comparison

    assert agent.drops < min(static.drops, random.drops)
    assert min(static.extra_drops_interval + random.extra_drops_interval) > 0


def test_over_100_seeds_no_policy_gains_where_nodes_are_alike(tmp_path):
    static, random, agent = replayed(tmp_path, seeds=100, **twelve_nodes()).comparison

    assert [static.drops, random.drops] == pytest.approx([agent.drops] * 2, rel=0.1)
