"""`show`, `list`, `export` and `report`, on one real run whose every name looks like markup."""

import csv
import io
import json
import shutil
from xml.etree import ElementTree

import pytest

from explore_cluster import load_run
from tests.support.lab import Lab
from tests.support.pages import ParsedPage

NAMES = ["<script>", "=SUM(A1)", "$x$", "[bold]", "_under", "漢字"]
IN_CSV = {name.replace("=", "'=") for name in NAMES}
FIGURES = ["families", "novelty", "novelty-by-units", "timeline"]
ADAPTER = """
class Named:
    def __init__(self, items, trace):
        self.names = items

    def list_seed_items(self):
        return [{"item_id": name, "family": name} for name in self.names]

    def compile_variant(self, spec, seed_item):
        raise ValueError(spec["spec_id"])

    def execute(self, item):
        name = item["family"]
        return {"observation_keys": [name], "weighted_flags": {"f": -2}, name: "a,\\n\\u2028b"}
"""


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("reading"))
    lab.write("named.py", ADAPTER)
    specs = [{"spec_id": name, "seed_family": name, "intent": name, "ops": []} for name in NAMES]
    lab.write("catalog.json", json.dumps({"specs": specs}))
    arm = {"planner": "router", "budget_minutes": 60, "max_epochs": 1, "frontier_max_lanes": 6}
    arms = {name: arm | {"variant_catalog": "catalog.json"} for name in NAMES}
    lab.experiment(NAMES, adapter="named:Named", arms=arms, name="</title><script>[bold]")
    lab.result = lab.run("--local-slots", 1).json
    yield lab
    lab.close()


@pytest.fixture(scope="module")
def reported(lab):
    return lab.cli("report", "run", "--figures", "paper/figures", "--json")


def csv_rows(text):
    return list(csv.DictReader(io.StringIO(text, newline="")))


def test_show_prints_what_run_printed(lab):
    assert lab.cli("show", "run", "--json").json == lab.result


def test_names_stay_text_in_the_terminal(lab):
    lines = lab.cli("show", "run").stdout.splitlines()
    assert lines[0].startswith("</title><script>[bold]: passed")
    assert set(NAMES) <= {line.split()[0] for line in lines if line.strip()}


def test_list_finds_runs_and_goes_on_past_a_damaged_one(lab):
    shutil.copytree(lab.folder / "run/arms", lab.folder / "old/broken/arms")
    lab.write("old/broken/manifest.json", "{")
    lab.write("website/manifest.json", "{}")

    lines = lab.cli("list").stdout.splitlines()

    assert [line.split()[:2] for line in lines[2:]] == [
        ["old/broken", "unreadable"],
        ["run", "</title><script>[bold]"],
    ]


def test_jsonl_has_a_record_a_line_in_fold_order(lab):
    records = [json.loads(line) for line in lab.cli("export", "run").stdout.splitlines()]

    assert records == lab.records()
    assert [r["arm_key"] for r in records] == [name for name in NAMES for _ in range(12)]
    assert [r["item_id"] for r in records[:6]] == NAMES
    expected = {"replicate": 0, "epoch": 1, "is_variant": False, "variant_spec_id": None}
    expected |= {"raw_value": -1, "novel_value": -1, "execution_status": "ok", "attempt": 1}
    assert records[0].items() >= (expected | {"<script>": "a,\n\u2028b"}).items()
    assert records[-1]["adapter_error"]["type"] == "ValueError"


def test_exported_csv_holds_no_formula_and_keeps_negative_numbers(lab):
    rows = csv_rows(lab.cli("export", "run", "--format", "csv").stdout)

    assert len(rows) == 72
    for column in ("arm_key", "family"):
        assert {row[column] for row in rows} == IN_CSV
    assert {row["variant_spec_id"] for row in rows} == IN_CSV | {""}
    assert set(rows[0]) > IN_CSV
    assert (float(rows[0]["raw_value"]), rows[0]["<script>"]) == (-1, "a,\n\u2028b")


def test_the_report_leads_with_the_verdict_and_needs_no_network_or_script(lab, reported):
    assert reported.json["report"] == str(lab.folder / "run/report.html")
    assert "Warning" not in reported.stderr
    page = ParsedPage(lab.folder / "run/report.html")

    assert page.headline == load_run(lab.folder / "run").comparison.verdict
    assert "svg" in page.tags
    assert not page.tags & {"script", "link", "img", "iframe"}
    links = [value for name, value in page.attributes if name.endswith(("href", "src"))]
    ids = [f"#{value}" for name, value in page.attributes if name == "id"]
    assert len(ids) == len(set(ids))
    assert set(links) <= set(ids)


def test_names_stay_text_in_the_reports_tables_and_charts(lab, reported):
    page = ParsedPage(lab.folder / "run/report.html")
    for section, column in {"comparison": 0, "families": 0, "variants": 0, "errors": 2}.items():
        assert {row[column] for row in page.rows[section]} >= set(NAMES), section
    for section in ("novelty", "families", "timeline"):
        assert set(page.plotted[section]) >= set(NAMES), section


def test_each_figure_comes_as_pdf_and_svg_with_its_csv_and_names_stay_text(lab, reported):
    folder = lab.folder / "paper/figures"
    files = {f"{folder}/{name}.{form}" for name in FIGURES for form in ("pdf", "svg", "csv")}
    assert set(reported.json["figures"]) == files == set(map(str, folder.iterdir()))
    for name in FIGURES:
        pdf = (folder / f"{name}.pdf").read_bytes()
        assert pdf.startswith(b"%PDF")
        assert b"/Type3" not in pdf
        assert b"LastResort" not in pdf  # The font of boxes for missing characters.
        assert set(ElementTree.parse(folder / f"{name}.svg").getroot().itertext()) >= set(NAMES)
        rows = csv_rows((folder / f"{name}.csv").read_text(encoding="utf-8"))
        assert {row["arm"] for row in rows} == IN_CSV


def test_the_demo_ends_with_its_reports_path_and_keeps_it_out_of_the_json(lab, tmp_path):
    short = [f"--set=arms.{arm}.max_epochs=1" for arm in ("sweep", "router", "adaptive")]
    words = ["--run-dir", tmp_path, "--local-slots", 1, "--set=replicates=1", *short]

    demo = lab.cli("demo", "--json", *words)

    assert demo.stderr.splitlines()[-1] == f"Report: {tmp_path}/report.html"
    assert ParsedPage(tmp_path / "report.html").headline == demo.json["comparison"]["verdict"]
