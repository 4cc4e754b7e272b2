"""What a cap does to a run, its arms and their units."""

from collections import Counter

import pytest

from explore_cluster import InputError
from explore_cluster.reports.verify import verify
from explore_cluster.runs.storage.directory import RunDirectory
from tests.support.lab import items
from tests.support.limiter import calling_experiment

SCRIPT = {"replies": ["one", "two"]}
ONE_EPOCH = {"budget_minutes": 60, "max_epochs": 1}


def statuses(result, **wanted):
    records = [record for record in result.records() if wanted.items() <= record.items()]
    return Counter(record["execution_status"] for record in records)


def test_a_raised_cap_finishes_the_skipped_items_and_buys_none_twice(fleet, lab, provider):
    def run(calls):
        spend = {"max_calls": calls}
        return fleet.run(calling_experiment(lab, items(12), provider.table(), spend=spend))

    stopped = run(5)

    assert (stopped.status, stopped.reason) == ("aborted", "spend_exhausted")
    assert stopped.arms[0].stop_reason == "spend_exhausted"
    assert statuses(stopped) == {"ok": 5, "skipped": 7}
    assert (stopped.arms[0].error_count, stopped.arms[0].novel_value_total) == (0, 5)

    again = run(5)

    assert (again.status, again.arms[0].stop_reason) == ("aborted", "spend_exhausted")
    assert list(again.records()) == list(stopped.records())
    with pytest.raises(InputError, match=r"spend\.max_calls was 5 and is now 4, but it may only"):
        run(4)

    done = run(100)

    assert (done.status, done.arms[0].stop_reason) == ("passed", "max_epochs")
    finished = [r["item_id"] for r in done.records() if r["execution_status"] == "ok"]
    assert sorted(finished) == sorted(item["item_id"] for item in items(12))
    assert done.spend.calls == len(provider.requests) == 12
    assert done.spend.cost_usd == float(provider.bill)
    verify(RunDirectory(done.run_dir))


def test_an_arms_cap_stops_each_of_its_replicates_and_no_other_arm(fleet, lab):
    arms = {"thrifty": ONE_EPOCH | {"spend": {"max_calls": 2}}, "free": ONE_EPOCH}

    result = fleet.run(calling_experiment(lab, items(5), SCRIPT, arms=arms, replicates=2))

    assert result.status == "passed"
    stops = {(arm.arm_key, arm.stop_reason) for arm in result.arms}
    assert stops == {("thrifty", "spend_exhausted"), ("free", "max_epochs")}
    assert statuses(result, arm_key="thrifty", replicate=1) == {"ok": 2, "skipped": 3}
    assert {key: arm.calls for key, arm in result.spend.by_arm.items()} == {
        "thrifty": 4,
        "free": 10,
    }
    assert result.spend.scripted_calls == 14


def test_the_runs_cap_stops_later_arms_too_and_a_resume_leaves_finished_ones_alone(fleet, lab):
    arms = dict.fromkeys("abc", ONE_EPOCH)
    file = calling_experiment(lab, items(3), SCRIPT, arms=arms, spend={"max_calls": 4})

    for result in (fleet.run(file), fleet.run(file)):
        assert [(arm.stop_reason, arm.epoch_count) for arm in result.arms] == [
            ("max_epochs", 1),
            ("spend_exhausted", 1),
            ("spend_exhausted", 0),
        ]


def test_a_denied_unit_is_skipped_under_fatal_and_even_if_its_adapter_hides_that(fleet, lab):
    work = items(1, calls=3, kind="judge", swallow=True)
    arm, spend = {"item_failure_policy": "fatal"}, {"max_calls_by_kind": {"judge": 2}}

    result = fleet.run(calling_experiment(lab, work, SCRIPT, arm=arm, spend=spend))

    assert (result.status, statuses(result)) == ("aborted", {"skipped": 1})
    assert result.spend.by_kind["judge"].calls == 2


def test_epochs_in_flight_fold_and_the_stop_is_the_caps(fleet, lab):
    arm = {"max_epochs": 3, "epochs_in_flight": 3}

    result = fleet.run(calling_experiment(lab, items(4), SCRIPT, arm=arm, spend={"max_calls": 2}))

    assert (result.arms[0].stop_reason, result.arms[0].epoch_count) == ("spend_exhausted", 3)
    assert statuses(result) == {"ok": 2, "skipped": 10}


def test_max_minutes_stops_a_run_that_calls_no_model(fleet, lab):
    file = lab.experiment(items(2), arm={"max_epochs": 10**6}, spend={"max_minutes": 0.005})

    result = fleet.run(file)

    assert (result.status, result.arms[0].stop_reason) == ("aborted", "spend_exhausted")
    assert result.active_minutes >= 0.005


def test_a_context_overflow_is_an_error_record_that_names_the_remedy(fleet, lab, provider):
    provider.context = 100

    result = fleet.run(calling_experiment(lab, items(1, text="word " * 100), provider.table()))

    (record,) = result.records()
    assert record["adapter_error"]["type"] == "ContextOverflow"
    assert "shorten the prompt or lower max_output_tokens" in record["adapter_error"]["message"]
    assert len(provider.requests) == 1


def test_the_call_of_a_cancelled_unit_is_abandoned(fleet, lab, provider):
    provider.faults.append("stall")
    file = calling_experiment(lab, items(1), provider.table())

    cancelled = fleet.run(file, should_cancel=lambda: provider.billed_calls)

    spend = cancelled.spend
    assert (cancelled.reason, spend.unpriced_calls, spend.open_calls) == ("cancelled", 1, 0)
    assert spend.reserved_usd > provider.bill
