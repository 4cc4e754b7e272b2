"""Runs of policies through Celery: what they get, what they are scored, and how a run grows."""

import json
import os
import re
import shutil
import subprocess
import sys

import av
import pytest
import tomli_w

from explore_cluster import InputError, run_episodes
from explore_cluster.reports.report import write_report
from explore_cluster.reports.verify import verify
from explore_cluster.runs.storage.directory import RunDirectory
from explore_workers.robot.drivers.graphics import graphics_library
from explore_workers.robot.physical.operating import order
from tests.support import corridor, plain_loops, slider
from tests.support.pages import ParsedPage
from tests.support.plain_loops import (
    ALOHA,
    METAWORLD,
    PUSHT,
    as_expected,
    experiment_of,
    plain_loop,
)
from tests.support.robots import BY_FUNCTIONS, write_profile
from tests.support.waiting import wait_for
from tests.support.waving import NAME


def plugin(name, **options):
    return {"plugin": f"corridor:{name}", "options": options}


GOOD, SLOW = plugin("walk"), plugin("walk", stride=0.25)


@pytest.fixture
def run(fleet, tmp_path):
    for module in (corridor, plain_loops, slider):
        shutil.copy(module.__file__, tmp_path)

    def run(run_dir="run", **fields):
        usual = {"tasks": [corridor.TASK], "robot": {"driver": "gymnasium"}, "videos": "none"}
        file = tmp_path / "episodes.toml"
        file.write_text(tomli_w.dumps({k: v for k, v in (usual | fields).items() if v is not None}))
        return run_episodes(file, tmp_path / run_dir, redis_url=fleet)

    return run


@pytest.mark.parametrize(
    ("task", "options", "seeds", "by"),
    [
        (PUSHT, {}, [0, 1], "push"),
        (METAWORLD, {"env_name": "pick-place-v3", "max_episode_steps": 80}, [3], "expert"),
        (ALOHA, {"obs_type": "pixels_agent_pos", "max_episode_steps": 1}, [0], "sway"),
    ],
)
@pytest.mark.slow
def test_a_policy_gets_the_steps_reward_and_success_of_a_plain_loop(run, task, options, seeds, by):
    result = run(**experiment_of(task, options, seeds, by))

    ours = [[each.steps, each.reward, each.success] for each in result.episodes]
    # In a process of its own, as a graphics library is chosen once for each.
    code = f"print(json.dumps([plain_loop({task!r}, {options}, s, {by!r}) for s in {seeds}]))"
    plain = json.loads(python(f"from {plain_loop.__module__} import *\n{code}"))
    assert ours == [*map(as_expected, plain)]
    assert result.comparison.winner is None


def python(code):
    environment = os.environ | {"MUJOCO_GL": graphics_library()}
    words = [sys.executable, "-c", f"import json\n{code}"]
    return subprocess.check_output(words, env=environment, text=True).splitlines()[-1]


def test_the_better_policy_wins_and_the_report_shows_both_where_they_differ(run):
    result = run(seeds=[*range(6)], policies={"slow": SLOW, "good": GOOD}, videos=None)

    (pair,) = result.comparison.pairs
    assert (result.comparison.winner, pair.second_only, pair.p_value) == ("good", 6, 2 / 2**6)
    rates = {name: (each.successes, each.mean_reward) for name, each in result.by_policy.items()}
    assert rates == {"slow": (0, 1.5), "good": (6, 6)}
    assert [bool(each.video) for each in result.episodes] == [True, False] * 6
    with av.open(result.run_dir / result.episodes[0].video) as video:
        stream = video.streams.video[0].codec_context
        greys = [frame.to_ndarray(format="rgb24").mean() for frame in video.decode()]
        assert (stream.name, stream.pix_fmt, video.duration) == ("h264", "yuv420p", 700_000)
    assert greys == pytest.approx([5 * step for step in range(7)], abs=3)

    directory = RunDirectory(result.run_dir)
    assert verify(directory).episodes == 12
    report = write_report(directory).report
    assert "good is better: of 6 paired seeds, good won 6" in ParsedPage(report).text
    section = re.search(r'(?s)<section id="side-by-side">.*?</section>', report.read_text())[0]
    assert (section.count('src="data:video/mp4'), section.count("<img ")) == (6, 6)


def test_a_bad_action_is_the_policys_fault_and_one_out_of_range_passes_and_is_counted(run):
    policies = {name: plugin(name) for name in ("wide", "not_a_number")}
    result = run(policies=policies | {"leaping": plugin("walk", stride=2.0)})

    wide, not_a_number, leaping = result.episodes
    assert (wide.success, wide.steps, wide.shield_rejections) == (False, 0, 1)
    assert "has the shape (3,), not (1,)" in wide.policy_fault
    assert "step 1 was refused: shape: the action has nan at index 0" in not_a_number.policy_fault
    assert (leaping.reward, leaping.out_of_range_actions, leaping.policy_fault) == (12, 6, None)
    assert "A refused action of wide ended 1 of its 1 episode." in repr(result)
    assert any("The policy wide is at fault" in note for note in result.warnings)


def test_a_policy_is_reset_and_as_much_of_its_chunk_runs_as_it_or_its_table_says(run):
    policies = {
        "whole": plugin("Planner"),
        "table": plugin("Planner") | {"action_horizon": 2},
        "itself": plugin("Planner", asks=1),
    }
    result = run(seeds=[1, 2], policies=policies, stop_at_success=True)

    endings = [(each.status, each.steps, each.reward) for each in result.episodes]
    failure = ("episode_ended", 6, 2)
    assert endings == [failure, *[("succeeded", 3, 3)] * 2, failure, *[("succeeded", 4, 4)] * 2]


def test_an_environment_that_names_no_success_fails_the_run_until_a_function_does(run):
    robot = {"driver": "gymnasium", "options": {"says": "arrived"}}
    refused = run(robot=robot, policies={"good": GOOD})
    assert (refused.status, "name a function in robot.success" in refused.error) == ("failed", True)

    judged = run("other", robot=robot | {"success": "corridor:is_far"}, policies={"good": GOOD})
    assert [(each.success, each.first_success_step) for each in judged.episodes] == [(True, 6)]


def test_a_policy_that_raises_has_no_score_and_one_that_always_does_fails_the_run(run, lab):
    result = run(seeds=[0, 1], policies={"good": GOOD, "clumsy": plugin("stumble", seeds=[1])})
    assert (result.status, result.comparison.pairs[0].paired) == ("passed", 1)
    assert [each.success for each in result.episodes] == [True, True, True, None]
    story = lab.cli("explain", result.run_dir, f"{corridor.TASK}/1/clumsy", "--json").json
    assert 'raise KeyError("left foot")' in story["history"][0]["traceback"]
    assert "about to stumble" in story["history"][0]["output"]

    hopeless = run("other", policies={"good": GOOD, "clumsy": plugin("stumble", seeds=[0])})
    assert hopeless.status == "failed"
    assert "every episode of clumsy, last with: the policy clumsy raised KeyError" in hopeless.error


def test_a_passed_run_grows_to_the_records_of_one_that_was_large_from_the_start(run):
    small = {"seeds": [0, 1], "policies": {"wander": plugin("wander")}}
    small["policies"]["clumsy"] = plugin("stumble", seeds=[1])
    large = {"tasks": [corridor.TASK, "corridor:Corridor"], "seeds": [0, 1, 5]}
    large["policies"] = small["policies"] | {"also": SLOW}
    first = run(**small)
    stored = {path: path.stat().st_mtime_ns for path in first.run_dir.glob("episodes/*-seed-*/*/*")}

    grown, whole = run(**large), run("whole", **large)

    def records(result):
        return [each | {"epoch": 0, "seconds": 0} for each in result.records()]

    assert (grown.status, len(grown.episodes)) == ("passed", 18)
    assert records(grown) == records(whole)
    assert stored
    assert {path: path.stat().st_mtime_ns for path in stored} == stored
    assert "was extended once" in grown.comparison.verdict
    assert verify(RunDirectory(grown.run_dir)).episodes == 18
    with pytest.raises(InputError, match="may only gain entries"):
        run(**small)
    with pytest.raises(InputError, match="the run has that task already"):
        run(**large, instructions={corridor.TASK: "Run."})


def test_on_an_arm_a_policy_passes_the_arms_shield(run, tmp_path):
    (tmp_path / "sliding.py").write_text(
        "def go(observation, to):\n"
        "    assert observation.native['images']['eye'].shape == (8, 8, 3)\n"
        "    return {'joints': [to]} if observation.first else None\n"
    )
    policies = {n: {"plugin": "sliding:go", "options": {"to": float(n)}} for n in ("0.2", "0.9")}
    robot = {"driver": "slider:Slider", "options": {"folder": str(tmp_path)}}

    near, far = run(tasks=["slide"], robot=robot, policies=policies, videos="all").episodes

    assert (near.status, near.success, bool(near.video)) == ("finished", True, True)
    assert (far.success, "refused: step: arm" in far.policy_fault) == (False, True)


def test_the_person_who_judges_a_physical_robot_is_not_told_which_policy_ran(lab, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", lab.environment["XDG_STATE_HOME"])
    lab.use_server()
    write_profile(lab.folder, reset=BY_FUNCTIONS["reset"])
    lab.write("holding.py", "def hold(seen): return seen.state.target if seen.first else None")
    node = lab.start("worker", "--robot", "arm.toml", "--allow", "holding:hold")
    policies = {name: {"plugin": "holding:hold"} for name in ("secret_a", "secret_b")}
    fields = {"tasks": ["block-in-cup"], "robot": {"name": NAME}, "policies": policies}
    lab.write("episodes.toml", tomli_w.dumps(fields))
    coordinator = lab.start("episodes", "episodes.toml", "--run-dir", "run", "--json")
    lab.wait_for_node(NAME, "waiting")
    order(NAME, "arm")

    for asked, verdict in enumerate([True, False], 1):
        wait_for(lambda n=asked: node.stderr.count("to judge whether") == n, lambda: node.stderr)
        seen = lab.cli("status", "--json").stdout + node.stderr + coordinator.stderr
        assert ("block-in-cup/0" in seen, "secret" in seen) == (True, False)
        order(NAME, "confirm", success=verdict)

    episodes = sorted(coordinator.finish().json["episodes"], key=lambda each: each["epoch"])
    assert [(each["success"], each["steps"]) for each in episodes] == [(True, 1), (False, 1)]
    assert [bool(each["video"]) for each in episodes] == [False, True]
