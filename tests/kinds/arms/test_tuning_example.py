"""Optuna as a planner, against Optuna in a loop of its own."""

import math
import runpy
import signal

import optuna
import pytest

from explore_cluster import load_run
from explore_cluster.base.seeds import derived_seed
from explore_cluster.examples import copy_example
from tests.support.shared_fleet import shared_fleet
from tests.support.waiting import wait_for

EPOCHS, BATCH = 4, 8
GATE = """
import pathlib, time

class Gated(Train):
    def execute(self, item, *, seed):
        while item["trial"] == 20 and pathlib.Path({gate!r}).exists():
            pathlib.Path({gate!r}).write_text("reached")
            time.sleep(0.01)
        return super().execute(item, seed=seed)
"""


@pytest.fixture
def file(lab):
    path = copy_example("tuning", lab.folder)
    text = (
        path.read_text().partition("[arms.random]")[0].replace("replicates = 6", "replicates = 1")
    )
    path.write_text(text.replace("max_epochs = 10", f"max_epochs = {EPOCHS}"))
    return path


@pytest.fixture
def plain_loop(file):
    """The settings that Optuna proposes with no cluster around it."""
    example = runpy.run_path(str(file.with_name("tuning.py")))
    sampler = optuna.samplers.TPESampler(seed=derived_seed(0, 0, 1), n_startup_trials=8)
    study, train = optuna.create_study(direction="minimize", sampler=sampler), example["Train"]()
    for epoch in range(1, EPOCHS + 1):
        trials = [study.ask() for _ in range(BATCH)]
        for trial in trials:
            for name, (low, high) in example["SPACE"].items():
                trial.suggest_float(name, low, high, log=True)
        for trial in trials:
            seed = derived_seed(0, 0, epoch, f"trial-{trial.number}", 0)
            loss = train.execute(trial.params, seed=seed)["loss"]
            study.tell(trial, math.inf if math.isnan(loss) else loss)
    return [trial.params for trial in study.trials]


def proposed(run_dir):
    items = (row["origin"]["item"] for row in load_run(run_dir).records(with_items=True))
    return [{n: v for n, v in item.items() if n not in ("item_id", "trial")} for item in items]


@pytest.mark.slow
def test_optuna_proposes_what_it_does_in_a_plain_loop_on_eight_slots(
    file, plain_loop, tmp_path_factory
):
    with shared_fleet(tmp_path_factory, slots=8) as fleet:
        assert proposed(fleet.run(file).run_dir) == plain_loop


@pytest.mark.slow
def test_optuna_proposes_the_same_on_one_slot_and_after_a_kill(lab, file, plain_loop):
    gate, adapter = lab.write("gate", ""), file.with_name("tuning.py")
    adapter.write_text(adapter.read_text() + GATE.format(gate=str(gate)))
    words = ["--local-slots", 1, "--set", "adapter=tuning:Gated"]
    coordinator = lab.start_run(*words)
    wait_for(gate.read_text, lambda: coordinator.stderr)

    coordinator.signal(signal.SIGKILL)
    coordinator.finish(-signal.SIGKILL)
    wait_for(lambda: not lab.processes(), lambda: f"the orphans {lab.processes()} to end")
    gate.unlink()

    assert "proposed other items" not in lab.run(*words).stderr
    assert proposed(lab.folder / "run") == plain_loop
