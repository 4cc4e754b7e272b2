"""What may and may not be done to a run directory."""

import json
import shutil

import pytest

from explore_cluster import DamagedRunError, InputError, load_run
from explore_cluster.reports.verify import verify
from explore_cluster.runs.storage.directory import RunDirectory
from tests.support.lab import Lab, items
from tests.support.server import free_port

EPOCH = "run/arms/main/0/epochs/000002.jsonl"


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("finished"))
    lab.experiment(items(3), arm={"max_epochs": 3})
    lab.run("--local-slots", 1)
    lab.close()
    return lab


@pytest.fixture
def lab(lab, finished):
    shutil.copytree(finished.folder / "run", lab.folder / "run")
    shutil.copy(finished.folder / "experiment.toml", lab.folder)
    return lab


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def replace(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: replace(path, '"i1"', '"i9"'),
        lambda path: path.write_text("".join(path.read_text().splitlines(True)[:-2])),
        lambda path: path.write_bytes(path.read_bytes()[:-1]),
        lambda path: path.write_bytes(b""),
        lambda path: path.unlink(),
        lambda path: shutil.copy(path.with_name("000001.jsonl"), path),
    ],
    ids=["changed", "shortened", "torn", "emptied", "missing", "swapped"],
)
def test_verify_names_a_damaged_epoch_file(lab, damage):
    assert verify(RunDirectory(lab.folder / "run")).records == 9
    damage(lab.folder / EPOCH)

    with pytest.raises(DamagedRunError, match=r"000002\.jsonl"):
        verify(RunDirectory(lab.folder / "run"))


def test_verify_exits_1_for_totals_that_the_records_do_not_add_up_to(lab):
    path = lab.folder / "run/arms/main/0/checkpoint.json"
    checkpoint = json.loads(path.read_text())
    checkpoint["state"]["totals"]["novel_value"] += 1
    path.write_text(json.dumps(checkpoint))

    assert "checkpoint.json has totals" in lab.cli("verify", "run", status=1).stderr


def test_a_link_out_of_the_run_directory_is_not_followed(lab):
    (lab.folder / EPOCH).rename(lab.folder / "outside")
    (lab.folder / EPOCH).symlink_to(lab.folder / "outside")

    with pytest.raises(DamagedRunError, match="leads outside"):
        load_run(lab.folder / "run")


def test_a_newer_format_is_refused_by_name(lab):
    replace(lab.folder / "run/manifest.json", '"format_version": 2', '"format_version": 3')

    with pytest.raises(InputError, match=r"newer format 3.*upgrade"):
        load_run(lab.folder / "run")


def test_a_directory_that_holds_a_different_experiment_is_refused_and_unchanged(lab):
    before = contents(lab.folder / "run")

    said = lab.run("--set", "arms.main.planner=router", status=2).stderr

    assert 'arms.main.planner was "sweep" and is now "router"' in said
    assert "choose another --run-dir" in said
    assert contents(lab.folder / "run") == before


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("planner", "planer", 'arms.main.planer: unknown option; did you mean "planner"?'),
        ("scripted:", "scriptd:", 'correct the name; did you mean "scripted"?'),
        ("minutes = 60", "minutes = -1", "budget_minutes: should be greater than 0, not -1"),
        ("[arms.main]", "[arms.main", "correct it\n    [arms.main"),
    ],
)
def test_a_mistake_in_the_file_exits_2_with_its_cause_and_makes_nothing(lab, old, new, message):
    replace(lab.folder / "experiment.toml", old, new)

    refused = lab.run(run_dir="new", status=2)

    assert refused.stderr.startswith("Error: experiment.toml: ")
    assert message in refused.stderr
    assert message in refused.json["error"]
    assert not (lab.folder / "new").exists()


def test_an_unreachable_redis_exits_2_and_makes_nothing(lab):
    where = f"127.0.0.1:{free_port()}"

    said = lab.run("--redis", f"redis://:hunter2@{where}", run_dir="new", status=2).stderr

    assert f"cannot reach Redis at redis://{where}" in said
    assert "that the server is running" in said
    assert "hunter2" not in said
    assert not (lab.folder / "new").exists()


def test_a_wrong_command_line_exits_2_and_still_prints_one_json_document(lab):
    refused = lab.run("--local-slot", 1, status=2)

    assert "--local-slots" in refused.stderr
    assert refused.json["ok"] is False
