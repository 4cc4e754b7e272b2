"""Runs of episodes through Celery, and what can be read from their directories."""

import json
import shutil

import pytest
import tomli_w

from explore_cluster import DamagedRunError, InputError, run_episodes
from explore_cluster.reports.report import write_report
from explore_cluster.reports.verify import verify
from explore_cluster.runs.storage.directory import RunDirectory
from explore_workers.robot.physical.operating import order
from tests.support import slider
from tests.support.provider import Provider
from tests.support.robots import BY_FUNCTIONS, told, write_profile
from tests.support.slider import SLIDE
from tests.support.waving import NAME

EXPERT = """\
name = "pick"
tasks = ["pick-place-v3", "drawer-open-v3"]
seeds = [0]

[robot]
driver = "metaworld"

[script]
replies = ["<python>run_policy('expert')</python>", "<finish>done</finish>"]
"""


@pytest.fixture
def slide(fleet, tmp_path):
    """Runs episodes on the slider, or resumes them."""
    shutil.copy(slider.__file__, tmp_path)

    def run(run_dir="run", on_boundary=None, **fields):
        robot = {"driver": "slider:Slider", "options": {"folder": str(tmp_path)}}
        script = {} if "models" in fields else {"script": {"replies": [SLIDE]}}
        file = tmp_path / "episodes.toml"
        file.write_text(tomli_w.dumps({"tasks": ["slide"], "robot": robot} | script | fields))
        return run_episodes(file, tmp_path / run_dir, redis_url=fleet, on_boundary=on_boundary)

    return run


def test_the_expert_succeeds_through_a_local_cluster_and_a_node_with_no_gl_says_so(lab):
    lab.write("episodes.toml", EXPERT)
    words = "episodes", "episodes.toml", "--run-dir", "run", "--local-slots", 1, "--json"
    run = lab.cli(*words, environment={"MUJOCO_GL": "disable"})
    result = run.json
    assert "0 of 2 episodes done" in run.stderr
    assert (result["status"], result["spend"]["scripted_calls"]) == ("passed", 4)
    assert [each["task"] for each in result["episodes"]] == ["pick-place-v3", "drawer-open-v3"]
    for each in result["episodes"]:
        assert (each["status"], each["success"], each["shield_rejections"]) == ("finished", True, 0)
        assert (each["model_calls"], each["steps"] > 40) == (2, True)
    shown = " ".join(lab.cli("show", "run").stdout.split())
    for said in ("2 of 2 episodes succeeded", "privileged state: expert", "no cameras", "osmesa"):
        assert said in shown


def test_an_episode_whose_robot_fails_is_tried_again_and_then_left_out(slide, tmp_path):
    (tmp_path / "jammed-1").touch()
    seen = []
    result = slide(seeds=[2, 1, 0], max_attempts=2, on_boundary=seen.append)
    verdicts = [(each.seed, each.status, each.success, each.attempt) for each in result.episodes]
    assert verdicts == [(2, "finished", True, 1), (1, "error", None, 2), (0, "finished", True, 1)]
    overall = result.overall
    assert (result.status, overall.rate, overall.infrastructure_errors) == ("passed", 1, 1)
    assert (overall.low, overall.high) == (pytest.approx(0.3424, abs=1e-4), 1)
    assert any("the slider jammed" in note for note in result.warnings)
    assert [each.seed for boundary in seen for each in boundary.episodes] == [2, 1, 0]
    assert [row["success"] for row in result.records()] == [True, None, True]
    assert verify(RunDirectory(result.run_dir)).episodes == 3


def test_a_robot_that_cannot_start_fails_the_run_which_resumes_once_it_can(slide, tmp_path):
    (tmp_path / "unplugged").touch()
    failed = slide(seeds=[0, 1])
    assert (failed.status, failed.error) == ("failed", "the slider is unplugged; plug it in")
    (tmp_path / "unplugged").unlink()
    resumed = slide(seeds=[0, 1])
    assert (resumed.status, resumed.overall.successes, len(resumed.episodes)) == ("passed", 2, 2)
    verify(RunDirectory(resumed.run_dir))


def test_a_cap_stops_a_run_and_raising_it_runs_only_what_is_owed(slide, tmp_path):
    with Provider() as provider:
        provider.reply = lambda request: SLIDE
        fields = {"seeds": list(range(10)), "models": {"main": provider.table()}}
        stopped = slide(**fields, spend={"max_calls": 3})
        assert (stopped.status, stopped.reason) == ("aborted", "spend_exhausted")
        assert (stopped.overall.scored, stopped.overall.infrastructure_errors) == (3, 0)
        resumed = slide(**fields, spend={"max_calls": 10})
    assert (resumed.status, resumed.overall.successes, provider.billed_calls) == ("passed", 10, 10)
    assert sum(each.cost_usd for each in resumed.episodes) == pytest.approx(float(provider.bill))
    assert resumed.spend.cost_usd == pytest.approx(float(provider.bill))
    verify(RunDirectory(resumed.run_dir))


def test_a_run_in_which_no_episode_has_a_score_fails(slide):
    with Provider() as provider:
        provider.faults.append("404")
        result = slide(models={"main": provider.table()})
    assert (result.status, result.overall.rate) == ("failed", None)
    assert "failed in every episode" in result.error
    assert "404" in result.error


def test_a_recording_replays_with_no_model_is_reported_as_text_and_is_verified(slide, tmp_path):
    program = "<python>print('<script>', verify('ok'), ask('?')); move_joints([0.2])</python>"
    with Provider() as provider:
        replies = iter([program, "NO", "grey", "<finish>"])
        provider.reply = lambda request: next(replies)
        models = {"main": provider.table(), "vision": provider.table()}
        first = slide(models=models)
    again = slide("again", models=models, script={"replay": "run"})
    folders = [result.run_dir / result.episodes[0].folder for result in (first, again)]
    traces = [json.loads((folder / "trace.json").read_text()) for folder in folders]
    assert traces[0] == traces[1]
    assert traces[1]["turns"][0]["stdout"] == "<script> False grey\n"
    assert (again.episodes[0].scripted, again.episodes[0].success) == (True, True)
    assert json.loads((folders[0] / "manifest.json").read_text())["episode"]["rung"] == "R4"

    directory = RunDirectory(first.run_dir)
    page = write_report(directory).report.read_text()
    assert "<script>" not in page
    assert page.count("<img ") == len(traces[0]["frames"]) == 2
    for shown in ("1 of 1 episode succeeded", "20.7% to 100%", "move_joints([0.2])", "COMPLETED"):
        assert shown in page
    for name in ("frames/0001-eye.png", "trace.json", "summary.json"):
        (folders[0] / name).write_bytes(b"{}")
        with pytest.raises(DamagedRunError, match="is not the file that was written") as damage:
            verify(directory)
        assert name in str(damage.value)


def test_a_library_is_frozen_for_the_life_of_a_run(slide, tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/skills.py").write_text("@skill()\ndef go(): move_joints([0.2])")
    fields = {"library": {"path": "lib"}, "script": {"replies": ["<python>go()</python>"]}}
    stopped = slide(**fields, seeds=[0, 1], spend={"max_calls": 2})
    assert (stopped.status, stopped.overall.successes) == ("aborted", 1)
    (tmp_path / "lib/notes.md").write_text("A hint.")
    with pytest.raises(InputError, match="library_sha256 was"):
        slide(**fields, seeds=[0, 1])


def test_a_named_robot_runs_its_episodes_on_its_own_node(lab, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", lab.environment["XDG_STATE_HOME"])
    del lab.environment["EXPLORE_CLUSTER_LEASE_SECONDS"]
    lab.use_server()
    write_profile(lab.folder, **BY_FUNCTIONS)
    lab.start("worker", "--robot", "arm.toml")
    lab.wait_for_node(NAME, "waiting")
    order(NAME, "arm")
    fields = {"tasks": ["block-in-cup"], "robot": {"name": NAME}}
    fields["script"] = {"replies": ["<python>move_by([0, 0.03, 0]); gripper(0.2)</python>"]}
    result = run_episodes(fields, lab.folder / "run", redis_url=lab.server.url)
    (episode,) = result.episodes
    assert (episode.status, episode.node, episode.shield_rejections) == ("finished", NAME, 0)
    assert episode.success is not None
    trace = json.loads((result.run_dir / episode.folder / "trace.json").read_text())
    assert [each["ok"] for each in trace["turns"][0]["executions"]] == [True, True]
    grips = [each["asked"]["gripper.pos"] for each in told(lab.folder) if "asked" in each]
    assert grips[-1] == pytest.approx(20)
