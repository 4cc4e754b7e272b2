import contextlib
import re
from signal import SIGCONT, SIGKILL, SIGSTOP

import psutil

from tests.support.lab import LEASE_SECONDS
from tests.support.scripts import Scripts
from tests.support.stages import Stages, Workers, wait_until_gone, wait_until_suspended
from tests.support.waiting import wait_for

KEY = "bench:1"


def record_of(lab, start):
    place = start["epoch"], start["item"]
    (record,) = (r for r in lab.records() if (r["epoch"], r["item_id"]) == place)
    return record


def test_a_node_replaces_a_killed_runner_keeper_slot_or_celery_and_the_unit_runs_again(lab):
    lab.use_server()
    stages = Stages(lab, 1, 1, 1, 1, 2)
    nodes = lab.nodes("a", "b")
    run = lab.start_run()

    struck = {}
    for epoch, victim in enumerate(["runner", "keeper", "slot", "celery"], 1):
        struck[victim] = stages.running(epoch)
        workers = Workers(struck[victim])
        getattr(workers, victim).kill()
        wait_until_gone(workers.runner)
        stages.running(epoch, after=struck[victim])
        stages.let_go(epoch)

    stages.occupy(5, nodes)
    stages.finish(run)
    attempts = {victim: record_of(lab, start)["attempt"] for victim, start in struck.items()}
    assert attempts == {"runner": 2, "keeper": 2, "slot": 1, "celery": 1}


def test_the_unit_of_a_killed_node_runs_elsewhere_and_nothing_of_the_node_survives(lab):
    lab.use_server()
    stages = Stages(lab, 1, 1, 2)
    nodes = lab.nodes("a", "b")
    run = lab.start_run()

    for epoch, kill in enumerate(["signal_all", "signal"], 1):  # then only its supervisor
        first = stages.running(epoch)
        name, family = first["node"], nodes[first["node"]].family()
        getattr(nodes[name], kill)(SIGKILL)
        wait_until_gone(*family)
        assert stages.running(epoch, after=first)["node"] != name
        lab.wait_for_node(name, "lost")
        nodes |= lab.nodes(name)
        stages.let_go(epoch)

    stages.occupy(3, nodes)
    stages.finish(run)
    assert {record["attempt"] for record in lab.records()} == {1}


def test_the_late_result_of_a_frozen_node_is_refused_quietly(lab):
    lab.use_server()
    stages = Stages(lab, 1, 2)
    nodes = lab.nodes("a", "b")
    run = lab.start_run()
    first = stages.running(1)
    frozen, stale = nodes[first["node"]], Workers(first)

    frozen.signal_all(SIGSTOP)
    second = stages.running(1, after=first)
    successor = Workers(second).runner
    successor.suspend()  # so that the stale result is the first to arrive
    stages.let_go(1)
    stale.runner.resume()
    wait_for(lambda: lab.trace.events(event="end", fence=first["fence"]), "the stale result")
    with lab.server.client.monitor() as monitor:
        frozen.signal_all(SIGCONT)
        # It surrenders, and does not commit, if it froze in the middle of a renewal.
        offer = re.compile(f"(commit|surrender) .*{first['fence']}")
        next(call for call in monitor.listen() if offer.search(call["command"]))
    successor.resume()

    stages.occupy(2, nodes)
    stages.finish(run)
    assert record_of(lab, first)["node"] == second["node"] != first["node"]
    assert '"level": "error"' not in frozen.stderr


def test_work_goes_round_a_node_that_froze_idle_or_busy_whether_it_returns_or_dies(lab):
    lab.use_server()
    stages = Stages(lab, 1, 3, 1, 1)
    nodes = lab.nodes("a", "b", "c")
    run = lab.start_run()

    def freeze_idle(name, then_let_go):
        wait_for(lambda: lab.fleet().nodes[name].accepts, "the node to accept the run")
        wait_for(lambda: not lab.fleet().nodes[name].busy, "the node to be idle")
        nodes[name].signal_all(SIGSTOP)
        stages.let_go(then_let_go)  # It still counts as live, so it is sent the next epoch's work.
        lab.wait_for_node(name, "lost")

    idle = min(nodes.keys() - {stages.running(1)["node"]})
    freeze_idle(idle, then_let_go=1)
    nodes[idle].signal_all(SIGCONT)
    stages.occupy(2, nodes)
    stages.let_go(2)

    idle = min(nodes.keys() - {stages.running(3)["node"]})
    freeze_idle(idle, then_let_go=3)
    nodes.pop(idle).signal_all(SIGKILL)

    busy = stages.running(4)
    nodes[busy["node"]].signal_all(SIGSTOP)
    stages.running(4, after=busy)
    nodes[busy["node"]].signal_all(SIGKILL)
    stages.finish(run)


def test_a_slot_frozen_alone_has_its_runner_stopped_and_is_replaced(lab):
    lab.use_server()
    stages = Stages(lab, 1, 2)
    nodes = lab.nodes("a", "b")
    run = lab.start_run()
    first = stages.running(1)
    stale = Workers(first)

    stale.slot.suspend()

    wait_until_suspended(stale.runner)
    stages.running(1, after=first)
    stages.let_go(1)
    stages.occupy(2, nodes)
    wait_until_gone(stale.runner, stale.slot)
    stages.finish(run)
    assert not lab.trace.events(event="end", fence=first["fence"])


def test_in_a_large_fleet_keepalives_hold_a_lease_but_not_that_of_a_frozen_slot(lab):
    lab.use_server()
    stages, others = Stages(lab, 1), Scripts(lab.server, lease_seconds=LEASE_SECONDS)
    for number in range(400):
        others.heartbeat(f"other{number}", accepts=())
    lab.nodes("a")
    run = lab.start_run()
    first = stages.running(1)

    with lab.server.client.monitor() as monitor:
        renewal = re.compile(f"keepalive .*{first['fence']}")
        renewals = (call for call in monitor.listen() if renewal.search(call["command"]))
        began = next(renewals)["time"]
        next(call for call in renewals if call["time"] > began + LEASE_SECONDS)
    assert stages.starts(1) == [first]
    Workers(first).slot.suspend()

    stages.running(1, after=first)
    stages.finish(run)


def test_an_owned_key_is_quarantined_until_its_silent_node_confirms_or_it_is_released(lab):
    lab.use_server()
    stages = Stages(lab, 1, 1, key=KEY)
    owner = lab.start_node("owner", "--owns", KEY, slots=2)
    lab.wait_for_node("owner")
    runs = {name: lab.start_run(run_dir=name) for name in ("one", "two")}
    first = stages.running(1)
    stale = Workers(first)

    owner.signal_all(SIGSTOP)
    wait_for(lambda: KEY in lab.fleet().quarantine, "the quarantine")
    assert lab.cli("status", "--json").json["quarantined_keys"] == [KEY]
    for run in runs.values():
        run.wait_to_say(f"{KEY} is quarantined until node owner confirms")
    lab.cli("drain", "owner")  # Else its frozen Celery would be sent work, and be replaced for it.
    owner.signal(SIGCONT)  # The node is heard again, but its work has not been seen to stop.
    lab.wait_for_node("owner", "drained")
    lab.cli("status")
    assert KEY in lab.fleet().quarantine
    assert stages.starts(1)[-1] == first
    owner.signal_all(SIGCONT)
    lab.cli("undrain", "owner")
    stages.running(1, after=first)
    assert not stale.runner.is_running()
    stages.let_go(1)

    second = stages.running(2)
    owner.signal_all(SIGKILL)
    wait_for(lambda: KEY in lab.fleet().quarantine, "the quarantine")
    lab.cli("release", KEY)
    assert lab.fleet().quarantine == {}
    lab.start_node("heir", "--owns", KEY, slots=2)
    assert stages.running(2, after=second)["node"] == "heir"

    for name, run in runs.items():
        stages.finish(run, name)
    assert lab.trace.overlaps() == []


def test_ten_lost_leases_of_one_unit_fail_the_run_and_the_same_command_resumes_it(lab):
    lab.environment["EXPLORE_CLUSTER_LEASE_SECONDS"] = "1"
    lab.use_server()
    stages = Stages(lab, 1)
    lab.nodes("a")
    run = lab.start_run()

    struck = set()

    def kill_the_slot_of_each_start():
        for start in stages.starts(1):
            if start["fence"] not in struck:
                struck.add(start["fence"])
                with contextlib.suppress(psutil.NoSuchProcess):  # It lost its lease unaided.
                    Workers(start).slot.kill()
        return run.process.poll() is not None

    wait_for(kill_the_slot_of_each_start, "the run to fail", patience=200)

    assert "its lease was lost 10 times" in run.finish(1).json["error"]
    stages.finish(lab.start_run())
