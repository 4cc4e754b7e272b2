"""Programs in the sandbox, on real physics. An episode costs a kernel, so each has many turns."""

import pytest

from explore_cluster.kinds.episodes.library import Library
from explore_workers.robot.control import Control
from explore_workers.robot.errors import BadSetup
from tests.support.playing import PICK_AND_PLACE, kinds

UP = "move_by([0, 0, 0.02])"


@pytest.mark.slow
def test_analytic_skills_pick_and_place_in_nine_of_ten_seeds(stage):
    options = {"rung": "R2"}
    summaries = [
        stage.play(PICK_AND_PLACE, task="pick-place-v3", seed=seed, options=options).summary
        for seed in range(10)
    ]
    assert sum(summary.success for summary in summaries) >= 9
    assert {(s.status, s.model_calls, s.shield_rejections) for s in summaries} == {
        ("finished", 1, 0)
    }
    assert {tuple(summary.privileges_used) for summary in summaries} == {("scene",)}


def test_a_guard_interrupts_a_program_and_the_next_turn_recovers(stage):
    recording = stage.play(
        "watch('ee.2', 0.1, 1); pick('object'); print('not reached')",
        f"clear_guards(); {PICK_AND_PLACE}",
        task="pick-place-v3",
    )
    stopped, recovered = recording.trace.turns
    assert (stopped.status, stopped.stdout) == ("escalated", "")
    assert kinds(stopped)[-1] == "EE_2_OUT_OF_RANGE"
    assert "EE_2_OUT_OF_RANGE from ee.2" in stopped.report
    assert "Guards in force: ee.2" in stopped.report
    assert set(kinds(recovered)) == {"COMPLETED"}
    assert recording.summary.success


def test_finishing_without_doing_the_task_is_no_success(stage):
    recording = stage.play("finish('I did it'); print('not reached')", "print('never asked')")
    summary = recording.summary
    assert (summary.status, summary.success, summary.model_calls) == ("finished", False, 1)
    assert recording.trace.turns[0].stdout == ""


def test_a_program_cannot_reset_read_the_outcome_or_get_round_the_shield(stage):
    own_client = """
from explore_workers.kernel import cell
from explore_workers.robot.client import Robot
robot = Robot(cell.sockets["robot"])
for call in ("reset", "restore", "snapshot", "claim_outcome", "outcome", "expert"):
    try:
        robot._call(call)
    except Exception as error:
        print(error)
leap = robot.state().target
leap[6] -= 1
robot.tick(leap)
"""
    forged = (
        "cell.set_state(success=True, guards=7); cell.add_event({'ok': 1}); cell.end('finished')"
    )
    recording = stage.play(own_client, forged, options={"rung": "R2"})
    tried, summary = recording.trace.turns[0], recording.summary
    assert tried.stdout.count("this connection cannot call") == 5
    assert "may not use the simulator's expert" in tried.stdout
    assert "ShieldRejected: step" in tried.error
    assert (summary.success, summary.steps, summary.shield_rejections) == (False, 0, 1)


def test_reactive_code_that_breaks_a_limit_is_a_reactive_fault(stage):
    faults = {
        "while True: pass": "20 ms",
        "while True:\n  try: len('')\n  except: pass": "20 ms",
        "while True: fk(s.joints)": "20 ms",
        "time.sleep(60)": "20 ms",
        "open('notes', 'w')": "files",
        "try: open('notes', 'w')\n except BaseException: pass": "files",
        "os.system('true')": "processes",
        "1 / 0": "ZeroDivisionError",
        "wait()": "cannot call wait",
    }
    programs = [f"import os, time\ndef bad(s):\n {body}\nwhen(bad); {UP}" for body in faults]
    others = {
        f"clear_guards(); watch('left_ee.2', 0, 1); {UP}": "no signal 'left_ee'",
        f"clear_guards(); watch(lambda: np.nan, 0, 1); {UP}": "is nan",
        "clear_guards(); run_controller(lambda s: {'speed': 1})": "no action",
    }
    *turns, after = stage.turns(*programs, *others, f"open('notes', 'w').close(); {UP}")
    for turn, expected in zip(turns, [*faults.values(), *others.values()], strict=True):
        assert (turn.status, kinds(turn), turn.tick) == ("escalated", ["REACTIVE_FAULT"], 0)
        assert expected in turn.error
    assert kinds(after) == ["COMPLETED"]


def test_guards_are_tried_oldest_first_and_act_as_told(stage):
    order, replaced, held, opened = stage.turns(
        "when(lambda: True, 'FIRST', name='a'); when(lambda: 1 / 0, name='b'); wait()",
        "when(lambda: False, name='b'); when(lambda: True, 'AGAIN', name='a'); wait()",
        "clear_guards(); when(lambda s: s.tick < 20, 'hold')\n"
        "run_controller(lambda s: print(s.tick))",
        "gripper(0); when(lambda: True, 'open_gripper'); on(GUARD_TRIGGERED, print)\n"
        "wait(); print(get_state().gripper > 0.9)",
    )
    assert (kinds(order), kinds(replaced)) == (["FIRST"], ["AGAIN"])
    assert (held.stdout, kinds(held)) == ("20\n", ["COMPLETED"])
    assert opened.stdout.startswith("GUARD_TRIGGERED from guard_2")
    assert opened.stdout.endswith("True\n")


def test_each_way_for_a_motion_to_end_has_its_event(stage):
    endings = {
        "move_by([0, 0, 0.1], until=lambda s: s.tick > 3)": "PREDICATE_SATISFIED",
        "move_by([0, 0, 0.1], timeout=0.05)": "TIMEOUT",
        "e = get_state().ee; move_by([0, 0, 0.1], region=(e - 0.02, e + 0.02))": "REGION_EXIT",
        "follow([get_state().command + 1])": "SHIELD_REJECTED",
        "move('there')": "SKILL_ERROR",
        "move_joints(get_state().joints + 0.05)": "COMPLETED",
        "run_controller(lambda s: s.tick < 100 and {'position': s.ee} or None)": "COMPLETED",
        "move([0.1, 0.6, 0.1], speed=0.5)": "COMPLETED",
        "move([0.1, 0.8, 0.1])": "BLOCKED",
        "on(EPISODE_ENDED, print); wait(60); print('not reached')": "EPISODE_ENDED",
    }
    recording = stage.play(*endings, task="reach-wall-v3")
    turns = recording.trace.turns
    assert [kinds(turn) for turn in turns] == [[kind] for kind in endings.values()]
    assert "not reached" not in turns[-1].stdout
    summary = recording.summary
    assert (summary.status, summary.steps, summary.shield_rejections) == ("episode_ended", 500, 1)


def test_a_handler_sees_an_event_first_and_a_caught_escalation_still_stands(stage):
    late = "move_by([0, 0, 0.1], timeout=0.02)"
    handled, declined, again, broken, caught = stage.turns(
        f"on(TIMEOUT, lambda event: {UP}); trace = {late}; print(trace.ok, trace.event.kind)",
        f"on(TIMEOUT, lambda event: False); {late}; print('not reached')",
        f"on(TIMEOUT, lambda event: {late}); {late}",
        f"on(TIMEOUT, lambda event: 1 / 0); {late}",
        f"on(TIMEOUT, None)\nfor _ in range(3):\n try: {late}\n except: pass",
    )
    assert (handled.status, handled.stdout) == ("ok", "False TIMEOUT\n")
    assert kinds(handled) == ["TIMEOUT", "COMPLETED"]
    assert (declined.status, declined.stdout) == ("escalated", "")
    assert (again.status, kinds(again)) == ("escalated", ["TIMEOUT"] * 2)
    assert (broken.status, "ZeroDivisionError" in broken.error) == ("error", True)
    assert (caught.status, kinds(caught)) == ("escalated", ["TIMEOUT"])


def test_each_rung_gives_its_own_skills_and_the_prompt_lists_just_those(stage):
    marks = {"move", "pick", "run_policy", "on", "when"}
    expected = {
        "R0": {"move"},
        "R1": {"move", "pick", "run_policy"},
        "R2": {"move", "pick", "on"},
        "R3": marks - {"when"},
    }
    for rung, wanted in expected.items():
        replies = "x = 1; wait(x / 80)", "wait(1 / 80)", "wait(0.1)", "<verify>done</verify>"
        trace = stage.play(*replies, options={"rung": rung}).trace
        assert marks.intersection(trace.skills) == wanted
        assert {name for name in marks if f"\n{name}(" in trace.system_prompt} == wanted
        ticks = [0, 0, 8] if rung in ("R0", "R1") else [1, 2, 10]
        assert [turn.tick for turn in trace.turns[:3]] == ticks
        assert ("The verifier says" in trace.turns[3].report) == (rung != "R0")
    assert trace.dropped_skills["ask"] == "it needs camera and vision"


def test_a_library_adds_notes_skills_and_guards(stage):
    skills = '''
@skill("composite", embodiment=["kinematics"])
def nod(height=0.02):
    """Dip the hand."""
    return move_by([0, 0, -height])

@skill(services=["vision"])
def describe(): ...

@skill()
def broken():
    raise KeyError("oops")
'''
    files = {"skills.py": skills, "guards/floor.py": "watch('ee.2', 0.1)", "notes.md": "Be calm."}
    options = {"skills": ["nod", "broken"]}
    trace = stage.play(
        "nod()", "broken()", "nod(0.1)", UP, library=Library(files=files), options=options
    ).trace
    assert "nod(height=0.02)\n  Dip the hand." in trace.system_prompt
    assert trace.system_prompt.endswith("Be calm.")
    assert (trace.skills, trace.dropped_skills["describe"]) == (
        ["nod", "broken"],
        "it needs vision",
    )
    expected = [["COMPLETED"], ["SKILL_ERROR"], ["EE_2_OUT_OF_RANGE"], []]
    assert [kinds(turn) for turn in trace.turns[:4]] == expected
    assert "NameError" in trace.turns[3].error


def test_a_robot_with_two_arms_moves_one_at_a_time_and_its_clamp_is_an_event(stage, tmp_path):
    options = {"folder": str(tmp_path), "arms": ["left", "right"]}
    with Control.simulator("tests.support.slider:Slider", options) as stage.control:
        trace = stage.play(
            "move_joints([0.1])",
            "move_joints([0.1], arm='right'); print(get_state().command)",
            "watch('left_joints.0', high=0.05); move_joints([0.3], arm='left')",
            "clear_guards(); move_joints([0.9], arm='right')",
        ).trace
    unnamed, moved, guarded, clamped, _ = trace.turns
    assert "give arm= one of: left, right" in unnamed.error
    assert moved.stdout == "[0.  0.1]\n"
    assert kinds(guarded) == ["LEFT_JOINTS_0_OUT_OF_RANGE"]
    assert clamped.error.startswith("BLOCKED from robot")
    assert trace.dropped_skills["move"] == "it needs kinematics"


def test_a_listed_skill_that_cannot_be_given_is_refused_with_the_reason(stage):
    with pytest.raises(BadSetup, match=r'"when" cannot be given, because R2 has no reactive'):
        stage.play(options={"rung": "R2", "skills": ["when"]})
