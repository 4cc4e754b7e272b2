import itertools
import json
from signal import SIGKILL

import pytest

from explore_cluster import load_run
from explore_cluster.base.errors import DamagedRunError, InputError
from explore_cluster.crews.log import read_crew_log
from explore_cluster.crews.replay import replay
from explore_cluster.crews.scenario import read_scenario
from explore_cluster.drill.injector import DrillSetup
from explore_cluster.drill.schedule import FaultKind, draw_schedule
from explore_cluster.drill.trial import run_trial
from explore_cluster.fleet.client import control
from explore_cluster.fleet.store.address import Address
from explore_cluster.fleet.store.connection import Store
from explore_cluster.kinds.arms.definition import ArmsDefinition
from explore_cluster.kinds.arms.report.replicates import stored_replicates
from explore_cluster.reports.report import write_report
from explore_cluster.reports.verify import verify
from explore_cluster.runs.storage.directory import RunDirectory
from tests.support.lab import LEASE_SECONDS, items
from tests.support.pages import ParsedPage
from tests.support.provider import Provider
from tests.support.replays import replayed
from tests.support.waiting import wait_for

ENDLESS = "endless:Endless"


def endless(lab, crews, **fields):
    """An experiment whose arms go on until the gate "end" opens."""
    lab.write(
        "endless.py",
        "from scripted import Scripted\n"
        "class Endless(Scripted):\n"
        "    def list_seed_items(self):\n"
        "        return [] if (self.trace / 'gate-end').exists() else self.items\n",
    )
    arms = {arm: {"budget_minutes": 60, "crew": crew} for arm, crew in crews.items()}
    return lab.experiment(items(4, sleep=0.3), adapter=ENDLESS, arms=arms, **fields)


def assert_started_within_crews(directory, recording):
    """An arm's units must fit its crews in order, and none may begin before its crew did."""
    for replicate in stored_replicates(directory, directory.read_manifest()):
        stints = list(recording.history.roster.arms[replicate.arm_key].stints)
        starts = sorted((e.began - recording.began, e.node) for _, e in replicate.entries())
        for began, node in starts:
            stints = list(itertools.dropwhile(lambda stint, n=node: n not in stint.crew, stints))
            assert stints, f"{node} is in no later crew"
            assert stints[0].since <= began


def test_under_seeded_churn_crews_stay_whole_and_apart_and_a_replay_gives_them_again(
    lab, monkeypatch
):
    monkeypatch.setenv("EXPLORE_CLUSTER_LEASE_SECONDS", str(LEASE_SECONDS))
    crews = {"pair": {"size": 2, "policy": "random"}, "lone": {"size": 1, "policy": "agent"}}
    setup = DrillSetup(endless(lab, crews, arms_together=True), (), [ENDLESS], 4, slots=2)
    faults = draw_schedule(2, [FaultKind.KILL_NODE], setup.nodes, count=3, between=(0, 9), lease=2)
    directory = RunDirectory(lab.folder / "run")

    def end_once_every_node_is_back_and_each_arm_has_moved(_):
        recording = read_crew_log(directory)
        kills = [event for event in recording.events if event.kind == "kill"] if recording else []
        if len(kills) >= len(faults) and len(recording.history.roster.live) == 4:
            used = {(start["arm"], start["node"]) for start in lab.trace.starts()}
            if used >= {(arm, node) for node, arm in recording.history.roster.arm_of.items()}:
                lab.trace.open_gate("end")

    run_trial(setup, directory.path, faults, end_once_every_node_is_back_and_each_arm_has_moved)

    result, recording = load_run(directory.path), read_crew_log(directory)
    assert result.status == "passed"
    assert all(crew.drops and crew.every_drop_rebuilt for crew in result.crews)
    assert_started_within_crews(directory, recording)
    for one, other in itertools.combinations(lab.trace.spans(), 2):
        if one["node"] == other["node"] and one["arm"] != other["arm"]:
            assert one["until"] <= other["at"] or other["until"] <= one["at"]

    again = lab.cli("crews", "replay", "run", "--run-dir", "again", "--json").json
    kept = json.loads((directory / "selector.json").read_bytes())
    assert again["matches_run"]
    assert again["arms"] == [crew.model_dump() for crew in result.crews]
    assert again["events_sha256"] == kept["events_sha256"]
    what_if = replayed(lab.folder, recorded="run", nodes=None, events=None, size=1)
    assert again["step_seconds"] == what_if.step_seconds == 0.001
    assert [arm.initial_crew for arm in what_if.arms] == [["node-1"], ["node-2"]]

    page = ParsedPage(write_report(directory).report)
    assert {"died", "away", "pair", "lone"} <= set(page.plotted["timeline"])
    assert ["lone", "agent", *result.crews[1].initial_crew] in [
        r[:3] for r in page.rows["timeline"]
    ]
    assert verify(directory).ok
    (directory / "selector.json").write_text(json.dumps(kept | {"seed": 1}))
    with pytest.raises(DamagedRunError, match=r"selector\.json does not agree"):
        verify(directory)


def test_a_crew_waits_at_no_cost_heals_and_survives_a_flush_and_a_resume(lab):
    endless(lab, {"main": {"size": 2, "policy": "static"}})
    server, directory = lab.use_server(), RunDirectory(lab.folder / "run")
    lab.nodes("a", "b", "c", allow=ENDLESS)

    def drain(node, on=True):
        with Store(Address(server.url)) as store:
            store.lease = LEASE_SECONDS
            control.drain(store, node, on)

    def wait_for_work_on_b_and_c():
        for node in "bc":
            lab.trace.wait_for_starts(len(lab.trace.starts(node=node)) + 2, node=node)

    def budget_used():
        since = directory.read_owner().at
        wait_for(lambda: directory.read_owner().at > since + 0.7, "the owner's heartbeat")
        return directory.read_owner().track_seconds

    drain("a")
    first = lab.start_run()
    lab.trace.wait_for_starts(node="b")
    drain("b")
    first.wait_to_say("arm main has no crew, and spends no budget: it needs 2 nodes")
    wait_for(lambda: not any(node.busy for node in lab.fleet().nodes.values()), "survivors to end")
    before, starts = budget_used(), lab.trace.starts()
    assert "has no crew" in lab.cli("status", "run").stdout
    assert (budget_used(), lab.trace.starts()) == (before, starts)

    drain("b", on=False)
    wait_for_work_on_b_and_c()
    server.client.flushall()
    wait_for_work_on_b_and_c()

    drain("a", on=False)  # A crew that was chosen afresh would now have it.
    first.signal(SIGKILL)
    first.finish(-SIGKILL)
    with (directory / "crews.jsonl").open("ab") as file:
        file.write(b'{"event":[9')
    second = lab.start_run()
    wait_for_work_on_b_and_c()
    assert lab.cli("status", "run", "--json").json["runs"][0]["tracks"][0]["crew"] == ["b", "c"]
    assert not (directory / "selector.json").exists()
    lab.trace.open_gate("end")

    (crew,) = second.finish().json["crews"]
    assert (crew["drops"], crew["deferred"], crew["every_drop_rebuilt"]) == (1, 1, True)
    assert crew["steps_without_crew"] > 1400
    assert lab.trace.starts(node="a") == []


def test_a_local_cluster_starts_enough_nodes_and_a_slow_model_holds_up_only_its_own_arm(lab):
    lab.environment["XDG_CACHE_HOME"] = str(lab.folder / "cache")
    arm = {"budget_minutes": 60, "max_epochs": 1}
    arms = {
        "plain": arm | {"crew": {"size": 2}},
        "asking": arm | {"crew": {"size": 1, "backend": "model", "timeout_seconds": 200}},
    }
    with Provider() as provider:
        provider.reply = lambda _: '{"crew": ["local-3"]}'
        provider.faults.append("hold")
        models = {"selector": provider.table()}
        lab.experiment(items(4), arms=arms, arms_together=True, models=models)
        run = lab.start_run("--local-slots", 1)
        lab.trace.wait_for_starts(4, arm="plain")
        assert lab.trace.starts(arm="asking") == []
        provider.release()

        result = run.finish().json

    assert {start["node"] for start in lab.trace.starts(arm="asking")} == {"local-3"}
    assert [crew["sources"] for crew in result["crews"]] == [{"policy": 1}, {"model": 1}]
    assert result["spend"]["by_arm"]["asking"]["by_kind"]["selector"]["calls"] == 1
    assert replay(read_scenario(lab.folder / "run"), lab.folder / "again").matches_run


def test_a_confirmatory_run_refuses_an_unpinned_model(lab):
    with Provider() as provider:
        file = lab.experiment(
            items(1),
            arm={"crew": {"size": 1, "backend": "model"}},
            models={"main": provider.table()},
            confirmatory=True,
        )
        with pytest.raises(InputError, match=r"arms\.main\.crew\.backend: .* cannot be pinned"):
            ArmsDefinition(file).prepare(None)
