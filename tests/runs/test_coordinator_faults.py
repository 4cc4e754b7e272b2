import shutil
import time
from signal import SIGCONT, SIGKILL, SIGSTOP

from explore_cluster.fleet.store.address import Address
from explore_cluster.fleet.store.connection import Store
from explore_cluster.fleet.store.survey import survey_work
from tests.support.stages import Stages
from tests.support.waiting import wait_for


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def freeze_between_heartbeats(run, folder):
    """A write that had begun before the freeze would end after it."""
    last = (folder / "owner.json").read_bytes()
    wait_for(lambda: (folder / "owner.json").read_bytes() != last, "a heartbeat")
    run.signal(SIGSTOP)


def attended(lab):
    with Store(Address(lab.server.url)) as store:
        return any(run.attended for run in survey_work(store).runs.values())


def test_no_finished_unit_runs_again_after_its_coordinator_is_killed(lab):
    lab.use_server()
    stages = Stages(lab, 0, 1)
    lab.nodes("a", "b")
    run = lab.start_run()
    stages.running(2)
    stages.wait_for_the_rest(2)

    run.signal(SIGKILL)
    run.finish(-SIGKILL)
    stages.let_go(2)  # This one ends with no coordinator to hear of it.
    (results,) = lab.server.client.keys("xc:results:*")
    wait_for(lambda: lab.server.client.xlen(results) == 12, "the last result")
    resumed = time.monotonic()

    run = lab.start_run()
    stages.finish(run)
    assert {s["epoch"] for s in lab.trace.starts() if s["at"] > resumed} == {3, 4, 5, 6}
    assert lab.server.client.keys(f"*{run.json['run_id']}*") == []


def test_a_frozen_coordinator_goes_on_unless_superseded_and_then_exits_without_writing(lab):
    lab.use_server()
    stages = Stages(lab, 1, 1, 1)
    lab.nodes("a", "b")

    def supersede(run, epoch, old, new):
        stages.running(epoch)
        stages.wait_for_the_rest(epoch)
        freeze_between_heartbeats(run, lab.folder / old)
        shutil.copytree(lab.folder / old, lab.folder / new)
        stages.let_go(epoch)
        return lab.start_run(run_dir=new), contents(lab.folder / old)

    def assert_gives_up(run, run_dir, before):
        run.signal(SIGCONT)
        assert "another coordinator" in run.finish(2).stderr
        assert contents(lab.folder / run_dir) == before

    first = lab.start_run(run_dir="first")
    stages.running(1)
    first.signal(SIGSTOP)
    wait_for(lambda: not attended(lab), "the run's lease to lapse")
    stages.let_go(1)
    first.signal(SIGCONT)

    second, before = supersede(first, 2, "first", "second")
    stages.running(3)
    assert_gives_up(first, "first", before)

    third, before = supersede(second, 3, "second", "third")
    stages.finish(third, "third")
    starts = lab.trace.starts()
    assert_gives_up(second, "second", before)  # although the run has left Redis by now
    assert lab.trace.starts() == starts
