import pytest

from explore_cluster.kinds.arms.experiment import Arm
from explore_cluster.kinds.arms.state import ReplicateState
from explore_cluster.kinds.arms.stopping import MAX_EPOCHS, conclusion, note_epoch, reason_to_stop
from tests.support.folding import entries, failure, record

NOVEL, STALE, FAILED = record(novel_value=1), record(), failure()


def reason_after(epochs, seconds=None, **options):
    """Each epoch is one record. The budget is 600 seconds."""
    arm, state = Arm(budget_minutes=10, **options), ReplicateState()
    seconds = seconds or [1] * len(epochs)
    for each, taken in zip(epochs, seconds, strict=True):
        note_epoch(state, arm, entries(each), taken)
    stop = reason_to_stop(state, arm, "main", len(epochs) + 1, sum(seconds))
    return stop and stop.reason


def test_the_first_epoch_starts_even_with_no_time_left():
    assert (
        reason_to_stop(ReplicateState(), Arm(budget_minutes=1), "main", epoch=1, seconds=99) is None
    )


@pytest.mark.parametrize(
    ("seconds", "options", "reason"),
    [
        ([279], {}, None),
        ([280], {}, "duration_guard"),
        ([280], {"duration_guard_factor": 1.0}, None),
        ([599], {"duration_guard_factor": 0}, None),
        ([600], {}, "budget_exhausted"),
        ([400, 1, 1], {}, "duration_guard"),
        ([400, 1, 1, 1], {}, None),
        ([400, 1, 1, 1], {"duration_guard_epochs": 4}, "duration_guard"),
        ([1, 1], {"max_epochs": 2}, "max_epochs"),
    ],
)
def test_stops_on_time(seconds, options, reason):
    assert reason_after([NOVEL] * len(seconds), seconds, **options) == reason


@pytest.mark.parametrize(
    ("epochs", "reason"),
    [
        ([NOVEL, STALE, STALE], "saturated"),
        ([STALE, NOVEL, STALE], None),
        ([STALE, FAILED, FAILED], None),
        ([FAILED, FAILED, FAILED], "persistent_failure"),
        ([FAILED, FAILED, STALE, FAILED], None),
    ],
)
def test_stops_on_results(epochs, reason):
    assert reason_after(epochs, saturation_epochs=2, persistent_failure_epochs=3) == reason


@pytest.mark.parametrize(
    ("epochs", "options", "fails"),
    [
        ([[FAILED]], {}, True),
        ([[FAILED]] * 2, {"persistent_failure_epochs": 99}, True),
        ([[NOVEL] * 9, [FAILED] * 9], {}, True),
        ([[NOVEL] * 9, [FAILED] * 9], {"persistent_failure_epochs": 6}, False),
        ([[NOVEL] * 9, [FAILED] * 8 + [NOVEL]], {}, False),
        ([[FAILED] * 9, [NOVEL] * 9], {}, False),
        ([[NOVEL]] * 99 + [[FAILED]], {}, False),
        ([[NOVEL, FAILED, FAILED]] * 9 + [[FAILED] * 3], {}, False),
        ([[NOVEL] * 99, [FAILED] * 3 + [record(execution_status="skipped")]], {}, False),
    ],
)
def test_an_arm_that_stops_fails_only_if_it_learnt_nothing_or_ended_in_an_outage(
    epochs, options, fails
):
    arm, state = Arm(budget_minutes=10, **options), ReplicateState()
    for records in epochs:
        state.totals.add(entries(*records), 0, 1)
        note_epoch(state, arm, entries(*records), 1)

    assert bool(conclusion(state, arm, "main", len(epochs), MAX_EPOCHS).outage) == fails
