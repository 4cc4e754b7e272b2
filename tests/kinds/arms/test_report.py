import itertools
import string

import pytest

from explore_cluster import InputError, load_run
from explore_cluster.kinds.arms.report.page import arms_page
from explore_cluster.reports.html.page import Table
from explore_cluster.reports.report import write_report
from explore_cluster.runs.storage.directory import RunDirectory
from tests.support.pages import ParsedPage
from tests.support.stored import StoredRun, contest, entry


def page_of(run):
    return ParsedPage(write_report(run.directory).report)


def chart_rows(run, name):
    return list(next(c for c in arms_page(run.directory).charts() if c.name == name).rows())


def table_rows(run, title):
    section = next(s for s in arms_page(run.directory).sections if s.title == title)
    table = next(part for part in section.parts if isinstance(part, Table))
    return [[cell.text for cell in row] for row in table.rows]


def test_a_curve_steps_at_boundaries_and_ends_at_the_comparisons_estimate(tmp_path):
    run = StoredRun(tmp_path, {"a": {}}, replicates=2)
    run.add("a", 0, [[entry(2)], [entry(2)], [entry(6)]])
    run.add("a", 1, [[entry(4), entry(0)]])

    rows = chart_rows(run, "novelty")

    assert [row[1:3] for row in rows] == [(0, 0), (1, 3), (2, 4), (3, 7)]
    endpoint = load_run(tmp_path).comparison.arms[0].endpoint
    assert rows[-1][2:5] == (endpoint.iqm, endpoint.low, endpoint.high)
    assert [row[1:3] for row in chart_rows(run, "novelty-by-units")] == [(0, 0), (1, 1), (2, 4)]


def test_a_variant_shows_its_mean_earnings_over_the_replicates_that_chose_it(tmp_path):
    run = StoredRun(tmp_path, {"a": {}}, replicates=3)
    run.add("a", 0, [[entry(50), entry(spec="poor", error="no")], [entry(4, spec="rich")]])
    run.add("a", 1, [[entry(8, spec="rich")]])
    run.add("a", 2, [[entry(1)]])

    assert table_rows(run, "Variants") == [
        ["rich", "f", "a", "2", "2", "0", "7", "6"],
        ["poor", "f", "a", "1", "1", "1", "1", "0"],
    ]


def test_errors_that_differ_only_in_numbers_are_one_group(tmp_path):
    run = StoredRun(tmp_path, {"a": {}, "b": {}})
    run.add("a", 0, [[entry(error="disk full"), entry(error="line 1"), entry(error="line 22")]])
    run.add("b", 0, [[entry(error="line 3")]])

    assert [row[2:] for row in page_of(run).rows["errors"][1:]] == [
        ["line 1", "In a (2), b (1); the numbers in the message vary", "i", "3"],
        ["disk full", "In a (1)", "i", "1"],
    ]


@pytest.mark.parametrize(
    ("state", "said"),
    [
        ({"status": "running"}, "was interrupted"),
        ({"status": "failed", "error": "<b>no seeds"}, "The run failed: <b>no seeds"),
        ({"status": "aborted", "reason": "cancelled"}, "stopped early (cancelled)"),
    ],
)
def test_a_run_with_no_boundary_gets_a_page_that_says_how_it_stands(tmp_path, state, said):
    page = page_of(StoredRun(tmp_path, {"a": {}, "b": {}}, **state))
    assert page.headline.startswith("No winner")
    assert said in page.text
    assert "nothing to show yet" in page.text


def test_a_run_whose_adapter_had_no_seeds_gets_a_page(tmp_path):
    run = StoredRun(tmp_path, {"a": {}})
    run.add("a", 0, [], stop="seed_queue_empty")
    page = page_of(run)
    assert "No unit has run." in page.text
    assert "seed_queue_empty" in page.rows["comparison"][-1]


def test_a_run_that_is_going_is_reported_up_to_its_last_boundary(tmp_path):
    run = StoredRun(tmp_path, {"a": {}, "b": {}}, replicates=5, status="running")
    run.add("a", 0, [[entry(0, seconds=0, error="no")]], stop=None, warnings=["a broken catalog"])
    with run.directory.lock():
        page = page_of(run)
    assert page.headline.startswith("No winner yet")
    assert "The run is still going" in page.text
    assert "Arm a: a broken catalog" in page.text


def test_a_huge_run_gets_a_small_page_that_says_what_it_leaves_out(tmp_path):
    run = StoredRun(tmp_path / "run", {"a": {}})
    words = map("".join, itertools.product(string.ascii_lowercase, repeat=3))
    entries = [
        entry(n, family=word * 100, node=f"n{n % 150}", at=n, error=word, spec=word)
        for n, word in zip(range(3000), words, strict=False)
    ]
    run.add("a", 0, [entries], warnings=[f"warning {n}" for n in range(500)])

    page = page_of(run)

    assert (run.path / "report.html").stat().st_size < 600_000
    for left_out in ["15 of 3,000 families", "100 of 3,000 variants", "100 of 150 nodes"]:
        assert f"Shown: {left_out}" in page.text
    assert "30 of 500 warnings" in page.text
    assert "without 2,970 records" in page.text
    assert "142 other nodes" in page.plotted["timeline"]
    assert len(chart_rows(run, "families")) == 3000


def test_with_many_arms_the_best_are_plotted_and_all_are_compared(tmp_path):
    run = contest(tmp_path, {f"arm{n}": [n] for n in range(10)})
    assert {row[0] for row in chart_rows(run, "novelty")} == {f"arm{n}" for n in range(2, 10)}
    assert [row[0] for row in table_rows(run, "Comparison")] == [f"arm{9 - n}" for n in range(10)]
    assert "best 8 of 10 arms" in arms_page(run.directory).notices[0].text


def test_a_file_in_place_of_the_figures_folder_is_refused_and_kept(tmp_path):
    run = contest(tmp_path / "run", {"a": [1]})
    (tmp_path / "taken").write_text("mine")
    with pytest.raises(InputError, match=r"cannot write figures in .*taken"):
        write_report(run.directory, tmp_path / "taken")
    assert (tmp_path / "taken").read_text() == "mine"


def test_a_folder_that_holds_no_run_is_refused_before_anything_is_written(tmp_path):
    with pytest.raises(InputError, match="holds no run"):
        write_report(RunDirectory(tmp_path), tmp_path / "figures")
    assert list(tmp_path.iterdir()) == []
