"""The Python API, and what a resumed run accepts."""

import asyncio
import errno
import os

import pytest

from explore_cluster import InputError, load_run, run_arms
from explore_cluster.runs.storage import history
from tests.support.lab import LEASE_SECONDS, Lab, items


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("fleet"))
    lab.use_server()
    lab.start_node("node", "--accept-code")
    lab.wait_for_node("node")
    yield lab
    lab.close()


@pytest.fixture
def run(lab, fleet, monkeypatch):
    monkeypatch.setenv("EXPLORE_CLUSTER_LEASE_SECONDS", str(LEASE_SECONDS))
    monkeypatch.setenv("EXPLORE_CLUSTER_REDIS_URL", fleet.server.url)
    return lambda **options: run_arms(lab.folder / "experiment.toml", lab.folder / "run", **options)


def interrupt(_):
    raise KeyboardInterrupt


def test_a_run_works_inside_an_event_loop_and_reports_each_boundary(lab, run):
    lab.experiment(items(2), arm={"max_epochs": 3})
    boundaries = []

    async def cell():
        return run(on_boundary=boundaries.append)

    result = asyncio.run(cell())

    assert [(each.arm_key, each.epoch) for each in boundaries] == [("main", n) for n in (1, 2, 3)]
    assert result.arms[0].novel_value_total == sum(r["novel_value"] for r in result.records()) > 0
    assert load_run(lab.folder / "run") == result


def test_a_cancelled_run_returns_and_goes_on_with_a_larger_limit_but_not_a_smaller(lab, run):
    work = items(1, gate="go", gate_epoch=2)
    lab.experiment(work, arm={"max_epochs": 3})

    result = run(should_cancel=lambda: lab.trace.starts(epoch=2))

    assert (result.status, result.arms[0].stop_reason) == ("aborted", "cancelled")
    lab.experiment(work, arm={"max_epochs": 2})
    with pytest.raises(InputError, match="max_epochs was 3 and is now 2, but it may only grow"):
        run()
    lab.trace.open_gate("go")
    lab.experiment(work, arm={"max_epochs": 4, "worker_count": 1}, replicates=2)
    assert [(arm.replicate, arm.epoch_count) for arm in run().arms] == [(0, 4), (1, 4)]


def test_changed_code_resumes_only_with_the_flag_and_is_recorded(lab, run):
    lab.experiment(items(1), arm={"max_epochs": 2})
    with pytest.raises(KeyboardInterrupt):
        run(on_boundary=interrupt)
    lab.write("scripted.py", (lab.folder / "scripted.py").read_text() + "# mended\n")

    with pytest.raises(InputError, match=r"code has changed .*scripted\.py"):
        run()

    assert run(allow_code_change=True).status == "passed"
    assert '"files": [\n    "scripted.py"' in (lab.folder / "run/manifest.json").read_text()


@pytest.mark.parametrize("step", ["write_epoch", "write_checkpoint", "forget_plan", "save_plan"])
def test_a_full_disk_at_any_step_of_a_boundary_fails_plainly_and_loses_nothing(lab, run, step):
    lab.experiment(items(3), arm={"max_epochs": 3})

    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with pytest.MonkeyPatch.context() as disk:
        failed = run(on_boundary=lambda _: disk.setattr(history.History, step, full))

    assert failed.status == "failed"
    assert failed.error.startswith("No space left on device")
    assert [record["epoch"] for record in run().records()] == [1, 1, 1, 2, 2, 2, 3, 3, 3]
    assert len(lab.trace.starts()) == 9
