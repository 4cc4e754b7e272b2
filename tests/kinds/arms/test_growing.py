"""Building on a passed run: extending it, retrying its failures, and starting from it."""

import shutil
from pathlib import Path

import pytest

from explore_cluster import DamagedRunError, InputError
from explore_cluster.reports.readers import reader_of
from explore_cluster.reports.verify import verify
from explore_cluster.runs.storage.directory import RunDirectory
from tests.support.lab import items

WALKS = """
import random

class Walks:
    def list_seed_items(self):
        return [{"item_id": name, "family": name, "at": 0} for name in "abc"]

    def compile_variant(self, spec, seed_item):
        return {"at": spec["at"]}

    def execute(self, item, *, seed):
        at = item["at"] + random.Random(seed).randint(0, 2 * "abc".index(item["family"]) + 1)
        return {"observation_keys": [at], "follow_ups": [{"at": at}], "duration_minutes": 1}
"""
CATALOG = str(
    {"specs": [{"spec_id": n, "seed_family": "abc"[n % 3], "at": 9 * n} for n in range(9)]}
)


def walks(lab, arms, **fields):
    lab.write("walks.py", WALKS)
    lab.write("catalog.json", CATALOG.replace("'", '"'))
    arms = {key: {"budget_minutes": 60} | arm for key, arm in arms.items()}
    return lab.experiment([], adapter="walks:Walks", adapter_options={}, arms=arms, **fields)


def epoch_files(lab):
    return {path: path.read_bytes() for path in (lab.folder / "run").rglob("epochs/*")}


def test_an_extended_run_has_the_records_of_one_that_was_that_large_from_the_start(fleet, lab):
    def arms(epochs, *names):
        guided = {"variant_catalog": "catalog.json", "frontier_max_lanes": 1, "max_epochs": epochs}
        every = {
            "ahead": guided | {"planner": "adaptive", "epochs_in_flight": 3},
            "added": {"max_epochs": epochs, "crew": {"size": 1}},
            "routed": guided | {"planner": "router", "crew": {"size": 1}},
        }
        return {name: every[name] for name in names or every}

    fleet.run(walks(lab, arms(9), replicates=2), "whole")
    assert not fleet.run(walks(lab, arms(4, "ahead", "routed"))).extensions
    before = epoch_files(lab)

    fleet.run(walks(lab, arms(5, "ahead", "routed")))
    result = fleet.run(walks(lab, arms(9), replicates=2))

    assert lab.outcome() == lab.outcome("whole")
    assert before.items() <= epoch_files(lab).items()
    assert [str(change) for change in result.extensions[1].changes] == [
        "replicates went from 1 to 2",
        "arms.ahead.max_epochs went from 5 to 9",
        "arms.routed.max_epochs went from 5 to 9",
        "arms.added was added",
    ]
    assert "extended 2 times after it had passed" in result.comparison.verdict
    assert verify(RunDirectory(result.run_dir)).ok
    assert fleet.run(lab.folder / "experiment.toml") == result
    with pytest.raises(InputError, match="replicates was 2 and is now 1, but it may only grow"):
        fleet.run(walks(lab, arms(9)))


CALLER = """
class Caller:
    def list_seed_items(self):
        return [{}]

    def execute(self, item, *, models):
        return {"said": models["main"].complete("", [{"role": "user", "content": "Hi"}]).text}
"""


def test_an_arm_of_a_passed_run_goes_on_from_its_cap_once_that_is_raised(fleet, lab):
    lab.write("caller.py", CALLER)
    fields = {
        "adapter": "caller:Caller",
        "adapter_options": {},
        "models": {"main": {"replies": []}},
    }

    for calls in (2, 5):
        result = fleet.run(
            lab.experiment([], arm={"max_epochs": 9, "spend": {"max_calls": calls}}, **fields)
        )

        assert (result.status, result.arms[0].stop_reason) == ("passed", "spend_exhausted")
        assert result.spend.calls == result.arms[0].record_count == calls
    assert verify(RunDirectory(result.run_dir)).ok


def test_a_retry_adds_one_epoch_of_what_still_fails_with_the_same_seeds(fleet, lab):
    work = items(3)
    work[1] |= {"do": "raise", "times": 1}
    work[2] |= {"do": "raise", "times": 2}
    file = lab.experiment(work)
    with pytest.raises(InputError, match="name the run to retry"):
        fleet.run(file, retry_failed=True)
    fleet.run(file)

    for _ in range(3):
        result = fleet.run(file, retry_failed=True)

    rows = list(result.records(with_items=True))
    assert [(r["epoch"], r["item_id"], r["execution_status"] == "ok") for r in rows] == [
        *[(1, "i0", True), (1, "i1", False), (1, "i2", False)],
        *[(2, "i1", True), (2, "i2", False), (3, "i2", True)],
    ]
    assert len({(row["item_id"], row["origin"]["seed"]) for row in rows}) == 3
    assert [each.requests for each in result.extensions] == [["--retry-failed"]] * 2

    lab.experiment(work, arm={"max_epochs": 2})  # Retries use up no epoch, and no seed.
    assert fleet.run(file).arms[0].epoch_count == 4
    assert len(lab.trace.starts(epoch=2)) == 3
    assert verify(RunDirectory(result.run_dir)).ok


LATE = """
import pathlib, time

class Late:
    def list_seed_items(self, epoch):
        return [{"item_id": "fails"}, {"item_id": "slow"}] if epoch == 1 else []

    def execute(self, item):
        if item["item_id"] == "slow":
            time.sleep(0.7)
        elif not pathlib.Path(MENDED).exists():
            raise OSError("not yet")
        return {}
"""


@pytest.mark.parametrize(
    ("arm", "stops"),
    [
        # Which of the two stops it depends on how long the arm's clock stood still for its nodes.
        (
            {"budget_minutes": 0.01, "duration_guard_factor": 1e9},
            {"budget_exhausted", "duration_guard"},
        ),
        ({"budget_minutes": 60}, {"seed_queue_empty"}),
    ],
)
def test_a_retry_runs_although_its_arm_is_out_of_time_or_of_seeds(fleet, lab, arm, stops):
    source = LATE.replace("MENDED", repr(str(lab.folder / "mended")))
    lab.write("late.py", source)
    arms = {"main": arm | {"planner": "router"}}
    file = lab.experiment(
        [], adapter="late:Late", adapter_options={}, arms=arms, serialize_families=False
    )
    assert fleet.run(file).arms[0].stop_reason in stops
    lab.write("mended", "")

    result = fleet.run(file, retry_failed=True)

    assert [r["execution_status"] for r in result.records()] == ["adapter_error", "ok", "ok"]
    assert result.status == "passed"
    assert result.arms[0].stop_reason in stops


def test_a_run_from_another_finds_nothing_twice_goes_further_and_stands_alone(fleet, lab):
    arms = {
        "blind": {"max_epochs": 4},
        "guided": {"planner": "adaptive", "max_epochs": 4, "epoch_size": 6},
    }
    file = walks(lab, arms)
    first = fleet.run(file, "first")
    seen = {key for record in first.records() for key in record["observation_keys"]}

    second = fleet.run(file, start_from=first.run_dir)

    rows = list(second.records(with_items=True))
    assert second.started_from == first.run_id
    assert second.arms[0].novel_value_total == 0 < second.arms[1].novel_value_total
    assert not any(row["novel_value"] for row in rows if row["observation_keys"][0] in seen)
    assert any(r["origin"]["item"]["at"] for r in rows if r["epoch"] == 1)
    shutil.rmtree(first.run_dir)
    arms["blind"]["max_epochs"] = 5
    assert fleet.run(walks(lab, arms)).arms[0].novel_value_total == 0
    assert verify(RunDirectory(second.run_dir)).ok
    assert fleet.run(file, "third", start_from=second.run_dir).arms[0].novel_value_total == 0
    with pytest.raises(InputError, match=r"--from: .* holds no run"):
        fleet.run(file, "fourth", start_from=first.run_dir)
    (second.run_dir / "inherited/epochs/000001.jsonl").write_text("{}\n")
    with pytest.raises(DamagedRunError, match="inherited"):
        verify(RunDirectory(second.run_dir))


def test_a_planner_of_ones_own_finds_an_earlier_runs_follow_ups_among_its_seeds(fleet, lab):
    lab.write("last.py", "class Last:\n    def ask(self, count, seeds): return seeds[-count:]\n")
    file = walks(lab, {"main": {"planner": "last:Last", "max_epochs": 1}})
    first = fleet.run(file, "first")
    reached = {record["follow_ups"][0]["at"] for record in first.records() if record["novel_value"]}

    second = fleet.run(file, start_from=first.run_dir)

    ran = [row["origin"]["item"] for row in second.records(with_items=True)]
    assert len(ran) == 3
    assert {item["at"] for item in ran if item["item_id"].startswith("follow-up:")} == reached


def test_a_run_of_the_first_release_grows_and_has_items_from_then_on(fleet, lab):
    shutil.copytree(Path(__file__).parents[2] / "release/format-1/arms", lab.folder / "old")
    file, directory = lab.folder / "old/experiment.toml", RunDirectory(lab.folder / "old/finished")
    before = reader_of(directory).findings()
    assert [each.first["origin"]["item"] for each in before.findings] == [None, None]
    assert "stored before runs kept items" in before.notes[0]
    file.write_text(file.read_text().replace("max_epochs = 3", "max_epochs = 4"))

    result = fleet.run(file, "finished")

    rows = list(result.records(with_items=True))
    assert {r["epoch"] for r in rows if r["origin"]["item"]} == {4}
    assert sum(each.count for each in result.findings) == len(rows)
    assert verify(directory).ok
