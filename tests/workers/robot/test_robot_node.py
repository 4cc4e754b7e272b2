"""`worker --robot`, with a real fleet and a stand-in arm."""

import signal
import time

import psutil
import pytest

from explore_workers.robot.physical.operating import order
from tests.support.lab import words_of
from tests.support.robots import BY_FUNCTIONS, is_hold, told, write_profile, write_waving
from tests.support.waiting import wait_for
from tests.support.waving import NAME

KEY = f"robot:{NAME}"
# A lapse disarms the robot, so the lease must outlast any stall of a busy test machine.
LEASE_SECONDS = 5


@pytest.fixture
def lab(lab, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", lab.environment["XDG_STATE_HOME"])
    lab.environment["EXPLORE_CLUSTER_LEASE_SECONDS"] = str(LEASE_SECONDS)
    lab.use_server()
    return lab


def start_node(lab):
    node = lab.start("worker", "--robot", "arm.toml", "--allow", "waving:Waving")
    lab.wait_for_node(NAME, "waiting")
    return node


def start_run(lab, **fields):
    write_waving(lab.folder, **fields)
    return lab.start_run()


def wait_for_note(lab, text):
    def note():
        return lab.fleet().nodes[NAME].waiting or ""

    wait_for(lambda: text in note(), lambda: f"{text!r} in {note()!r}")


def arm_and_wave(lab):
    (lab.folder / "waving").unlink(missing_ok=True)
    order(NAME, "arm")
    wait_for((lab.folder / "waving").exists, "the arm to wave")
    lab.wait_for_node(NAME)


def process_of(node, module):
    """The process that runs a module, and not its keeper."""
    return next(p for p in node.family() if words_of(p)[2:4] == ["-m", module])


def assert_held(lab):
    """The last thing that the arm was told is to stay where it is, and it never lost torque."""
    events = told(lab.folder)
    assert is_hold(events[-1])
    assert "torque off" not in [event["event"] for event in events]
    return events


def test_a_robot_works_only_once_armed_waits_for_people_at_no_cost_and_parks(lab):
    write_profile(lab.folder)
    (lab.folder / "enough").touch()
    node, run = start_node(lab), start_run(lab, item_timeout_seconds=4)
    run.wait_to_say("explore-cluster robot arm")
    (shown,) = lab.cli("status", "--json").json["nodes"]
    assert (shown["slots"], shown["owns"], shown["busy"]) == (1, [KEY], 0)
    assert told(lab.folder) == []

    lab.cli("robot", "arm", "arm.toml")
    wait_for_note(lab, "set the scene for block-in-cup")
    began = time.monotonic()
    status = lab.cli("status").stdout
    assert "needs a person" in status
    assert "explore-cluster robot confirm" in status
    wait_for(lambda: time.monotonic() > began + 5, "the unit's timeout to pass")
    assert lab.fleet().nodes[NAME].busy == 1
    assert told(lab.folder, began) == []
    lab.cli("robot", "confirm", "arm.toml")
    wait_for_note(lab, "judge whether")
    assert "--success" in lab.cli("robot", "confirm", "arm.toml", status=1).stderr
    lab.cli("robot", "confirm", "arm.toml", "--failure")
    waited = time.monotonic() - began

    (arm,) = run.finish().json["arms"]
    (record,) = lab.records()
    assert (record["observation_keys"], record["attempt"]) == (["success=False"], 1)
    assert arm["elapsed_minutes"] * 60 < time.monotonic() - told(lab.folder)[0]["at"] - waited + 2
    node.signal(signal.SIGTERM)
    node.finish()
    last = told(lab.folder)[-1]
    assert last["event"] == "torque off"
    assert last["pose"]["shoulder_lift.pos"] == pytest.approx(-99, abs=6)


def test_a_stop_a_dead_celery_and_ctrl_c_each_hold_the_arm_until_it_is_armed_again(lab):
    write_profile(lab.folder, **BY_FUNCTIONS)
    node, run = start_node(lab), start_run(lab, max_attempts=5)
    server = process_of(node, "explore_workers.robot.physical.server")
    arm_and_wave(lab)

    lab.cli("robot", "stop", "arm.toml")
    events = assert_held(lab)
    run.wait_to_say("an operator stopped it")
    assert told(lab.folder) == events
    assert lab.fleet().quarantine == {}

    arm_and_wave(lab)
    process_of(node, "explore_cluster.fleet.consumer").kill()
    wait_for_note(lab, "is disarmed")
    events = assert_held(lab)
    wait_for(lambda: lab.fleet().leases_lost and not lab.fleet().quarantine, "the key")
    assert told(lab.folder) == events
    assert server.is_running()

    arm_and_wave(lab)
    node.signal(signal.SIGINT)
    node.finish()
    events = assert_held(lab)
    assert [event["event"] for event in events].count("connect") == 1
    run.wait_to_say("it is stopped; on the robot's machine, start its node with")
    start_node(lab)
    wait_for_note(lab, "is disarmed: its")
    assert told(lab.folder) == events

    (lab.folder / "enough").touch()
    order(NAME, "arm")
    run.finish()
    assert [record["observation_keys"] for record in lab.records()] == [["success=True"]]


def test_a_lost_lease_and_a_killed_node_hold_the_arm_and_quarantine_its_key(lab):
    write_profile(lab.folder, **BY_FUNCTIONS)
    node, _ = start_node(lab), start_run(lab)
    arm_and_wave(lab)

    supervisor = psutil.Process(node.pid)
    (slot,) = process_of(node, "explore_cluster.fleet.consumer").children()
    for process in (supervisor, slot):
        process.suspend()
    wait_for(lambda: KEY in lab.fleet().quarantine, "the quarantine")
    events = assert_held(lab)
    for process in (supervisor, slot):
        process.resume()
    wait_for_note(lab, "lease ended")
    wait_for(lambda: not lab.fleet().quarantine, "the node to confirm")
    assert told(lab.folder) == events

    arm_and_wave(lab)
    server = process_of(node, "explore_workers.robot.physical.server")
    slot.suspend()  # Else it might outlive the server, and report that the work has stopped.
    node.signal(signal.SIGKILL)
    wait_for(lambda: not server.is_running(), "the server to end")
    events = assert_held(lab)
    wait_for(lambda: KEY in lab.fleet().quarantine, "the quarantine")
    start_node(lab)
    wait_for(lambda: not lab.fleet().quarantine, "the new node to confirm")
    assert "is disarmed" in lab.fleet().nodes[NAME].waiting
    assert told(lab.folder) == events


def test_a_robots_node_takes_no_code_and_says_what_its_profile_lacks(lab):
    write_profile(lab.folder, options={"robot": "absent:Arm"})
    worker = ("worker", "--robot", "arm.toml")
    assert "never takes --accept-code" in lab.cli(*worker, "--accept-code", status=2).stderr
    assert "No module named 'absent'" in lab.cli(*worker, status=2).stderr
