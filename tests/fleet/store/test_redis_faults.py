import shutil
import time
from signal import SIGCONT, SIGKILL, SIGSTOP

from explore_cluster.fleet.protocol.units import Grant
from explore_cluster.fleet.store.address import Address
from explore_cluster.fleet.store.celery_app import inbox_key
from explore_cluster.fleet.store.connection import Store
from explore_cluster.runs.storage.directory import RunDirectory
from tests.support.lab import items
from tests.support.stages import Stages, Workers, wait_until_gone, wait_until_suspended
from tests.support.waiting import wait_for

OUTAGE_SECONDS = 30


def assert_quiet(nodes):
    for node in nodes.values():
        assert node.process.poll() is None
        assert "Traceback" not in node.stderr, node.stderr
        assert '"level": "error"' not in node.stderr, node.stderr


def leave_a_task_waiting(server, node):
    """A duplicate of a grant, which Celery holds until the busy node has a slot for it."""
    grant = Grant(unit="gone:0", token="1", node=node, plan_label={}, label="duplicate")
    with Store(Address(server.url)) as store:
        store.task_sender.send_grants([grant])
    wait_for(lambda: not server.client.exists(inbox_key(node)), "Celery to take the task")


def test_a_unit_outlasts_two_quick_restarts_of_redis_and_a_long_outage_and_is_not_redone(lab):
    del lab.environment["EXPLORE_CLUSTER_LEASE_SECONDS"]
    server = lab.use_server()
    stages = Stages(lab, 1, 2, 1, 2)
    nodes = lab.nodes("a", "b")
    run = lab.start_run()

    first = stages.running(1)
    for _ in range(2):
        server.kill()
        server.start()
        time.sleep(0.5)  # so that the second kill finds clients reconnecting
    stages.let_go(1)
    stages.occupy(2, nodes)
    stages.let_go(2)

    long = stages.running(3)
    server.kill()
    wait_until_suspended(Workers(long).runner)
    time.sleep(OUTAGE_SECONDS)
    server.start()
    stages.let_go(3)
    stages.occupy(4, nodes)

    stages.finish(run)
    assert (stages.starts(1), stages.starts(3)) == ([first], [long])
    assert "The run waits, and its budget stands still" in run.stderr
    assert_quiet(nodes)


def test_a_flush_in_mid_epoch_costs_only_the_units_that_were_running(lab):
    server = lab.use_server()
    stages = Stages(lab, 0, 1, 2)
    nodes = lab.nodes("a", "b")
    run = lab.start_run()
    first = stages.running(2)
    stale = Workers(first).runner
    stages.wait_for_the_rest(2)

    flushed = time.monotonic()
    server.client.flushall()

    wait_until_gone(stale)
    stages.running(2, after=first)
    stages.let_go(2)
    stages.occupy(3, nodes)
    stages.finish(run)
    redone = {s["item"] for s in lab.trace.starts() if s["at"] > flushed and s["epoch"] <= 2}
    assert redone == {first["item"]}
    assert_quiet(nodes)


def test_a_power_loss_that_rolls_redis_back_by_two_epochs_counts_nothing_twice(lab):
    server, data = lab.use_server(), lab.folder / "server"
    stages = Stages(lab, 1, 0, 1, 2)
    nodes = lab.nodes("a", "b")
    run = lab.start_run()
    stages.running(1)
    stages.wait_for_the_rest(1)
    server.process.send_signal(SIGSTOP)
    past = shutil.copytree(data, lab.folder / "past")
    server.process.send_signal(SIGCONT)
    stages.let_go(1)
    forgotten = stages.running(3)
    leave_a_task_waiting(server, forgotten["node"])

    server.kill()
    shutil.rmtree(data)
    past.rename(data)
    server.start()

    stages.running(3, after=forgotten)
    stages.let_go(3)
    stages.occupy(4, nodes)
    stages.finish(run)
    assert server.client.keys(f"*{run.json['run_id']}*") == []
    assert_quiet(nodes)


def test_a_local_cluster_starts_its_killed_server_and_node_again(lab):
    stages = Stages(lab, 1, 1)
    run = lab.start_run("--local-slots", 1)
    stages.running(1)

    (server,) = (process for process in run.family() if process.name().endswith("-server"))
    server.kill()
    stages.let_go(1)
    first = stages.running(2)
    Workers(first).celery.parent().parent().kill()
    stages.running(2, after=first)

    stages.finish(run)
    assert run.stderr.count("starting it again") == 2


def test_a_local_run_that_another_release_left_resumes_and_repeats_no_finished_unit(lab):
    lab.experiment([*items(3), {"item_id": "last", "gate": "go"}])
    run = lab.start_run("--local-slots", 1)
    lab.trace.wait_for_starts(item="last")
    run.signal(SIGSTOP)
    with Address(RunDirectory(lab.folder / "run").read_owner().redis).connect() as client:
        client.hset("xc:fleet", "protocol", "0.1")
    run.signal(SIGKILL)
    wait_for(lambda: not lab.processes(), "the local cluster to end")
    lab.trace.open_gate("go")

    lab.run("--local-slots", 1)

    assert [start["item"] for start in lab.trace.starts()] == ["i0", "i1", "i2", "last", "last"]
