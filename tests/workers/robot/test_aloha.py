"""The `aloha` driver, through its server, the shield and the sandbox."""

import numpy as np
import pytest

from explore_workers.robot.control import Control
from explore_workers.robot.errors import ShieldRejected
from tests.support.handover import HANDOVER, is_handed_over
from tests.support.limiter import limiter_in
from tests.support.playing import Stage


@pytest.fixture(scope="module")
def aloha():
    with Control.simulator("aloha", {"image_size": 96}) as control:
        yield control


@pytest.fixture
def stage(aloha, tmp_path):
    return Stage(aloha, limiter_in(tmp_path))


@pytest.mark.slow
def test_a_program_passes_the_cube_from_the_right_arm_to_the_left(stage):
    recording = stage.play(HANDOVER, task="transfer-cube", seed=4, options={"max_frames": 0})

    summary = recording.summary
    assert (summary.status, summary.success, summary.shield_rejections) == ("finished", True, 0)
    assert is_handed_over(stage.control.scene())
    assert set(recording.trace.dropped_skills) == {"ask", "run_policy", "list_policies"}
    assert "angle: 96 pixels wide and 96 high; focal lengths" in recording.trace.system_prompt
    assert "at [0.0, 0.0, 0.6], looking along [0.0, 0.707, -0.707]" in recording.trace.system_prompt


def test_the_camera_finds_a_thing_where_the_scene_has_it(stage):
    options = {"privileges": ["segment"]}
    (turn,) = stage.turns("print(*locate('socket'))", task="insertion", options=options)

    seen = np.array(turn.stdout.split(), float)
    assert seen == pytest.approx(stage.control.scene().objects["socket"], abs=0.04)


def test_the_shield_checks_each_arm(aloha):
    aloha.reset("transfer-cube", 0)
    for index, side in ((0, "left"), (7, "right")):
        command = aloha.state().target
        command[index] += 1
        with pytest.raises(ShieldRejected, match=f"{side}: "):
            aloha.tick(command)


def test_what_follows_a_snapshot_is_what_followed_it_the_first_time(aloha):
    def sway():
        for _ in range(15):
            state = aloha.tick(np.add(aloha.state().target, 0.01))
        return state.arms, aloha.scene()

    aloha.reset("transfer-cube", 1)
    sway()
    snapshot, straight = aloha.snapshot(), sway()
    aloha.reset("insertion", 2)
    aloha.restore(snapshot)

    assert sway() == straight
