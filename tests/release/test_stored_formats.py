"""Stored runs keep opening. These were written on another machine, at another path."""

import shutil
from pathlib import Path

import pytest

from explore_cluster import load_run
from explore_cluster.kinds.arms.experiment import RESUME_POLICY, ArmsExperiment
from explore_cluster.reports.report import write_report
from explore_cluster.reports.verify import verify
from explore_cluster.runs.registry import KINDS
from explore_cluster.runs.storage.directory import RunDirectory
from explore_cluster.runs.storage.manifest import FORMAT_VERSION
from tests.release.storing import start
from tests.support.pages import ParsedPage

HERE = Path(__file__).parent
each_stored = pytest.mark.parametrize(
    ("version", "kind"), [(n, kind) for n in range(1, FORMAT_VERSION + 1) for kind in KINDS]
)


@pytest.fixture
def lab(lab, version, kind):
    shutil.copytree(HERE / f"format-{version}" / kind, lab.folder, dirs_exist_ok=True)
    return lab


def outcome(run_dir):
    """The records, without where and for how long they ran."""
    varying = ("node", "attempt", "seconds", "duration_minutes")
    records = load_run(run_dir).records()
    return [{n: v for n, v in each.items() if not n.endswith(varying)} for each in records]


@each_stored
def test_a_finished_run_verifies_and_has_a_report(lab, version, kind):
    directory = RunDirectory(lab.folder / "finished")

    assert directory.read_manifest().format_version == version
    assert verify(directory).ok
    assert load_run(directory.path).status == "passed"
    written = write_report(directory)
    assert "stored" in ParsedPage(written.report).text


@each_stored
def test_a_killed_run_resumes_to_the_records_of_the_finished_one(lab, version, kind):
    killed, whole = lab.folder / "killed", outcome(lab.folder / "finished")
    assert verify(RunDirectory(killed)).ok
    assert load_run(killed).status == "interrupted"
    assert 0 < len(outcome(killed)) < len(whole)

    assert start(lab, kind, "killed").finish().json["status"] == "passed"

    resumed = outcome(killed)
    if (version, kind) == (1, "search"):  # The first release did not score this seed again.
        assert load_run(killed).gain.verdict == "better"
        resumed = [each for each in resumed if each["iteration"] or each["stage"] == "search"]
    assert resumed == whole
    assert RunDirectory(killed).read_manifest().format_version == FORMAT_VERSION
    assert verify(RunDirectory(killed)).ok


def test_a_finished_search_keeps_its_champion_and_claims_no_gain_that_it_never_measured():
    result = load_run(HERE / "format-1/search/finished")

    assert (result.champion_candidate_id, result.champion_score) == ("candidate-0002", 2)
    assert (result.gain, result.warnings) == (None, [])
    assert "but the seed was not scored again" in repr(result)


def test_an_option_that_is_newer_than_a_run_counts_as_its_default():
    older = {"adapter": "a:A", "arms": {"a": {"budget_minutes": 1}}}

    def refusals(**more):
        today = ArmsExperiment.model_validate(older | more).model_dump(mode="json")
        return list(RESUME_POLICY.refusals(older, today, finished=False))

    assert refusals() == []
    assert refusals(seed=1) == ["seed was 0 and is now 1"]
