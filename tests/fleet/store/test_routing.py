"""Which node a unit goes to, and what is said when there is none."""

import re
import shlex
import signal

import pytest

from tests.support.lab import items
from tests.support.operating import Operator, new_fleet
from tests.support.waiting import wait_for


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with new_fleet(tmp_path_factory.mktemp("fleet")) as fleet:
        fleet.start_node("plain")
        fleet.start_node("rig", "--queue", "default", "--queue", "gpu", "--owns", "arm:left")
        fleet.wait_for_node("plain")
        fleet.wait_for_node("rig")
        yield fleet


@pytest.fixture
def operator(fleet, lab):
    with Operator(lab, fleet.server.url) as operator:
        yield operator


def follow_advice(lab, reason):
    """Run the `worker` command that a message ends with."""
    return lab.start(*shlex.split(re.search("explore-cluster (worker .*)", reason)[1]))


def test_a_unit_runs_only_on_a_node_that_joined_its_queue(lab, operator):
    lab.experiment(items(12, queue="gpu", sleep=0.02))

    assert [record["node"] for record in operator.run()] == 12 * ["rig"]


def test_an_owned_key_pins_its_units_while_the_others_go_elsewhere(lab, operator):
    pinned = items(4, concurrency_keys=["arm:left"], gate="go")
    lab.experiment([*pinned, {"item_id": "free", "family": "free"}])
    result = operator.start_run()

    first = lab.trace.wait_for_starts(keys=["arm:left"])["item"]
    assert lab.trace.wait_for_starts(item="free")["node"] == "plain"
    assert operator.why("i3") == f"waits for key arm:left, which item {first} holds on node rig"
    lab.trace.open_gate("go")

    assert [record["node"] for record in result().records()] == [*4 * ["rig"], "plain"]


def test_a_second_node_cannot_own_a_live_nodes_key(lab, operator):
    short_wait = {"EXPLORE_CLUSTER_LEASE_SECONDS": "1"}

    thief = lab.start_node("thief", "--owns", "arm:left", environment=short_wait).finish(2)

    assert re.search(r"node rig \(pid \d+ on .*\) already owns arm:left", thief.stderr)
    assert operator.node("thief") is None


def test_a_unit_that_no_node_can_run_names_the_command_that_lets_it_run(lab, operator):
    lab.experiment([{"item_id": "odd", "queue": "wet lab"}, *items(1)])
    run = lab.start_run()

    run.wait_to_say("--name NAME")
    assert "Waiting: no node can run queue wet lab" in run.stderr
    assert operator.why("odd").startswith("waits: no node can run queue wet lab")
    node = follow_advice(lab, run.stderr)

    run.finish()
    assert (lab.records()[0]["node"], lab.records()[0]["attempt"]) == ("NAME", 1)
    node.signal(signal.SIGTERM)
    node.finish()


def test_units_pinned_to_a_stopped_node_wait_for_it_until_it_is_forgotten(lab, operator):
    owner = lab.start_node("bench", "--owns", "scope", "--owns", "lamp")
    operator.wait_for_node("bench")
    assert "is alive" in lab.cli("forget", "bench", status=2).stderr
    owner.signal(signal.SIGTERM)
    owner.finish()
    lab.experiment(items(1, concurrency_keys=["scope"]))
    result = operator.start_run()

    reason = operator.wait_for_reason("scope belongs to node bench")
    assert reason.endswith("--queue default --name bench --owns lamp --owns scope")
    assert lab.trace.starts() == []
    lab.cli("forget", "bench")

    assert result().status == "passed"
    assert operator.node("bench") is None


def test_a_node_that_fails_what_others_pass_is_benched_until_it_is_undrained(lab, operator):
    lab.experiment(items(4, do="flake", on=["plain"], sleep=0.02), arm={"max_epochs": 1000})
    result = operator.start_run()

    operator.wait_for_node("plain", "benched")
    # The unit that it holds at this moment may yet fail there.
    wait_for(lambda: operator.node("plain").busy == 0, "its last unit")
    tried, passed = (len(lab.trace.starts(node=name)) for name in ("plain", "rig"))
    lab.trace.wait_for_starts(passed + 12, node="rig")
    assert len(lab.trace.starts(node="plain")) == tried
    assert "Node plain is benched" in lab.cli("status").stdout
    assert {record["execution_status"] for record in lab.records()} == {"ok"}

    lab.cli("cancel", "run")
    assert result().status == "aborted"
    assert lab.cli("undrain", "plain", "--json").json == {"node": "plain", "state": "live"}


def test_a_dry_run_names_the_eligible_nodes_and_the_time_and_leaves_nothing(fleet, lab, operator):
    lab.experiment(items(2, queue="gpu"), replicates=3, arm={"budget_minutes": 20})

    forecast = lab.run("--dry-run").json

    assert forecast["total_minutes"] == 60
    assert {node["name"]: node["reason"] for node in forecast["nodes"]} == {
        "plain": "it has not joined queue gpu",
        "rig": None,
    }
    assert forecast["waiting"] == []
    assert not (lab.folder / "run").exists()
    assert lab.trace.starts() == []
    assert [key for key in fleet.server.keys() if "dry-run" in key] == []  # noqa: SIM118
