"""A local run whose coordinator is killed, interrupted or joined by a rival."""

import random
import shutil
import signal
from collections import Counter

import pytest

from tests.support.lab import Lab, items
from tests.support.waiting import wait_for

SLOTS = 2
WORK = items(12, sleep=0.02)
ARM = {"max_epochs": 8}


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("undisturbed"))
    lab.experiment(WORK, arm=ARM)
    lab.run("--local-slots", 1)
    lab.close()
    return lab.outcome()


def kill_after(lab, starts):
    coordinator = lab.start_run("--local-slots", SLOTS)
    lab.trace.wait_for_starts(starts)
    coordinator.signal(signal.SIGKILL)
    coordinator.finish(-signal.SIGKILL)
    wait_for(lambda: not lab.processes(), lambda: f"the orphans {lab.processes()} to end")


def test_kills_at_random_moments_change_no_record_and_repeat_only_units_in_flight(lab, undisturbed):
    lab.experiment([*WORK[:-1], WORK[-1] | {"gate": "end", "gate_epoch": 8}], arm=ARM)
    moments = sorted(random.Random(7).sample(range(1, 90), 3))
    for starts in moments:
        kill_after(lab, starts)
    assert lab.cli("show", "run", "--json").json["status"] == "interrupted"

    lab.trace.open_gate("end")
    lab.run("--local-slots", SLOTS)

    assert lab.outcome() == undisturbed
    starts = Counter((start["epoch"], start["item"]) for start in lab.trace.starts())
    assert starts.total() - len(starts) <= SLOTS * len(moments)
    assert not lab.processes()
    assert not (lab.folder / "run/local/redis").exists()
    lab.cli("verify", "run")


def test_the_run_directory_alone_is_enough_to_resume(lab, undisturbed):
    lab.experiment([*WORK[:-1], WORK[-1] | {"gate": "end", "gate_epoch": 4}], arm=ARM)
    kill_after(lab, 4 * len(WORK))
    shutil.rmtree(lab.folder / "run/local")
    (lab.folder / "run").rename(lab.folder / "moved, é")

    lab.trace.open_gate("end")
    lab.run("--local-slots", 1, run_dir="moved, é")

    assert lab.outcome("moved, é") == undisturbed
    assert len(lab.trace.starts(epoch=3)) == len(WORK)


def test_a_rival_is_refused_and_ctrl_c_says_how_to_resume(lab, undisturbed):
    lab.experiment([*WORK[:-1], WORK[-1] | {"gate": "end", "gate_epoch": 2}], arm=ARM)
    owner = lab.start_run("--local-slots", 1)
    lab.trace.wait_for_starts(epoch=2, item="i11")

    assert f"pid {owner.pid} on" in lab.run(status=2).stderr

    owner.signal(signal.SIGINT)
    owner.finish(130)
    assert "To resume, run: explore-cluster run experiment.toml --run-dir run" in owner.stderr
    assert (owner.json["status"], owner.json["reason"]) == ("aborted", "interrupted")
    assert not lab.processes()

    lab.trace.open_gate("end")
    result = lab.run("--local-slots", 1).json
    assert lab.outcome() == undisturbed

    starts = len(lab.trace.starts())
    assert lab.run().json == result
    assert len(lab.trace.starts()) == starts
