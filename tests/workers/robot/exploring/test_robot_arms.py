"""Episodes as an arm's adapter."""

import json

import pytest

from explore_cluster import run_arms
from explore_cluster.base.errors import InputError
from explore_cluster.examples import copy_example
from explore_cluster.kinds.episodes.definition import EpisodesDefinition
from explore_cluster.kinds.episodes.kind import ROBOT_ADAPTER
from explore_cluster.models.client import Models
from explore_cluster.models.table import Script
from explore_cluster.reports.report import write_report
from explore_cluster.runs.spend.reservations import Account
from explore_cluster.runs.storage.directory import RunDirectory
from explore_workers.robot.exploring import Episodes
from tests.support.limiter import limiter_in

SWEEP = {"main": {"budget_minutes": 60, "max_epochs": 1}}


def explore(folder, url, **options):
    options = {"tasks": ["pick-place-v3"], "robot": {"options": {"cameras": []}}} | options
    fields = {"adapter": ROBOT_ADAPTER, "adapter_options": options, "arms": SWEEP}
    return run_arms(fields, folder / "run", redis_url=url)


@pytest.mark.slow
def test_the_example_returns_to_snapshots_repeats_itself_and_reports_frames(tmp_path, robot_fleet):
    file = copy_example("robot", tmp_path)
    small = file.read_text().replace("replicates = 5", "replicates = 1")
    file.write_text(small.replace("max_epochs = 16", "max_epochs = 2"))

    result = run_arms(file, tmp_path / "run", redis_url=robot_fleet)

    records = list(result.records())
    sweep, adaptive = ([r for r in records if r["arm_key"] == arm] for arm in ("sweep", "adaptive"))
    same = ("observation_keys", "follow_ups", "artifacts", "steps")
    assert [[r[n] for n in same] for r in sweep[:2]] == [[r[n] for n in same] for r in adaptive[:2]]
    assert {key.split(":")[1] for key in sweep[0]["observation_keys"]} == {
        "cell",
        "contact",
        "event",
    }
    assert adaptive[2]["item_id"].startswith("follow-up:")
    assert "basketball-v3:event:pick:COMPLETED" not in adaptive[2]["observation_keys"]
    assert adaptive[2]["steps"] > adaptive[0]["steps"]
    page = write_report(RunDirectory(result.run_dir)).report.read_text()
    assert page.count("data:image/jpeg") == sum(r["novel_value"] > 0 for r in records)
    assert EpisodesDefinition(tmp_path / "episodes.toml").prepare(None).metering.on_nodes


def test_programs_share_a_prefix_and_none_gets_past_the_shield(tmp_path, robot_fleet):
    codes = ["print(len(get_state().contacts))", "follow([[9] * 8])", "1 / 0"]
    programs = [{"code": code} for code in codes]

    result = explore(tmp_path, robot_fleet, prefix="pick('object')", programs=programs)

    prefix, looked, refused, raised = result.records()
    assert prefix["record_kind"] == "shared_prefix"
    assert "pick-place-v3:contact:left_finger+obj" in prefix["observation_keys"]
    assert (looked["steps"], looked["stdout"]) == (prefix["steps"], "2\n")
    assert json.loads(looked["follow_ups"][0]["snapshot"])["progress"]["step"] == prefix["steps"]
    assert (refused["steps"], refused["shield_rejections"]) == (prefix["steps"], 1)
    assert refused["observation_keys"] == ["pick-place-v3:event:follow:SHIELD_REJECTED"]
    assert "ZeroDivisionError" in raised["error"]
    assert result.arms[0].warnings == ["a program raised ZeroDivisionError: division by zero"]


@pytest.fixture(scope="module")
def blind_adapter():
    """With no programs, and no graphics."""
    adapter = Episodes(tasks=["reach-v3"])
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MUJOCO_GL", "disable")
        yield adapter
    adapter._robots.discard()


def test_with_no_program_a_model_drives_and_success_is_a_flag(blind_adapter, tmp_path):
    script = Script(replies=["<python>move(locate('goal')); finish()</python>"])
    models = Models({"main": script}, limiter_in(tmp_path), Account(), "agent")
    (item,) = blind_adapter.list_seed_items()

    record = blind_adapter.execute(item, 0, models)

    assert (record["accepted"], record["weighted_flags"]) == (True, {"success": 1})


def test_a_variant_runs_its_specs_code_and_missing_cameras_are_a_warning(blind_adapter):
    (seed,) = blind_adapter.list_seed_items()

    record = blind_adapter.execute(
        blind_adapter.compile_variant({"code": "wait(0.1)"}, seed), 0, {}
    )

    assert (record["steps"], record["accepted"], record["artifacts"]) == (8, False, {})
    assert "there are no cameras" in record["warnings"][0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tasks": ["reach"]}, 'did you mean "reach-v3"'),
        ({"robot": {"driver": "mine:Simulator"}}, "explores only metaworld"),
        ({"robot": {"name": "so101-a"}}, "explores only metaworld"),
        ({"programs": [{"code": "move("}]}, "program-1 is not Python"),
    ],
)
def test_bad_options_are_refused_before_anything_runs(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        explore(tmp_path, None, **options)
