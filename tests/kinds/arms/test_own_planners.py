"""Planners that users bring: what they are given, how they resume, and how they fail."""

import json
import shutil

import psutil
import pytest
import tomli_w

from explore_cluster import InputError
from explore_cluster.kinds.arms.definition import ArmsDefinition
from explore_cluster.reports.verify import verify
from explore_cluster.runs.storage.directory import RunDirectory
from tests.support import climbing
from tests.support.lab import items, words_of


def experiment(lab, planner="Climb", *, top=(), **arm):
    shutil.copy(climbing.__file__, lab.folder)
    usual = {"planner": f"climbing:{planner}", "budget_minutes": 60, "max_epochs": 5}
    usual |= {"epoch_size": 3, "planner_options": {"log": "calls"}}
    fields = {"adapter": "climbing:Hill", "objective": {"field": "loss", "goal": "minimize"}}
    fields |= {"arms": {"main": usual | arm}} | dict(top)
    return lab.write("experiment.toml", tomli_w.dumps(fields))


def calls(lab):
    """Those since it was last asked."""
    made = (lab.folder / "calls").read_text().splitlines()
    (lab.folder / "calls").unlink()
    return made


def interrupt_at(epoch):
    def on_boundary(point):
        if point.epoch == epoch:
            raise KeyboardInterrupt

    return on_boundary


def planner_processes():
    children = psutil.Process().children(recursive=True)
    return [each for each in children if "planners.host" in " ".join(words_of(each))]


@pytest.mark.parametrize("in_flight", [1, 3])
@pytest.mark.parametrize("planner", ["Climb", "SavedClimb"])
def test_a_resumed_or_extended_planner_proposes_what_an_undisturbed_one_does(
    fleet, lab, planner, in_flight
):
    file = experiment(lab, planner, epochs_in_flight=in_flight, max_epochs=7)
    fleet.run(file, "whole")
    order = [f"ask {n}" for n in range(1, in_flight + 1)] + ["tell 1", f"ask {in_flight + 1}"]
    assert calls(lab)[: len(order)] == order

    experiment(lab, planner, epochs_in_flight=in_flight, max_epochs=5)
    with pytest.raises(KeyboardInterrupt):
        fleet.run(file, on_boundary=interrupt_at(2))
    calls(lab)
    fleet.run(file)
    assert calls(lab)[0] == ("ask 1" if planner == "Climb" else f"ask {2 + in_flight}")
    experiment(lab, planner, epochs_in_flight=in_flight, max_epochs=7)
    fleet.run(file)

    assert lab.outcome() == lab.outcome("whole")
    assert len(lab.outcome()) == 21
    assert verify(RunDirectory(lab.folder / "run")).ok
    assert not planner_processes()


def test_a_planner_that_fails_in_any_way_says_where_and_the_run_goes_on_once_it_is_mended(
    fleet, lab
):
    fleet.run(experiment(lab, "Faulty", max_epochs=3), "whole")
    for fault, message, source in [
        ("raise", "raised ValueError: no idea", 'raise ValueError("no idea")'),
        ("hang", "took longer than 2 s; if it needs that long", "in ask"),
        ("crash", "was killed by SIGSEGV", "in ask"),
        ('{"x": 1}', "returned a dict; return a list of dicts", "in ask"),
        ("[1]", "returned an int as item 1", "in ask"),
        ("many", "returned more than the 3 items", "in ask"),
        ("object", "returned an invalid item as item 1: item.x holds an object", "in ask"),
    ]:
        lab.write("fault", fault)
        limit = {"planner_timeout_seconds": 2} if fault == "hang" else {}

        result = fleet.run(experiment(lab, "Faulty", max_epochs=3, **limit))

        assert (result.status, result.arms[0].epoch_count) == ("failed", 1)
        assert result.error.startswith(f"climbing:Faulty.ask (arm main, epoch 2) {message}")
        trace = RunDirectory(result.run_dir).read_manifest().traceback
        assert "climbing.py" in trace
        assert source in trace
        assert "explore_cluster" not in trace
        assert not planner_processes()

    (lab.folder / "fault").unlink()
    assert fleet.run(lab.folder / "experiment.toml").status == "passed"
    assert lab.outcome() == lab.outcome("whole")


def test_a_hung_planner_can_be_cancelled_and_one_with_no_more_items_ends_its_arm(fleet, lab):
    file = experiment(lab, "Faulty")
    lab.write("fault", "hang")
    lab.write("calls", "")

    result = fleet.run(file, should_cancel=lambda: "ask 2" in (lab.folder / "calls").read_text())
    assert (result.status, result.reason) == ("aborted", "cancelled")

    lab.write("fault", "[]")
    lab.write("climbing.py", (lab.folder / "climbing.py").read_text() + "# mended\n")
    (arm,) = fleet.run(file, allow_code_change=True).arms
    assert (arm.stop_reason, arm.epoch_count) == ("planner_finished", 1)


WITNESS = """
import json, pathlib

class Witness:
    def ask(self, count, **context):
        self.asked = {"count": count, **context}
        return iter(context["seeds"])

    def tell(self, results):
        told = [{"item": each.item, "records": each.records} for each in results]
        pathlib.Path("told.json").write_text(json.dumps([self.asked, told]))
"""


def test_a_planner_gets_the_seeds_and_each_items_records_as_export_prints_them(fleet, lab):
    lab.write("witness.py", WITNESS)
    work = [*items(1), {"item_id": "bad", "do": "raise"}, {"item_id": "big", "pad": "x" * 20_000}]
    file = lab.experiment(work, arm={"planner": "witness:Witness"})

    result = fleet.run(file)

    asked, told = json.loads((lab.folder / "told.json").read_text())
    assert asked == {"count": 3, "seeds": work, "epoch": 1, "seed": asked["seed"]}
    assert told == [
        {"item": i, "records": [r]} for i, r in zip(work, result.records(), strict=True)
    ]
    assert told[1]["records"][0]["execution_status"] == "adapter_error"
    assert [r["origin"]["item"] for r in result.records(with_items=True)] == work
    manifest = RunDirectory(result.run_dir).read_manifest()
    assert "witness.py" not in manifest.code.files  # No node needs it.

    lab.write("witness.py", WITNESS + "# changed")
    lab.experiment(work, arm={"planner": "witness:Witness", "max_epochs": 2})
    with pytest.raises(InputError, match=r"code has changed .*witness\.py"):
        fleet.run(file)


def test_each_arm_has_its_own_options_and_each_replicate_its_own_planner(fleet, lab):
    arm = {"planner": "climbing:Climb", "budget_minutes": 60, "max_epochs": 2, "epoch_size": 2}
    arms = {
        "still": arm | {"planner_options": {"step": 0}, "crew": {"size": 1}},
        "moved": arm | {"adapter_options": {"peak": -1}, "crew": {"size": 1}},
    }
    top = {"arms": arms, "replicates": 2, "adapter_options": {"peak": 5}}

    result = fleet.run(experiment(lab, top=top))

    rows = list(result.records(with_items=True))
    assert {(row["arm_key"], row["peak"]) for row in rows} == {("still", 5), ("moved", -1)}
    assert {row["origin"]["item"]["x"] for row in rows if row["arm_key"] == "still"} == {0}
    assert len({row["origin"]["item"]["x"] for row in rows if row["arm_key"] == "moved"}) == 8
    for each in result.arms:
        own = [r for r in rows if (r["arm_key"], r["replicate"]) == (each.arm_key, each.replicate)]
        assert each.best_record == min(own, key=lambda row: row["loss"])


def test_a_misspelt_objective_is_said_at_the_first_boundary(fleet, lab, caplog):
    file = experiment(lab, top={"objective": {"field": "Loss", "goal": "minimize"}})

    with pytest.raises(KeyboardInterrupt):
        fleet.run(file, on_boundary=interrupt_at(1))

    assert 'has the field "Loss"; did you mean "loss"?' in caplog.text


OUTAGE = """

class Fragile(Hill):
    def execute(self, item, *, seed, epoch):
        if epoch > 2 and Path(OUTAGE).exists():
            raise OSError("the service is down")
        return super().execute(item, seed=seed)
"""


@pytest.mark.parametrize("in_flight", [1, 2])
def test_epochs_that_an_outage_took_are_asked_for_again_and_never_told(fleet, lab, in_flight):
    options = {"epochs_in_flight": in_flight, "persistent_failure_epochs": 2, "max_epochs": 6}
    file = experiment(lab, "SavedClimb", top={"adapter": "climbing:Fragile"}, **options)
    source = OUTAGE.replace("OUTAGE", repr(str(lab.folder / "down")))
    lab.write("climbing.py", (lab.folder / "climbing.py").read_text() + source)
    whole = [row["loss"] for row in fleet.run(file, "whole").records()]

    down = lab.write("down", "")
    assert fleet.run(file).status == "failed"
    down.unlink()

    assert [row["loss"] for row in fleet.run(file).records() if "loss" in row] == whole


GROUPED = """
import json, pathlib

class Shared:
    def prepare_episode_group(self, seed_item, items):
        return {"handle": 1 / seed_item["n"], "prefix_record": {}}

    def execute_episode(self, handle, item):
        return {}

    def release_episode_group(self, handle):
        pass

class Pairs:
    def ask(self, count):
        seeds = [{"item_id": f"s{n}", "n": n} for n in (0, 1)]
        more = [{"item_id": f"v{n}", "is_variant": True, "seed_item_id": f"s{n}"} for n in (0, 1)]
        return seeds + more

    def tell(self, results):
        told = [[r.item["item_id"], *(each["item_id"] for each in r.records)] for r in results]
        pathlib.Path("told.json").write_text(json.dumps(told))
"""


def test_each_member_of_an_episode_group_is_told_its_own_records_or_the_groups_error(fleet, lab):
    lab.write("grouped.py", GROUPED)
    arm = {"planner": "grouped:Pairs"}

    result = fleet.run(lab.experiment([], adapter="grouped:Shared", adapter_options={}, arm=arm))

    assert json.loads((lab.folder / "told.json").read_text()) == [
        *[["s0", "s0"], ["v0", "s0"]],
        *[["s1", "s1:shared-prefix", "s1"], ["v1", "v1"]],
    ]
    origins = [row["origin"]["item"]["item_id"] for row in result.records(with_items=True)]
    assert origins == ["s0", "s1", "s1", "v1"]


@pytest.mark.parametrize(
    ("arm", "message"),
    [
        ({"planner": "swep"}, 'arms.main.planner: .* did you mean "sweep"'),
        ({"planner": "a b:C"}, "arms.main.planner: write .* as module:attr"),
        ({"planner": "climbing:Clim"}, 'arms.main.planner: .* did you mean "Climb"'),
        ({"planner": "climbin:Climb"}, 'arms.main.planner: .* did you mean "climbing"'),
        ({"planner": "climbing:Hill"}, "has no method ask"),
        ({"planner_options": {"stp": 1}}, 'arms.main.planner_options.stp: .* did you mean "step"'),
        ({"adapter_options": {"pek": 1}}, 'arms.main.adapter_options.pek: .* did you mean "peak"'),
        ({"planner": "sweep", "planner_options": {}}, "no method list_seed_items"),
        ({"planner": "adaptive"}, "planner_options: adaptive takes none"),
    ],
)
def test_a_mistake_in_an_arm_is_refused_before_anything_runs(lab, arm, message):
    file = experiment(lab)
    planner = arm.pop("planner", "climbing:Climb")
    experiment(lab, **arm)
    file.write_text(file.read_text().replace("climbing:Climb", planner))

    with pytest.raises(InputError, match=message):
        ArmsDefinition(file).prepare(None)
