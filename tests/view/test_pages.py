"""What the viewer shows of stored runs."""

import json
import os
import re
import shlex
import shutil
from pathlib import Path
from urllib.parse import urljoin

import pytest

from explore_cluster.reports.contents import Contents
from explore_cluster.reports.readers import reader_of
from explore_cluster.runs.storage.directory import RunDirectory
from tests.release.walking import commands
from tests.support.stored import StoredRun, entry
from tests.support.viewing import serving, settled
from tests.support.waiting import wait_for

STORED = Path(__file__).parents[1] / "release/format-1"


def hunt(path, epochs=2):
    """Each epoch has 60 units. Every tenth has a flag, and the eighth is an error."""

    def unit(n):
        made = entry(
            n,
            item_id=f"item-{n}",
            family="odd" if n % 2 else "even",
            item={"text": f"Größe {n}!"},
            error=f"no {n}" if n % 60 == 7 else None,
            weighted_flags={} if n % 10 else {"round": 1},
        )
        made.output = f"printed by {n}"
        return made

    run = StoredRun(path, {"a": {}})
    run.add("a", 0, [[unit(60 * e + n) for n in range(60)] for e in range(epochs)])
    return run


def files_of(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


def test_every_link_of_the_first_releases_runs_leads_to_a_page_and_nothing_is_written():
    before, seen, waiting, lines = files_of(STORED), {}, ["/"], set()
    with serving(STORED) as origin:
        while waiting:
            if (path := waiting.pop()) not in seen:
                seen[path] = page = settled(origin, path)
                assert (page.status, "damaged" in page.text) == (200, False), path
                lines |= set(re.findall(r"(?m)^explore-cluster (.*)", page.text))
                links = (href for _, href in page.links if not re.search("^#|sort=", href))
                waiting += [urljoin(path, href) for href in links]

    assert sorted(row[3] for row in seen["/"].rows["runs"][1:]) == [
        *["interrupted"] * 3,
        *["passed"] * 3,
    ]
    assert "was interrupted" in seen["/runs/arms%2Fkilled/"].text
    candidate = seen["/runs/search%2Ffinished/candidates?id=candidate-0002"]
    assert re.search(r"-1\s*\+2\s*Against its parent, candidate-0001", candidate.text)
    assert "move_joints([0.2])" in seen["/runs/episodes%2Ffinished/episodes?id=slide/1"].text
    assert files_of(STORED) == before
    known = commands()
    for name, *words in map(shlex.split, lines):
        known[name].make_context(name, words)
    assert {line.split()[0] for line in lines} >= {"list", "report", "export", "explain"}


def test_a_finding_leads_to_its_record_its_item_and_its_output(tmp_path, get):
    hunt(tmp_path / "hunt")

    finding = get("/").follow("hunt").follow("ValueError: no 7")
    record = finding.follow("a/0/1/7")

    assert [row[2] for row in finding.follow("2 records").listed] == ["item-7", "item-67"]
    for text in ('"text": "Größe 7!"', "printed by 7", f"rerun {tmp_path}/hunt a/0/1/7"):
        assert text in record.text
    assert record.follow("ValueError: no 7").path == finding.path
    assert [row[0] for row in record.follow("Findings").listed] == ["ValueError: no 7", "round"]


def test_pages_of_records_hold_each_once_and_keep_their_filter_and_order(tmp_path, get):
    hunt(tmp_path / "hunt")

    def items(page):
        return [int(row[2].removeprefix("item-")) for row in page.listed]

    first = get("/runs/hunt/records?family=odd").follow("Novelty")
    second = first.follow("Next")

    assert items(first) + items(second) == [*range(119, 0, -2)]
    assert "60 of 120 rows match. Shown: 51 to 60." in second.text
    assert "Next" not in dict(second.links)
    assert items(second.follow("Previous")) == items(first)
    assert items(get("/runs/hunt/records?page=3")) == [*range(100, 120)]
    assert items(get("/runs/hunt/records?q=GR%C3%96SSE+11!")) == [11]
    assert items(get("/runs/hunt/records?q=round&novelty=30")) == [30]
    assert items(get("/runs/hunt/records?q=%25")) == []


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("/runs/hunt/records?page=0", 400, "a whole number"),
        (f"/runs/hunt/records?page={10**30}", 400, "a whole number"),
        ("/runs/hunt/records?sort=-colour", 400, "no column colour"),
        ("/runs/hunt/records?q=%ff%00&page=9", 200, "0 of 60 rows"),
        ("/runs/hunt/records?id=a/0/1/60", 404, "do not include a/0/1/60"),
        ("/runs/hunt/records?id=a/0/2/0", 404, "do not include"),
        ("/runs/hunt/candidates", 404, "no candidates"),
        ("/runs/other/", 404, "no run other"),
        ("/runs/%00/", 404, "no run"),
        ("/fleet", 404, "--redis"),
        ("/else/where", 404, "no such page"),
    ],
)
def test_a_wrong_url_is_told_what_is_wrong(tmp_path, get, path, status, words):
    hunt(tmp_path / "hunt", epochs=1)

    page = get(path)

    assert (page.status, words in page.text) == (status, True)


def test_a_list_takes_in_new_epochs_and_a_run_that_replaced_another(tmp_path, get):
    hunt(tmp_path / "hunt", epochs=1)
    assert "60 rows" in get("/runs/hunt/records").text
    assert get("/runs/hunt/findings").listed[1][-1] == "6"

    hunt(tmp_path / ".longer", epochs=3)
    shutil.copytree(tmp_path / ".longer/arms", tmp_path / "hunt/arms", dirs_exist_ok=True)

    assert "180 rows" in get("/runs/hunt/records").text
    assert [row[-1] for row in get("/runs/hunt/findings").listed] == ["3", "18"]

    shutil.rmtree(tmp_path / "hunt")
    StoredRun(tmp_path / "hunt", {"a": {}}).add("a", 0, [[entry(item_id="new")]])
    manifest = tmp_path / "hunt/manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"run_id": "another"}))

    assert [row[2] for row in get("/runs/hunt/records").listed] == ["new"]


def test_a_damaged_epoch_is_named_and_the_others_are_listed_until_it_is_restored(tmp_path, get):
    hunt(tmp_path / "hunt")
    epoch = tmp_path / "hunt/arms/a/0/epochs/000001.jsonl"
    whole = epoch.read_bytes()
    epoch.write_bytes(whole[:-200])

    for path in ("", "records", "records?id=a/0/1/3"):
        assert f"{epoch} was changed or cut short" in get(f"/runs/hunt/{path}").text
    assert "60 rows" in get("/runs/hunt/records").text
    assert "explore-cluster verify" in get("/runs/hunt/").text

    epoch.write_bytes(whole)

    wait_for(lambda: "120 rows" in get("/runs/hunt/records").text, "the restored rows")


def test_a_passed_run_that_lost_its_checkpoint_is_not_shown_as_an_empty_one(tmp_path, get):
    hunt(tmp_path / "hunt")
    (tmp_path / "hunt/arms/a/0/checkpoint.json").unlink()

    for path in ("", "records", "findings"):
        assert "checkpoint.json is missing" in get(f"/runs/hunt/{path}").text


@pytest.mark.parametrize(
    ("manifest", "words"), [('{"run_id', "is damaged"), ('{"format_version": 99}', "newer format")]
)
def test_a_run_whose_manifest_cannot_be_read_says_why(tmp_path, get, manifest, words):
    StoredRun(tmp_path / "run", {"a": {}})
    (tmp_path / "run/manifest.json").write_text(manifest)

    runs = get("/")

    assert "unreadable" in runs.text
    assert (runs.follow("run").status, words in runs.follow("run").text) == (409, True)


def test_a_run_that_was_killed_before_its_first_boundary_says_so(tmp_path, get):
    StoredRun(tmp_path / "run", {"a": {}}, status="running")

    assert "was interrupted" in get("/runs/run/").text
    assert "0 rows" in get("/runs/run/records").text


@pytest.mark.parametrize("name", ["a b/#1?%2F", "日本語", os.fsdecode(b"caf\xe9")])
def test_any_folder_name_has_a_url(tmp_path, get, name):
    StoredRun(tmp_path / name, {"a": {}}).add("a", 0, [[entry(item_id="mine")]])

    (href,) = (href for _, href in get("/").links if href.startswith("/runs/"))

    assert get(f"{href}records").listed[0][2] == "mine"


def test_a_browser_that_has_the_report_is_not_sent_it_again(tmp_path, get):
    hunt(tmp_path / "hunt", epochs=1)

    first = get("/runs/hunt/")
    again = get("/runs/hunt/", {"X-Known-Version": dict(first.attributes)["data-version"]})

    assert ("svg" in first.tags, "svg" in again.tags) == (True, False)
    assert again.headline == first.headline


def test_a_kind_with_no_contents_of_its_own_lists_what_export_prints():
    reader = reader_of(RunDirectory(STORED / "episodes/finished"))

    listing = Contents(reader).listings()["records"]

    (read,) = listing.batches().values()
    assert [row.values[:3] for row in read()] == [[0, "slide", "0"], [1, "slide", "1"]]
    assert json.loads(listing.detail("1").sections[0].parts[0].text) == [*reader.rows()()][1]
    assert listing.detail("2") is None
