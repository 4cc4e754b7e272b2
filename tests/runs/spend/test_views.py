"""Spend as commands show it."""

import re

import pytest
from prometheus_client.parser import text_string_to_metric_families

from explore_cluster import DamagedRunError, load_run
from explore_cluster.reports.report import write_report
from explore_cluster.reports.verify import verify
from explore_cluster.runs.storage.directory import RunDirectory
from tests.support.lab import items
from tests.support.limiter import calling_experiment
from tests.support.provider import Provider
from tests.support.waiting import wait_for

WORK = [*items(2), {"item_id": "check", "family": "checks", "kind": "verifier"}]
ARMS = {name: {"budget_minutes": 60, "max_epochs": n} for name, n in [("<one>", 1), ("two", 2)]}


@pytest.fixture(scope="module")
def run(fleet):
    """The second arm's last call is held while `status` and `metrics` look."""
    lab = fleet.lab
    with Provider() as provider:
        provider.faults.extend([None] * 8 + ["hold"])
        calling_experiment(lab, WORK, provider.table(), arms=ARMS)
        command = lab.start_run()
        wait_for(lambda: provider.held, "the last call")

        def live_status():
            status = lab.cli("status", "run", "--json").json["runs"][0]
            return status["spend"]["calls"] == 8 and status

        seen = {"status": wait_for(live_status, "8 calls"), "shown": lab.cli("status").stdout}
        seen["metrics"] = lab.cli("metrics", "--once").stdout
        provider.release()
        yield seen | {
            "json": command.finish().json,
            "bill": provider.bill,
            "dir": lab.folder / "run",
        }


def test_status_and_metrics_have_spend_by_arm_and_kind_while_a_call_is_open(run):
    spend = run["status"]["spend"]
    assert (spend["open_calls"], spend["by_arm"]["<one>"]["by_kind"]["agent"]["calls"]) == (1, 2)
    assert re.search(r"<one> +verifier +1 .* \$0\.0000", run["shown"])
    assert "The end of 1 call is not yet known." in run["shown"]
    families = text_string_to_metric_families(run["metrics"])
    samples = {f.name.removeprefix("explore_cluster_"): f.samples for f in families}
    assert len(samples) == run["metrics"].count("# TYPE")  # No two metrics share a name.
    calls = {(s.labels["arm"], s.labels["kind"]): s.value for s in samples["model_calls"]}
    assert (calls["<one>", "agent"], calls["<one>", "verifier"], sum(calls.values())) == (2, 1, 8)
    assert sum(s.value for s in samples["spend_usd"]) == pytest.approx(spend["cost_usd"])
    assert sum(s.value for s in samples["spend_reserved_usd"]) == spend["reserved_usd"] > 0


def test_the_result_and_the_report_have_novelty_per_dollar(run, fleet):
    result = run["json"]
    assert result["spend"]["cost_usd"] == float(run["bill"])
    first = result["arms"][0]
    rate = result["comparison"]["arms"][0]["novelty_per_usd"]
    assert rate == pytest.approx(3 / first["spend"]["cost_usd"])

    shown = fleet.lab.cli("show", "run").stdout
    page = write_report(RunDirectory(run["dir"]), None).report.read_text(encoding="utf-8")

    assert re.search(rf"<one> +\(all\) +3 .* {rate:,.0f}", shown)
    section = page[page.index("Novelty per $") :]
    assert f"{rate:,.0f}" in section
    assert "&lt;one&gt;" in section


@pytest.mark.parametrize(
    ("file", "change", "words"),
    [
        ("accounting.jsonl", lambda b: b.replace(b'"0.0000', b'"0.0001', 1), "damaged in line"),
        ("accounting.jsonl", lambda b: b[:-1], "has 17 whole entries"),
        ("accounting.jsonl", lambda b: b + b"{", "has grown"),
        ("manifest.json", lambda b: b.replace(b'"calls": 9', b'"calls": 8'), "does not add up"),
    ],
)
def test_verify_names_the_file_whose_spend_is_wrong(run, file, change, words):
    directory, path = RunDirectory(run["dir"]), run["dir"] / file
    assert verify(directory).spend == load_run(run["dir"]).spend
    kept = path.read_bytes()
    path.write_bytes(change(kept))
    try:
        with pytest.raises(DamagedRunError, match=f"{file} .*{words}"):
            verify(directory)
    finally:
        path.write_bytes(kept)
