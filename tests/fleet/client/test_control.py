"""Watching and steering runs and nodes, as an operator does."""

import os
import signal
from datetime import UTC, datetime, timedelta

import psutil
import pytest

from explore_cluster import load_run
from explore_cluster.fleet.client import control
from tests.support.lab import items
from tests.support.operating import Operator, new_fleet
from tests.support.waiting import wait_for

SWEEP = {"planner": "sweep", "budget_minutes": 60, "max_epochs": 1}


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with new_fleet(tmp_path_factory.mktemp("fleet")) as fleet:
        fleet.nodes("solo")
        yield fleet


@pytest.fixture
def operator(fleet, lab):
    with Operator(lab, fleet.server.url) as operator:
        yield operator


def wait_to_end(pid):
    wait_for(lambda: not psutil.pid_exists(pid), f"process {pid} to end")


def traces_of_runs(server):
    lasting = ("xc:fleet", "xc:node", "xc:idle:", "xc:probe:", "xc:celery:_kombu.binding")
    return [key for key in server.keys() if not key.startswith(lasting)]  # noqa: SIM118


def test_status_and_explain_say_what_runs_what_waits_and_what_happened(lab, operator):
    lab.experiment(items(3, gate="go", concurrency_keys=["[bold]db"]), name="look")
    result = operator.start_run()
    lab.trace.wait_for_starts()
    wait_for(lambda: operator.status().runs[0].expected_finish, "the first report")

    status = lab.cli("status", "--json").json
    (node,), (queue,), (holder,), (run,) = (
        status[part] for part in ("nodes", "queues", "key_holders", "runs")
    )
    assert {"name": "solo", "slots": 1, "queues": ["default"], "state": "live"}.items() <= (
        node.items()
    )
    assert (queue["waiting"], queue["running"], status["quarantined_keys"]) == (2, 1, [])
    assert (holder["key"], holder["item"], holder["node"]) == ("[bold]db", "i0", "solo")
    left = datetime.fromisoformat(run["expected_finish"]) - datetime.now(UTC)
    assert timedelta(minutes=55) < left < timedelta(minutes=61)
    assert operator.why("i0").startswith("running on node solo for")
    by_id = lab.cli("explain", run["run_id"], "i2").stdout
    assert "waits for key [bold]db, which item i0 holds on node solo" in by_id

    watch = lab.start("status", "run", "--watch")
    wait_for(lambda: watch.stdout.count("[bold]db") >= 2, "two refreshes")
    lab.trace.open_gate("go")
    result()
    assert watch.finish().stdout.strip().splitlines()[-1].startswith(f"Run {run['run_id']}: passed")
    assert "epoch 1: ok on solo" in lab.cli("explain", "run", "i2").stdout


def test_a_new_run_shares_the_fleet_with_an_older_runs_backlog(fleet, lab, operator):
    lab.experiment(items(12, gate="go", sleep=0.01), "old.toml", arms={"old": SWEEP})
    lab.experiment(items(3, sleep=0.01), "new.toml", arms={"new": SWEEP})
    old = operator.start_run("old.toml", "old")
    lab.trace.wait_for_starts()
    new = operator.start_run("new.toml", "new")
    wait_for(lambda: operator.status().queues[0].waiting == 14, "both backlogs")
    wait_for(lambda: len(fleet.fleet().nodes["solo"].accepts) == 2, "the node to accept both runs")

    lab.trace.open_gate("go")
    old()
    new()

    assert [start["arm"] for start in lab.trace.starts()][-4:] == 4 * ["old"]


def test_a_paused_run_starts_nothing_and_spends_no_budget_until_it_is_unpaused(lab, operator):
    lab.experiment(items(3, gate="go"))
    result = operator.start_run()
    lab.trace.wait_for_starts()

    lab.cli("pause", "run")
    lab.trace.open_gate("go")
    wait_for(lambda: operator.status().runs[0].tracks[0].units_done == 1, "the running unit")
    operator.wait_for_reason("the run is paused")
    before = operator.status().runs[0]
    lab.experiment([{"item_id": "other"}], "other.toml")
    operator.run("other.toml", "other")

    (after,) = operator.status().runs
    assert (after.status, after.minutes_left) == ("paused", before.minutes_left)
    assert operator.why("i1") == "waits because the run is paused"
    assert [start["item"] for start in lab.trace.starts()] == ["i0", "other"]
    lab.cli("unpause", "run")
    assert [record["attempt"] for record in result().records()] == [1, 1, 1]


def test_cancel_kills_running_units_and_exits_3_and_the_run_resumes(lab, operator):
    lab.experiment([{"item_id": "quick"}, *items(2, gate="go")])
    run = lab.start_run()
    runner = lab.trace.wait_for_starts(item="i0")["pid"]

    lab.cli("cancel", "run")

    assert run.finish(3).json["status"] == "aborted"
    assert "To resume, run: explore-cluster run" in run.stderr
    wait_to_end(runner)
    lab.trace.open_gate("go")
    operator.run()
    assert len(lab.trace.starts(item="quick")) == 1
    operator.run("experiment.toml", "undisturbed")
    assert lab.outcome() == lab.outcome("undisturbed")


def test_status_says_why_a_run_failed_and_explain_starts_at_the_adapters_own_line(lab, operator):
    lab.experiment(items(1, do="raise"), arm={"max_epochs": 2, "persistent_failure_epochs": 1})
    operator.start_run()()

    said = lab.cli("status", "run").stdout

    assert ": failed\nError: arm main had nothing but errors" in said
    trace = lab.cli("explain", "run", "i0").stdout.partition("most recent call last):\n")[2]
    assert "scripted.py" in trace.splitlines()[0]


def test_a_finished_run_leaves_nothing_in_redis(fleet, lab, operator):
    kept = {"artifacts": {"code": str(lab.folder / "scripted.py")}}
    work = [*items(5, concurrency_keys=["a", "b"], record=kept), {"item_id": "x", "do": "flake"}]
    lab.experiment(work, arm={"max_epochs": 3}, replicates=2)

    assert len(operator.run()) == 36
    assert traces_of_runs(fleet.server) == []


def test_an_abandoned_run_can_be_cleared_and_still_resumes(fleet, lab, operator):
    lab.experiment(items(3, gate="go"))
    run = lab.start_run()
    runner = lab.trace.wait_for_starts()["pid"]
    assert "has a live coordinator" in lab.cli("clear", "run", status=2).stderr

    run.signal(signal.SIGKILL)
    operator.wait_for_reason("explore-cluster clear")
    assert "has no coordinator; once resumed" in lab.cli("unpause", "run").stdout
    lab.cli("clear", operator.status().runs[0].run_id)

    wait_to_end(runner)
    assert traces_of_runs(fleet.server) == []
    lab.trace.open_gate("go")
    assert len(operator.run()) == 3


def test_a_detached_run_outlives_its_terminal(lab, operator):
    lab.experiment(items(2, gate="go"))

    launcher = lab.run("--detach")

    assert os.getsid(launcher.json["pid"]) != launcher.pid
    with pytest.raises(ProcessLookupError):
        os.killpg(launcher.pid, signal.SIGHUP)
    lab.trace.wait_for_starts()
    lab.trace.open_gate("go")
    log = lab.folder / launcher.json["log"]
    wait_for(lambda: "passed" in log.read_text(), "the result in the log")
    assert load_run(lab.folder / "run").status == "passed"


def test_detach_reports_bad_input_in_the_foreground(lab, operator):
    lab.experiment(items(1), adapter="scripted:Missing")

    assert "Missing" in lab.run("--detach", status=2).json["error"]


def test_a_drain_lets_units_finish_and_lasts_across_restarts_until_it_is_lifted(lab, operator):
    node = lab.start_node("rig", "--owns", "arm")
    operator.wait_for_node("rig")
    lab.experiment(items(3, gate="go", concurrency_keys=["arm"]))
    result = operator.start_run()
    lab.trace.wait_for_starts()

    drain = lab.start("drain", "rig", "--wait")
    drain.wait_to_say("Waiting for 1 unit on node rig")
    assert operator.node("rig").state == "draining"
    lab.trace.open_gate("go")
    assert drain.finish().stdout == "Node rig is drained.\n"
    assert len(lab.trace.spans()) == 1

    node.signal(signal.SIGTERM)
    node.finish()
    node = lab.start_node("rig", "--owns", "arm")
    node.wait_to_say('"ready"')
    operator.wait_for_reason("it is drained; run: explore-cluster undrain rig")
    assert len(lab.trace.starts()) == 1
    lab.cli("undrain", "rig")

    assert [(r["node"], r["attempt"]) for r in result().records()] == 3 * [("rig", 1)]
    node.signal(signal.SIGTERM)
    node.finish()
    control.forget_node(operator.store, "rig")


def test_a_node_that_was_undrained_while_stopped_comes_back_live(fleet, lab, operator):
    node = lab.start_node("spare")
    operator.wait_for_node("spare")
    control.drain(operator.store, "spare", True)
    node.wait_to_say("drained by an operator")
    node.signal(signal.SIGTERM)
    node.finish()

    control.drain(operator.store, "spare", False)
    fleet.server.client.hdel("xc:fleet", "swept")
    wait_for(lambda: fleet.server.client.hexists("xc:fleet", "swept"), "a sweep of silent nodes")
    node = lab.start_node("spare")

    operator.wait_for_node("spare", "live")
    node.signal(signal.SIGTERM)
    node.finish()


def test_sigterm_drains_a_node_and_a_second_one_stops_it(lab, operator):
    node = lab.start_node("leaver", "--queue", "own", slots=2)
    gates = ["first", "never", "first"]
    lab.experiment([i | {"gate": g} for i, g in zip(items(3, queue="own"), gates, strict=True)])
    operator.start_run()
    stuck = lab.trace.wait_for_starts(item="i1")["pid"]
    lab.trace.wait_for_starts(item="i0")

    node.signal(signal.SIGTERM)
    operator.wait_for_node("leaver", "draining")
    lab.trace.open_gate("first")
    wait_for(lambda: operator.node("leaver").busy == 1, "the first unit to finish")
    assert [span["item"] for span in lab.trace.spans()] == ["i0"]
    assert node.process.poll() is None

    node.signal(signal.SIGTERM)
    node.finish()
    wait_to_end(stuck)
    assert lab.trace.starts(item="i2") == []
    (queue,) = (queue for queue in operator.status().queues if queue.name == "own")
    assert (queue.waiting, queue.running) == (2, 0)


def test_a_mistyped_name_is_bad_input_with_a_suggestion(lab, operator):
    assert 'did you mean "solo"?' in lab.cli("drain", "sola", status=2).stderr
    assert "has no unfinished run nothing" in lab.cli("pause", "nothing", status=2).stderr
