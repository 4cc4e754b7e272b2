"""The catalog of a running arm, and the frontier requests that ask for more."""

import json
import re
from pathlib import Path

import pytest

from explore_cluster.base.errors import InputError
from tests.support.lab import items

DOCS = Path(__file__).parents[3] / "docs"
GUIDED = {"planner": "router", "variant_catalog": "catalog.json", "frontier_max_lanes": 1}


def spec(name, family="f0", **fields):
    return {"spec_id": name, "seed_family": family} | fields


def listing(*specs):
    return json.dumps({"specs": specs})


def requests(lab, folder="run"):
    return json.loads((lab.folder / folder / "frontier_requests_main.json").read_bytes())


def taken(arm):
    return [(choice.epoch, choice.spec_id) for choice in arm.variants]


def first_block(page, language):
    text = (DOCS / page).read_text(encoding="utf-8")
    return re.search(f"```{language}\n(.*?)```", text, re.DOTALL)[1]


def test_the_documented_adapter_takes_the_documented_answer_while_it_runs(fleet, lab):
    lab.write("expressions.py", first_block("adapters.md", "python"))
    lab.write("ideas.json", first_block("variants.md", "json"))
    lab.write("catalog.json", listing())
    fields = first_block("adapters.md", "toml") + 'variant_catalog = "catalog.json"\n'
    fields = fields.replace("budget_minutes = 1\n", "budget_minutes = 60\n")

    def answer(boundary):
        if boundary.epoch == 3:
            lab.cli("catalog", "add", requests(lab)["catalog"], "ideas.json")

    result = fleet.run(lab.write("experiment.toml", fields), on_boundary=answer)

    (arm,) = result.arms
    assert (arm.epoch_count, arm.error_count, arm.coverage_count) == (20, 0, 2)
    assert sorted(taken(arm)) == [(4, "conditional"), (4, "slice")]
    assert all(record["novel_value"] > 0 for record in result.records() if record["is_variant"])


def test_a_catalog_that_breaks_neither_stops_the_arm_nor_goes_unmentioned(fleet, lab, caplog):
    good = [spec(f"s{n}") for n in range(4)]
    lab.write("catalog.json", listing(*good))
    edits = {
        1: listing(*good)[:-20],
        2: listing(*good, None),
        3: listing(*good, spec("late", priority="high")),
        4: listing(*good, spec("late", priority=1)),
    }
    problems = []

    def edit(boundary):
        problems.append(requests(lab)["catalog_problem"])
        if boundary.epoch in edits:
            lab.write("catalog.json", edits[boundary.epoch])

    experiment = lab.experiment(items(1), arm=GUIDED | {"max_epochs": 5})
    (arm,) = fleet.run(experiment, on_boundary=edit).arms

    assert taken(arm) == [(1, "s0"), (2, "s1"), (3, "s2"), (4, "s3"), (5, "late")]
    assert problems == [None, *arm.warnings, None]
    causes = ["not valid JSON", "specs[4]: should be", "specs[4].priority: should be"]
    for cause, warning in zip(causes, arm.warnings, strict=True):
        assert cause in warning
        assert cause in caplog.text


def test_a_broken_catalog_refuses_a_new_run_but_not_a_resume(fleet, lab):
    lab.write("catalog.json", listing(spec("a"), spec("b"), spec("c")))
    experiment, boundaries = lab.experiment(items(1), arm=GUIDED | {"max_epochs": 3}), []
    first = fleet.run(experiment, on_boundary=boundaries.append, should_cancel=lambda: boundaries)
    assert (first.status, first.arms[0].epoch_count) == ("aborted", 1)
    lab.write("catalog.json", "{")

    with pytest.raises(InputError, match=r"catalog\.json: not valid JSON"):
        fleet.run(experiment, "new")
    (arm,) = fleet.run(experiment).arms

    assert not (lab.folder / "new").exists()
    assert taken(arm) == [(1, "a"), (2, "b"), (3, "c")]
    assert "not valid JSON" in arm.warnings[0]


def test_a_spec_that_does_not_compile_is_used_up_in_its_place_even_under_fatal(fleet, lab):
    specs = [spec(f"{n}-{f}", f"f{f}") for n in range(2) for f in range(2)]
    specs[0]["ops"] = specs[3]["ops"] = "break"
    specs[1]["ops"] = specs[2]["ops"] = "fine"
    lab.write("catalog.json", listing(*specs, spec("0-2", "f2", ops="break")))
    arm = GUIDED | {"max_epochs": 3, "frontier_max_lanes": 3, "item_failure_policy": "fatal"}

    result = fleet.run(lab.experiment(items(3), arm=arm))

    variants = [record for record in result.records() if record["is_variant"]]
    assert result.status == "passed"
    assert [(r["epoch"], r["variant_spec_id"]) for r in variants] == taken(result.arms[0])
    errors = {r["variant_spec_id"]: r["adapter_error"] for r in variants if "adapter_error" in r}
    error = {"type": "ValueError", "message": "these ops make no sense"}
    assert errors == {"0-0": error, "0-2": error, "1-1": error}


def test_replicates_share_a_frozen_catalog_and_keep_their_own_files(fleet, lab):
    lab.write("catalog.json", listing(spec("early")))
    experiment = lab.experiment(items(1), arm=GUIDED | {"max_epochs": 2}, replicates=2)

    def edit(_):
        lab.write("catalog.json", listing(spec("late")))

    result = fleet.run(experiment, on_boundary=edit)

    for arm in result.arms:
        assert taken(arm) == [(1, "early")]
        assert "frozen" in arm.warnings[0]
        assert requests(lab, f"run/arms/main/{arm.replicate}")["replicate"] == arm.replicate


def test_frontier_requests_show_each_family_its_own_keys_best_family_first(fleet, lab):
    many = [f"key{n:02}" for n in range(40)]
    work = [
        {"item_id": "a", "family": "accepted", "text": "seed a"},
        {"item_id": "r", "family": "refused", "text": "seed r"},
    ]
    work[0]["record"] = {"observation_keys": many, "accepted": True}
    work[1]["record"] = {"observation_keys": ["own"]}
    lab.write("catalog.json", listing(spec("s", "accepted"), spec("orphan", "absent")))

    (arm,) = fleet.run(lab.experiment(work, arm=GUIDED | {"frontier_max_lanes": 0})).arms

    asked = requests(lab)
    assert [asked[n] for n in ("epoch", "total_seen_keys", "pending_total")] == [1, 41, 2]
    assert asked["specs_without_seed"] == ["orphan"]
    assert arm.warnings == ['spec "orphan" waits, as no seed has its family "absent"']
    assert "catalog add" in asked["how_to_respond"]
    refused, accepted = asked["families"]
    assert refused == {
        "family": "refused",
        "gain": 2.53,
        "seed_item_id": "r",
        "seed_text": "seed r",
        "pending_count": 0,
        "observation_keys": ["own"],
    }
    assert (accepted["gain"], accepted["pending_count"]) == (2.28, 1)
    assert len(set(accepted["observation_keys"]) & set(many)) == 24
    router = json.loads((lab.folder / "run/router_state_main.json").read_bytes())
    progress = json.loads((lab.folder / "run/rolling_progress_main.json").read_bytes())
    assert router["families"]["accepted"]["runs"] == 1
    assert progress["novel_value_cum"] == arm.novel_value_total
