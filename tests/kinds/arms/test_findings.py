"""Findings, objectives and `compare`, on runs that are written straight to disk."""

import pytest

from explore_cluster import InputError, load_run
from explore_cluster.kinds.arms.report import findings as findings_module
from explore_cluster.reports.readers import compare_runs, reader_of
from explore_cluster.reports.report import write_report
from explore_cluster.runs.storage.directory import RunDirectory
from tests.support.pages import ParsedPage
from tests.support.stored import StoredRun, contest, entry

LOWEST = {"field": "loss", "goal": "minimize"}


def flagged(flag, text, **fields):
    return entry(weighted_flags={flag: 1}, item={"text": text}, **fields)


def scored(path, values, objective=LOWEST):
    run = StoredRun(path, {key: {} for key in values}, replicates=5, objective=objective)
    for key, own in values.items():
        for number, value in enumerate(own):
            epochs = [[entry(error="no")], [entry(private={"loss": value}, item={"n": number})]]
            run.add(key, number, epochs)
    return run


@pytest.mark.parametrize("has_sightings", [True, False])
def test_a_finding_has_its_count_its_arms_and_its_first_and_smallest_record(
    tmp_path, has_sightings
):
    run = StoredRun(tmp_path, {"a": {}, "b": {}}, replicates=2)
    run.has_sightings = has_sightings
    run.add("a", 0, [[entry(), entry()], [entry(), flagged("leak", "long input")]])
    run.add("b", 0, [[flagged("leak", "x", private={"log": "y" * 50}), flagged("leak", "abc")]])
    run.add("a", 1, [[entry(), flagged("leak", "cba"), flagged("leak", "z", family="g")]])

    leak, other = reader_of(run.directory).findings().findings

    assert (leak.kind, leak.name, leak.family, leak.count, other.family) == (
        "flag",
        "leak",
        "f",
        4,
        "g",
    )
    assert leak.first["origin"] == {"id": "a/0/2/1", "item": {"text": "long input"}, "seed": 7}
    assert leak.smallest["origin"] == {"id": "b/0/1/1", "item": {"text": "abc"}, "seed": 7}
    assert {arm: tuple(dict(by).values()) for arm, by in leak.arms.items()} == {
        "a": (2, 2, 3, 1.5),
        "b": (2, 1, 1, 1),
    }


def test_errors_are_one_finding_if_only_their_input_differs(tmp_path):
    def raised(message, function="parse", line=1):
        unit = entry(error=message)
        unit.traceback = f'Traceback:\n  File "/on/node{line}/p.py", line {line}, in {function}\n'
        return unit

    run = StoredRun(tmp_path, {"a": {}})
    alike = [raised("can't read 'a b' at 12"), raised("can't read \"it's\" at 0x1f", line=9)]
    run.add(
        "a", 0, [[*alike, raised("can't read 'a' at 1", "scan"), raised("can't write 'a' at 1")]]
    )

    assert [(f.name, f.where, f.count) for f in load_run(tmp_path).findings] == [
        ("ValueError: can't read 'a b' at 12", "parse in p.py", 2),
        ("ValueError: can't read 'a' at 1", "scan in p.py", 1),
        ("ValueError: can't write 'a' at 1", "parse in p.py", 1),
    ]


def test_a_flood_of_flags_is_cut_off_and_hides_no_error(tmp_path, monkeypatch):
    monkeypatch.setattr(findings_module, "MOST_OF_A_KIND", 3)
    run = StoredRun(tmp_path, {"a": {}})
    run.add("a", 0, [[flagged(f"flag {n}", "") for n in range(10)], [entry(error="late")]])

    found = reader_of(run.directory).findings()

    assert [each.kind for each in found.findings] == ["adapter_error", "flag", "flag", "flag"]
    assert found.left_out == 7
    assert "leaves out 7 sightings" in found.notes[-1]


def test_the_report_opens_with_findings_and_keeps_their_text_as_text(tmp_path):
    run = StoredRun(tmp_path, {"a": {}})
    run.add("a", 0, [[flagged("<b>flag</b>", "<script>alert(1)</script>")]])

    report = write_report(run.directory).report

    assert report.read_text().split('<section id="')[1].startswith("findings")
    assert "<script>" not in report.read_text()
    assert '"text": "<script>alert(1)</script>"' in ParsedPage(report).text


@pytest.mark.parametrize(("goal", "winner"), [("minimize", "low"), ("maximize", "high")])
def test_an_objective_decides_by_its_goal(tmp_path, goal, winner):
    values = {"low": [-5, -4, -3, -2, -1], "high": [1, 2, 3, 4, 5]}
    run = scored(tmp_path, values, {"field": "loss", "goal": goal})

    result = load_run(tmp_path)

    assert (result.comparison.metric, result.comparison.winner) == ("objective", winner)
    assert [arm.objective.values for arm in result.comparison.arms] == list(values.values())
    assert [point.best_objective for point in result.arms[0].checkpoints] == [None, -5]
    assert result.arms[-1].best_record["origin"]["item"] == {"n": 4}
    assert "The best record of low" in ParsedPage(write_report(run.directory).report).text


@pytest.mark.parametrize("goal", ["minimize", "maximize"])
def test_a_missing_or_non_finite_value_ranks_last_and_is_counted(tmp_path, goal):
    values = {"none": ["NaN", "Infinity", "-Infinity", None, True], "some": [1, 2, 3, 4, 5]}
    run = scored(tmp_path, values, {"field": "loss", "goal": goal})

    comparison = load_run(tmp_path).comparison

    assert comparison.winner == "some"
    assert "3 against no value for none" in comparison.verdict
    assert [arm.missing_objective_count for arm in comparison.arms] == [10, 5]
    assert comparison.arms[0].objective is None
    figures = write_report(run.directory, tmp_path / "figures").figures
    assert "objective-by-units.csv" in [path.name for path in figures]


def test_an_objective_that_no_record_has_names_no_winner(tmp_path):
    run = scored(tmp_path, {"a": [1] * 5, "b": [2] * 5}, {"field": "los", "goal": "minimize"})

    assert write_report(run.directory).verdict.endswith('no record has a finite number in "los".')


def compared(*runs):
    return compare_runs([RunDirectory(run.path) for run in runs])


def test_compare_judges_each_arm_of_each_run_and_each_against_itself(tmp_path):
    low, high = [1, 2, 3, 4, 5], [11, 12, 13, 14, 15]
    old = contest(tmp_path / "old", {"a": low, "b": low})
    new = contest(tmp_path / "new", {"a": high, "b": low})

    found = compared(old, new)

    assert found.winner == "new:a"
    assert {key: each.winner for key, each in found.by_arm.items()} == {"a": "new:a", "b": None}
    longer = contest(tmp_path / "longer", {"a": high}, options={"a": {"budget_minutes": 20}})
    assert "unequal budgets" in compared(old, longer).verdict
    assert "different objectives" in compared(scored(tmp_path / "s", {"a": low}), old).verdict
    with pytest.raises(InputError, match="each once"):
        compared(old, old)


def test_compare_lists_the_findings_that_are_new_or_gone(tmp_path):
    old, new = (StoredRun(tmp_path / name, {"a": {}}) for name in ("old", "new"))
    old.add("a", 0, [[flagged("mended", ""), entry(error="line 1")]])
    new.add("a", 0, [[flagged("fresh", ""), entry(error="line 2")]])

    found = compared(old, new)

    assert [each.name for each in found.new_findings + found.gone_findings] == ["fresh", "mended"]


def test_a_data_frame_has_the_items_fields_and_loses_none_of_the_records(tmp_path):
    run = StoredRun(tmp_path, {"a": {}})
    mine = {"loss": 0.5, "origin": "Rome"}
    run.add("a", 0, [[entry(item={"rate": 0.1, "epoch": 30, "item_id": "i"}, private=mine)]])

    result = load_run(tmp_path)

    (row,) = result.to_dataframe().to_dict("records")
    assert [row[name] for name in ("rate", "loss", "epoch", "item.epoch")] == [0.1, 0.5, 1, 30]
    assert (row["origin.id"], row["origin.seed"]) == ("a/0/1/0", 7)
    assert next(result.records())["origin"] == "Rome"
