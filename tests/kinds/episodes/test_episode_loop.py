"""Turns, budgets and services, with a provider on loopback where a script would not do."""

import json

import numpy as np
import pytest

from explore_workers.robot.control import Control
from tests.support.limiter import limiter_in
from tests.support.playing import Stage, kinds
from tests.support.provider import Provider, texts_of


@pytest.fixture
def provider():
    with Provider() as started:
        yield started


@pytest.fixture(scope="module")
def seeing(tmp_path_factory):
    with Control.simulator("metaworld", {"cameras": ["top"], "image_size": 200}) as control:
        yield Stage(control, limiter_in(tmp_path_factory.mktemp("books")))


def test_a_model_sees_the_newest_images_and_never_whether_it_succeeded(seeing, provider):
    replies = iter(["Hm.", "<python>run_policy('expert')</python>", "<verify>", "No.", "<finish>"])
    provider.reply = lambda request: next(replies)
    recording = seeing.play(models={"main": provider.table()})
    summary, turns = recording.summary, recording.trace.turns
    assert (summary.status, summary.success, summary.scripted) == ("finished", True, False)
    assert (summary.model_calls, summary.service_calls) == (4, 1)
    assert summary.cost_usd == pytest.approx(float(provider.bill))
    assert summary.tokens.input == provider.input_tokens
    assert "your reply had no tag" in turns[0].report
    assert turns[2].report.startswith("The verifier says: No.")
    assert [texts_of(request).count(None) for request in provider.requests] == [1] * 5
    assert not any("success" in (text or "") for text in texts_of(provider.requests[-1]))
    assert [frame.tick for frame in recording.trace.frames] == [0, summary.steps]
    assert all(png.startswith(b"\x89PNG") for png in recording.frames.values())


def test_a_pointed_pixel_and_a_segment_each_become_the_things_position(seeing):
    seeing.control.reset("pick-place-v3", 0)
    truth, seen = seeing.control.scene().objects["object"], seeing.control.segment("top")
    row, column = (np.argwhere(seen.labels == seen.names.index("obj")).mean(axis=0) + 0.5) * 5
    models = {"pointer": {"replies": [f"At [{column:.0f}, {row:.0f}].", "NONE"]}}
    models["vision"] = {"replies": ["A red puck."]}
    show, task = "print(locate('obj').tolist())", "pick-place-v3"
    pointed = seeing.play(show, show, "print(ask('What is there?'))", task=task, models=models)
    segmented = seeing.play(show, task=task, options={"privileges": ["segment"]})
    for recording in (pointed, segmented):
        assert json.loads(recording.trace.turns[0].stdout) == pytest.approx(truth, abs=0.03)
    assert kinds(pointed.trace.turns[1]) == ["SKILL_ERROR"]
    assert pointed.trace.turns[2].stdout == "A red puck.\n"
    assert (pointed.summary.privileges_used, segmented.summary.privileges_used) == ([], ["segment"])


def test_plugins_serve_a_program_and_their_failure_is_no_score(seeing):
    def rise(observation):
        x, y, z = observation.state.arms["arm"].hand.position
        assert observation.images["top"].rgb.shape == (200, 200, 3)
        return [{"position": np.array([x, y, z + 0.01])}] * 4 if observation.first else None

    plugins = {
        "policy:rise": rise,
        "policy:broken": lambda observation: 1 / 0,
        "segmenter": lambda rgb, thing: np.eye(200),
        "world_model": lambda observation, commands: {"ticks": len(commands)},
    }
    recording = seeing.play(
        "print(list_policies(), run_policy('rise').end_tick, segment('x').sum(), predict([[0]]))",
        "try: run_policy('broken')\nexcept BaseException: pass",
        plugins=plugins,
    )
    assert recording.trace.turns[0].stdout == "['broken', 'expert', 'rise'] 4 200 {'ticks': 1}\n"
    summary = recording.summary
    assert (summary.status, summary.success, summary.infrastructure_error) == ("error", None, True)
    assert "policy:broken plug-in failed: ZeroDivisionError" in summary.error


def test_a_prediction_is_what_then_happens_and_an_episode_goes_on_from_a_snapshot(stage):
    ticks = []
    first = stage.play(
        "plan = [get_state().command + [0.01, 0, 0, 0, 0, 0, 0, 0]] * 10\n"
        "ahead = predict(plan); follow(plan); print((ahead.ee == get_state().ee).all())",
        sample=lambda: ticks.append(stage.control.state().step),
        sample_ticks=4,
    )
    assert (first.trace.turns[0].stdout, first.summary.privileges_used) == ("True\n", ["rollout"])
    assert ticks == [4, 8, 10]
    assert stage.play("wait(0.1)", snapshot=stage.control.snapshot()).summary.steps == 18


@pytest.mark.parametrize(
    ("reply", "options", "status", "calls"),
    [
        ("Hm.", {"max_calls": 2}, "budget_exhausted", 2),
        ("<python>while 1: verify('x')</python>", {"max_service_calls": 2}, "budget_exhausted", 1),
        ("Hm.", {"max_cost_usd": 1e-9}, "cost_exhausted", 1),
        (
            "<python>import time; time.sleep(99)</python>",
            {"max_minutes": 1e-9},
            "wall_time_exhausted",
            0,
        ),
        (
            "<python>import time; time.sleep(99)</python>",
            {"program_timeout_seconds": 0.1},
            "error",
            1,
        ),
    ],
)
def test_an_episode_that_passes_a_limit_is_still_judged(
    stage, provider, reply, options, status, calls
):
    provider.reply = lambda request: reply
    summary = stage.play(models={"main": provider.table()}, options=options).summary
    assert (summary.status, summary.model_calls) == (status, calls)
    assert (summary.success, summary.infrastructure_error) == (False, False)


def test_a_program_cannot_pass_its_own_failure_off_as_the_infrastructures(stage):
    cut = "from explore_workers.kernel import cell; cell.sockets['robot'].close(); wait()"
    summary = stage.play(cut, "import os; os.kill(os.getpid(), 9)").summary
    assert (summary.status, summary.success, summary.infrastructure_error) == (
        "error",
        False,
        False,
    )


def test_a_history_that_overflows_the_context_is_shortened(stage):
    with Provider(context=2500) as provider:
        provider.reply = lambda request: "<python>print('x' * 1200)</python>"
        summary = stage.play(models={"main": provider.table()}, options={"max_calls": 8}).summary
    assert (summary.status, summary.model_calls) == ("budget_exhausted", 8)
    assert len(provider.requests) > 8
