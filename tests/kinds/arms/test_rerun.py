"""From a run's findings to running one of them again, with the real commands."""

import json
import subprocess
import sys

import pytest

from tests.support.lab import Lab, items

WORK = [
    {"item_id": "fine"},
    {"item_id": "raises", "do": "raise"},
    {"item_id": "crashes", "do": "segfault"},
    {"item_id": "hangs", "do": "hang", "timeout_seconds": 1},
    {"item_id": "invalid", "timeout_seconds": "soon"},
]


@pytest.fixture(scope="module")
def hunted(fleet, tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("hunted"))
    source = (lab.folder / "scripted.py").read_text()
    lab.write(
        "scripted.py", source.replace("        rng = ", "        print('at work')\n        rng = ")
    )
    fleet.run(lab.experiment(WORK, max_attempts=1, serialize_families=False))
    yield lab
    lab.close()


def snapshot(lab):
    return {path: path.read_bytes() for path in (lab.folder / "run").rglob("*") if path.is_file()}


def test_a_crash_a_hang_and_an_error_come_with_their_items_and_happen_again(hunted):
    found = hunted.cli("findings", "run", "--json").json["findings"]
    stored = snapshot(hunted)

    firsts = [each["first"] for each in found if each["first"]["node"]]
    assert [each["origin"]["item"] for each in firsts] == [WORK[n] for n in (2, 3, 1, 0)]
    for first in firsts:
        again = hunted.cli(
            "rerun", hunted.folder / "run", first["origin"]["id"], "--json", folder="/"
        )
        assert next(iter(again.json.items())) == ("same", True)
        assert again.json["records"][0]["origin"] == first["origin"]
        assert first["item_id"] == "fine" or "scripted.py" in again.json["traceback"]
    assert snapshot(hunted) == stored
    assert not hunted.processes()


def test_the_summary_opens_with_the_findings_and_explain_has_the_output_and_stack(hunted):
    assert (
        hunted.cli("show", "run").stdout.splitlines()[2].startswith("5 findings: 1 crash, 1 hang")
    )
    told = hunted.cli("explain", "run", "main/0/1/2").stdout
    assert "in execute" in told
    assert "at work" in told.partition("The latest output")[2]
    lines = hunted.cli("export", "run", "--with-items").stdout.splitlines()
    assert json.loads(lines[3])["origin"]["item"] == WORK[3]


@pytest.mark.parametrize(
    ("unit", "message"), [("main/0/1/4", "its item was invalid"), ("main/0/1/5", "has no unit")]
)
def test_what_is_no_unit_is_refused(hunted, unit, message):
    assert message in hunted.cli("rerun", "run", unit, status=2).stderr


def test_a_debugger_stops_the_clock_and_changed_code_is_noted(hunted):
    source = (hunted.folder / "scripted.py").read_text()
    stop = "        breakpoint()\n        return {}\n        node = "
    hunted.write("edited/scripted.py", source.replace("        node = ", stop))
    words = ["rerun", "run", "main/0/1/3", "--folder", "edited"]

    done = subprocess.run(
        [sys.executable, "-m", "explore_cluster", *words],
        input="time.sleep(1.5)\np item['item_id'].upper()\nc\n",
        capture_output=True,
        text=True,
        cwd=hunted.folder,
        env=hunted.environment,
        check=True,
    )

    assert "'HANGS'" in done.stdout
    assert 'Not the same as in the run: execution_status.\n{"' in done.stdout
    assert "the code has changed since the run: scripted.py" in done.stderr


def test_it_asks_before_it_may_spend_or_use_an_owned_key(lab):
    lab.use_server()
    lab.start_node("bench", "--owns", "scope")
    lab.wait_for_node("bench")
    lab.experiment([{"item_id": key, "concurrency_key": key} for key in ("scope", "other")])
    lab.run()
    paid = {"main": {"base_url": "http://127.0.0.1:9/v1", "model": "never-called"}}
    lab.experiment(items(1), models=paid)
    lab.run(run_dir="paid")
    starts = len(lab.trace.starts())

    assert (
        "holds scope, which a node owned" in lab.cli("rerun", "run", "main/0/1/0", status=2).stderr
    )
    assert "may call models.main" in lab.cli("rerun", "paid", "main/0/1/0", status=2).stderr

    assert len(lab.trace.starts()) == starts
    assert lab.cli("rerun", "run", "main/0/1/0", "--yes", "--json").json["same"]
    assert lab.cli("rerun", "run", "main/0/1/1", "--json").json["same"]
