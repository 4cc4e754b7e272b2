import json
import shutil
from signal import SIGKILL

import psutil
import pytest
import tomli_w

from explore_cluster.base.errors import InputError
from explore_cluster.drill.drill import run_drill
from explore_cluster.drill.schedule import FaultKind
from explore_cluster.fleet.protocol.sandboxing import MODE_VARIABLE
from tests.support import slider
from tests.support.lab import items
from tests.support.searching import Workshop
from tests.support.stages import wait_until_gone
from tests.support.waiting import wait_for

SMALL = ("--nodes", 1, "--faults", 1)
ONE_KILLED_RUNNER = (*SMALL, "--also", "kill-runner", "--seed", 1)


def drill(lab, *words):
    return lab.start("drill", "experiment.toml", "--run-dir", "drill", *words)


def drill_until_struck(lab, kinds, *words):
    """Items with the gate "end" keep the disturbed run going until these faults have struck."""
    lab.trace.open_gate("end")
    command = drill(lab, *words)
    command.wait_to_say("again under faults")
    (lab.trace.folder / "gate-end").unlink()
    for kind in kinds:
        command.wait_to_say(kind)
    return command


def test_a_drill_strikes_every_kind_of_fault_on_its_own_fleet_and_finds_the_records_equal(lab):
    bystander = lab.use_server()
    lab.experiment(
        [*items(3, sleep=0.1), {"item_id": "last", "gate": "end", "gate_epoch": 8}],
        arm={"max_epochs": 8},
        serialize_families=False,
    )
    certain = [
        kind for kind in FaultKind if not kind.strikes_inside_a_node
    ]  # Those need a busy node.
    command = drill_until_struck(lab, certain, "--nodes", 2, "--also", "all", "--json")
    lab.trace.open_gate("end")

    report = command.finish().json

    assert (report["ok"], report["verdict"]) == (True, "equal")
    assert report["compared"] == {"records": 32, "limited": False, "difference": None}
    assert lab.outcome("drill/disturbed") == lab.outcome("drill/undisturbed")
    assert json.loads((lab.folder / "drill/drill.json").read_bytes()) == report
    logs = lab.folder / "drill/fleets/disturbed/logs"
    assert (logs / "redis.log").read_text().count("just started") == 3
    assert (logs / "coordinator.log").read_text().count(" is in ") >= 2
    assert lab.processes() == []
    assert bystander.keys() == []


def test_a_drill_reports_recovery_times_rebuilds_and_that_time_limits_what_it_compares(lab):
    arm = {"max_epochs": 9, "duration_guard_factor": 1e9, "crew": {"size": 1}}
    lab.experiment(items(1, sleep=1, gate="end"), arm=arm)
    command = drill_until_struck(lab, ["kill-node"], *SMALL)
    lab.trace.open_gate("end")

    said = command.finish().stdout

    assert "limited by time" in said
    assert "After 1 fault, the records equal the undisturbed run's" in said
    assert ["main", "agent", "1", "1", "1", "1"] in [line.split()[:6] for line in said.split("\n")]
    report = json.loads((lab.folder / "drill/drill.json").read_bytes())
    (fault,), (crew,) = report["faults"], report["crews"]
    assert (crew["drops"], crew["every_drop_rebuilt"]) == (1, True)
    assert (fault["kind"], fault["target"]) == ("kill-node", "node-1")
    assert fault["units_redone"] == 1
    assert fault["redone_after_seconds"] > fault["outage_seconds"]
    assert fault["back_after_seconds"] > 0


def held_search(lab, hold):
    file = Workshop(lab.folder).experiment("1", profiles={"held": {"hold": str(hold)}})
    file.rename(lab.folder / "experiment.toml")


def held_episodes(lab, hold):
    shutil.copy(slider.__file__, lab.folder)
    lab.write(
        "held.py",
        "import os, time, slider\n"
        "class Held(slider.Slider):\n"
        "    def reset(self, task, seed):\n"
        f"        while os.path.exists({str(hold)!r}): time.sleep(0.02)\n"
        "        return super().reset(task, seed)\n",
    )
    fields = {
        "tasks": ["slide"],
        "robot": {"driver": "held:Held", "options": {"folder": str(lab.folder)}},
        "script": {"replies": [slider.SLIDE]},
        "code": {"include": ["slider.py"]},
    }
    lab.write("experiment.toml", tomli_w.dumps(fields))


@pytest.mark.parametrize("write", [held_search, held_episodes])
def test_a_drill_takes_a_file_for_optimize_or_episodes(lab, write):
    write(lab, hold := lab.folder / "hold")
    command = drill(lab, *ONE_KILLED_RUNNER, "--json")
    command.wait_to_say("again under faults")
    hold.touch()
    command.wait_to_say("kill-runner")
    hold.unlink()

    report = command.finish().json

    assert report["verdict"] == "equal"
    assert report["compared"]["records"] == len(lab.records("drill/disturbed")) > 0
    assert [fault["units_redone"] for fault in report["faults"]] == [1]


def test_a_drill_ends_when_its_nodes_refuse_the_run(lab):
    Workshop(lab.folder).experiment("1").rename(lab.folder / "experiment.toml")
    lab.write("bin/bwrap", "#!/bin/sh\nexit 1\n").chmod(0o755)
    lab.environment["PATH"] = f"{lab.folder / 'bin'}:{lab.environment['PATH']}"
    lab.environment[MODE_VARIABLE] = "bubblewrap"

    assert "this machine cannot run it" in drill(lab, *SMALL).finish(1).stderr
    assert lab.processes() == []


def test_a_drill_fails_when_a_fault_changes_a_record(lab):
    lab.experiment([*items(1, gate="end"), {"item_id": "sound"}], max_attempts=1)
    command = drill_until_struck(lab, ["kill-runner"], *ONE_KILLED_RUNNER)
    lab.trace.open_gate("end")

    said = command.finish(1).stdout

    assert "Faults changed the records, first at item i0 in epoch 1 of arm main/0 (" in said


def test_a_drill_does_not_blame_faults_for_an_adapter_that_is_not_deterministic(lab):
    lab.write(
        "dice.py",
        "import os\n"
        "class Dice:\n"
        "    def list_seed_items(self): return [{'item_id': 'roll'}]\n"
        "    def execute(self, item): return {'observation_keys': [os.urandom(8).hex()]}\n",
    )
    lab.experiment([], adapter="dice:Dice", adapter_options={})

    said = drill(lab, *SMALL).finish(1).stdout

    assert "at item roll in epoch 1 of arm main/0 (observation_keys)" in said
    assert "the experiment is not deterministic" in said


def test_a_drill_that_is_killed_while_a_node_is_frozen_leaves_no_process(lab):
    lab.experiment(items(1, gate="end"))
    command = drill_until_struck(lab, ["freeze-node"], *SMALL, "--also", "freeze-node", "--seed", 5)
    family = command.family()
    wait_for(lambda: psutil.STATUS_STOPPED in {p.status() for p in family}, "a frozen process")

    command.signal(SIGKILL)

    wait_until_gone(*family)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--also", "kill-rediss"], 'did you mean "kill-redis"'),
        (["--run-dir", "."], "is not empty, and a drill does not resume"),
        (["--set", "arms.main.planer=sweep"], 'did you mean "planner"'),
    ],
)
def test_a_drill_refuses_bad_input_before_it_starts_anything(lab, words, message):
    lab.experiment(items(1))

    assert message in drill(lab, *words).finish(2).stderr
    assert not (lab.folder / "drill").exists()


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"tasks": ["wave"], "robot": {"name": "a"}, "script": {"replies": []}}, "physical robot"),
        ({"nodes": 3, "size": 1}, "name a file for run, optimize or episodes"),
    ],
)
def test_a_drill_refuses_a_file_that_it_cannot_rehearse(tmp_path, fields, message):
    (file := tmp_path / "file.toml").write_text(tomli_w.dumps(fields))
    options = {"overrides": (), "nodes": 1, "slots": 1, "seed": 0, "count": 1}

    with pytest.raises(InputError, match=message):
        run_drill(file, tmp_path / "drill", kinds=[FaultKind.KILL_NODE], **options)

    assert not (tmp_path / "drill").exists()
