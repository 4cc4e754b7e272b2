import pytest

from explore_cluster import load_run
from tests.support.stored import StoredRun, contest, entry

HIGH, LOW = [20, 21, 22, 23, 24], [10, 11, 12, 13, 14]


def comparison_of(run):
    return load_run(run.path).comparison


def test_an_arm_that_beats_every_other_wins(tmp_path):
    found = comparison_of(contest(tmp_path, {"low": LOW, "high": HIGH, "same": LOW}))

    assert found.winner == "high"
    assert found.verdict.startswith("high wins on final novelty: 22 against 12 for low")
    assert [pair.a12 for pair in found.pairs] == [0, 0.5, 1]
    assert found.pairs[0].p_value == pytest.approx(2 / 252)
    assert found.pairs[0].p_holm == pytest.approx(3 * 2 / 252)


def test_beating_only_some_arms_is_not_winning(tmp_path):
    found = comparison_of(contest(tmp_path, {"a": HIGH, "b": HIGH, "c": LOW}))
    assert found.winner is None
    assert "a (22) cannot be told from b (22)" in found.verdict


@pytest.mark.parametrize(
    ("changes", "why"),
    [
        ({"endpoints": {"a": HIGH[:4], "b": LOW[:4]}}, "at least 5 replicates"),
        ({"endpoints": {"a": HIGH}}, "only one arm"),
        ({"options": {"a": {"budget_minutes": 11}}}, "unequal budgets"),
        ({"options": {"b": {"max_epochs": 1}}, "stop": "max_epochs"}, "unequal budgets"),
        ({"status": "running"}, "has not finished"),
        ({"status": "failed"}, "has not finished"),
        ({"status": "aborted"}, "has not finished"),
    ],
)
def test_a_clear_lead_is_no_win_if_the_contest_cannot_tell(tmp_path, changes, why):
    found = comparison_of(contest(tmp_path, **{"endpoints": {"a": HIGH, "b": LOW}} | changes))
    assert found.winner is None
    assert why in found.verdict


@pytest.mark.parametrize(("judged", "winner"), [("endpoint", "late"), ("area", "early")])
def test_the_file_chooses_what_the_winner_is_judged_on(tmp_path, judged, winner):
    run = StoredRun(tmp_path, {"early": {}, "late": {}}, replicates=5, winner_by=judged)
    for n in range(5):
        run.add("early", n, [[entry(100 + n)]])
        run.add("late", n, [[entry(0)], [entry(0)], [entry(110 + n)]])
    assert comparison_of(run).winner == winner


def test_each_measure_follows_from_the_records(tmp_path):
    run = StoredRun(tmp_path, {"a": {"budget_minutes": 2.5}}, coverage_denominator=8)
    first = [entry(6, seconds=30), entry(family="broken", node="m", seconds=30, error="no")]
    run.add("a", 0, [first, [entry(4, family="g", seconds=60)], [entry(2, seconds=60)]])

    (arm,) = comparison_of(run).arms

    assert (arm.endpoint.iqm, arm.endpoint.low, arm.raw_value) == (12, None, 16)
    assert arm.area.iqm == 6 * 1.5 + 4 * 0.5
    assert (arm.coverage_count, arm.coverage_share) == (2, 0.25)
    assert (arm.novelty_per_worker_minute, arm.novelty_per_compute_minute) == (2, 4)
    nodes = {name: (node.error_count, node.busy_minutes) for name, node in arm.nodes.items()}
    assert nodes == {"m": (1, 0.5), "n": (0, 2.5)}


def test_a_replicate_under_way_adds_its_errors_but_does_not_lower_its_arm(tmp_path):
    run = StoredRun(tmp_path, {"a": {}}, replicates=3, status="running")
    run.add("a", 0, [[entry(10)]])
    run.add("a", 1, [[entry(1), entry(error="no")]], stop=None)

    (arm,) = comparison_of(run).arms

    assert (arm.replicates, arm.endpoint.values, arm.error_count) == (1, [10], 1)


def test_arms_too_many_for_their_replicates_are_told_how_many_they_need(tmp_path):
    endpoints = {str(arm): [100 * arm + value for value in LOW] for arm in range(5)}
    found = comparison_of(contest(tmp_path, endpoints))
    assert found.winner is None
    assert found.verdict.endswith("5 arms need at least 6 replicates.")
