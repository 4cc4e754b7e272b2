"""When an arm's units start, and when the arm stops."""

import itertools

import pytest

from explore_cluster import load_run
from tests.support.lab import items

HOUR = {"budget_minutes": 60, "max_epochs": 1}
SAME = {"observation_keys": ["same"], "weighted_flags": {}}


def open_gate_at(lab, starts, **wanted):
    """A `should_cancel` that never cancels. It opens the gate "g" once so many have started."""

    def watch():
        if len(lab.trace.starts(**wanted)) >= starts:
            lab.trace.open_gate("g")

    return watch


def earnings(result, arm):
    return [
        (r["replicate"], r["epoch"], r["item_id"], r["observation_keys"], r["novel_value"])
        for r in result.records()
        if r["arm_key"] == arm
    ]


def test_the_router_starts_the_best_family_first_and_folds_as_listed(fleet, lab):
    minutes = {"slow": 9, "fair": 3, "quick": 1}
    work = [
        {"item_id": name, "family": name, "record": {"duration_minutes": cost}}
        for name, cost in minutes.items()
    ]
    arm = {"planner": "router", "max_epochs": 2, "worker_count": 1}

    result = fleet.run(lab.experiment(work, arm=arm))

    assert [start["item"] for start in lab.trace.starts()] == [*minutes, *reversed(minutes)]
    assert [record["item_id"] for record in result.records()] == [*minutes, *minutes]


def test_worker_count_is_reached_and_never_passed(fleet, lab):
    experiment = lab.experiment(items(8, gate="g", sleep=0.02), arm={"worker_count": 2})

    fleet.run(experiment, should_cancel=open_gate_at(lab, 2))

    assert lab.trace.most_at_once() == 2


@pytest.mark.parametrize(("serialize", "at_once"), [(True, 2), (False, 3)])
def test_a_family_runs_one_item_at_a_time_unless_that_is_off(fleet, lab, serialize, at_once):
    work = items(3, family="one", gate="g", sleep=0.05)
    work[2]["concurrency_key"] = "one"  # A key of its own, which is not the family's.
    experiment = lab.experiment(work, serialize_families=serialize)

    fleet.run(experiment, should_cancel=open_gate_at(lab, at_once))

    assert lab.trace.most_at_once() == at_once


def test_stagger_delays_each_workers_first_start_in_every_epoch(fleet, lab):
    arm = {"stagger_seconds": 0.4, "max_epochs": 2}
    experiment = lab.experiment(items(3, gate="g"), arm=arm)
    gate = lab.trace.folder / "gate-g"

    def open_for_each_third_start():
        starts = lab.trace.starts()
        if len(starts) % 3 == 0 and len(starts) > len(lab.trace.spans()):
            gate.touch()

    fleet.run(
        experiment, should_cancel=open_for_each_third_start, on_boundary=lambda _: gate.unlink()
    )

    for epoch in (1, 2):
        # A fence is the microsecond of its grant, so a slow runner cannot blur the gaps.
        first, second, third = sorted(s["fence"] / 1e6 for s in lab.trace.starts(epoch=epoch))
        assert second - first > 0.39
        assert third - first > 0.79


def test_arms_take_turns_by_replicate_and_meet_the_same_seeds(fleet, lab):
    work = [*items(2), *items(1)]
    arms = {name: HOUR | {"planner": name, "max_epochs": 2} for name in ("sweep", "router")}

    result = fleet.run(lab.experiment(work, arms=arms, replicates=2))

    turns = itertools.groupby(start["arm"] for start in lab.trace.starts())
    assert [arm for arm, _ in turns] == ["sweep", "router", "sweep", "router"]
    assert earnings(result, "sweep") == earnings(result, "router")
    draws = [tuple(keys) for *_, keys, _ in earnings(result, "sweep")]
    assert len(set(draws)) == len(draws) == 12


def test_arms_together_share_no_family_key_and_no_ledger(fleet, lab):
    work = items(1, gate="g")
    experiment = lab.experiment(work, arms={"a": HOUR, "b": HOUR}, arms_together=True)

    result = fleet.run(experiment, should_cancel=open_gate_at(lab, 2))

    assert lab.trace.most_at_once() == 2
    assert [arm.novel_value_total for arm in result.arms] == [3.5, 3.5]


def test_with_epochs_in_flight_a_slow_item_idles_nothing_and_changes_nothing(fleet, lab):
    specs = ", ".join(f'{{"spec_id": "s{n}", "seed_family": "f{n % 3}"}}' for n in range(7))
    lab.write("catalog.json", f'{{"specs": [{specs}]}}')
    work = items(3)
    work[0] |= {"gate": "g", "gate_epoch": 1}
    arm = HOUR | {"planner": "router", "variant_catalog": "catalog.json"}
    arm |= {"max_epochs": 6, "epochs_in_flight": 3}
    experiment = lab.experiment(work, arms={"wide": arm, "narrow": arm | {"worker_count": 1}})

    result = fleet.run(experiment, should_cancel=open_gate_at(lab, 1, epoch=3))

    wide, narrow = result.arms
    assert earnings(result, "wide") == earnings(result, "narrow")
    assert wide.variants == narrow.variants
    assert sorted(choice.spec_id for choice in wide.variants) == [f"s{n}" for n in range(7)]
    # Epochs 1 to 3 are planned before any boundary, so their families count as never run.
    assert {c.epoch: c.gain for c in wide.variants if c.epoch <= 3} == {1: 2.25, 2: 2.28, 3: 2.31}


def test_an_arm_saturates_and_its_saved_plans_still_fold(fleet, lab):
    arm = HOUR | {"max_epochs": 50, "saturation_epochs": 2}
    arms = {"one": arm, "three": arm | {"epochs_in_flight": 3}}

    result = fleet.run(lab.experiment(items(1, record=SAME), arms=arms))

    stops = [(arm.stop_reason, arm.epoch_count) for arm in result.arms]
    assert stops == [("saturated", 3), ("saturated", 5)]


def test_the_guard_stops_an_arm_whose_next_epoch_would_not_fit(fleet, lab):
    arm = {"max_epochs": 50, "duration_guard_factor": 1e6}

    (result,) = fleet.run(lab.experiment(items(1, sleep=0.01), arm=arm)).arms

    assert result.stop_reason == "duration_guard"
    assert result.elapsed_minutes < result.budget_minutes


def test_at_the_deadline_a_running_unit_finishes_and_the_rest_are_skipped(fleet, lab):
    arm = {"planner": "router", "budget_minutes": 0.001, "max_epochs": 50, "worker_count": 1}

    result = fleet.run(lab.experiment(items(3, sleep=2), arm=arm))

    (arm,) = result.arms
    assert [r["execution_status"] for r in result.records()] == ["ok", "skipped", "skipped"]
    assert (result.status, arm.stop_reason) == ("passed", "budget_exhausted")
    assert (arm.skipped_count, arm.error_count, arm.coverage_count) == (2, 0, 1)
    assert len(lab.trace.starts()) == 1


def test_nothing_but_errors_fails_the_run_and_a_resume_tries_again(fleet, lab):
    arm = {"max_epochs": 3, "persistent_failure_epochs": 2}
    experiment = lab.experiment(items(1, do="raise"), arm=arm)

    result = fleet.run(experiment)

    assert (result.status, result.arms[0].stop_reason) == ("failed", "persistent_failure")
    assert "2 epochs in a row; the last was ValueError: it went wrong" in result.error
    assert fleet.run(experiment).arms[0].epoch_count == 4


def test_an_arm_with_no_seeds_ends_at_once(fleet, lab):
    fleet.run(lab.experiment([]))

    (arm,) = load_run(lab.folder / "run").arms
    assert (arm.stop_reason, arm.epoch_count) == ("seed_queue_empty", 0)
