import subprocess
import sys

import pytest

from explore_cluster.base import machine

GROWING = """
from explore_cluster.fleet.runner.state import RunnerState
from explore_cluster.fleet.protocol.units import AttemptOutcome
state, kept = RunnerState(None, 100 * 2**20), []
for mib in (200, 40, 40, 40):
    kept.append(b"x" * mib * 2**20)
    state.after_unit(outcome := AttemptOutcome(status="ok", seconds=1))
    print(outcome.retires)
"""


def test_a_runner_retires_once_it_has_grown_but_not_for_what_its_first_unit_loaded():
    said = subprocess.check_output([sys.executable, "-c", GROWING], text=True)

    assert said.split() == ["None", "None", "None", "True"]


@pytest.mark.parametrize(("quota", "cores"), [("max 100000", 16), ("450000 100000", 5)])
def test_slots_share_the_cores_that_a_container_may_use(tmp_path, monkeypatch, quota, cores):
    (tmp_path / "cpu.max").write_text(quota)
    monkeypatch.setattr(machine, "_CONTAINER_LIMITS", tmp_path)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(16))
    monkeypatch.delenv("RAYON_NUM_THREADS", raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", "3")

    assert machine.thread_limits(2) == {"RAYON_NUM_THREADS": str(cores // 2)}
