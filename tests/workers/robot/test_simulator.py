"""The `metaworld` driver, in a real server, through the kernel's connection."""

import json
import math
import struct
import subprocess
import sys

import numpy as np
import pytest

from explore_workers.robot.client import Robot
from explore_workers.robot.control import Control
from explore_workers.robot.errors import (
    BadSetup,
    EpisodeEnded,
    RobotError,
    RobotFault,
    ShieldRejected,
)
from tests.support.following import MT10, experts_command, follow_expert

STEPS = 200


@pytest.fixture(scope="module")
def control():
    with Control.simulator("metaworld", {"max_steps": STEPS, "image_size": 128}) as started:
        yield started


@pytest.fixture
def robot(control):
    with Robot(control.connect_kernel()) as connected:
        yield connected


def begin(control, task="pick-place-v3", seed=0, privileges=("expert",)):
    control.reset(task, seed, privileges)
    return control.claim_outcome()


@pytest.mark.slow
def test_the_expert_solves_each_mt10_task_with_no_rejection(control, robot):
    unsolved = []
    for task in MT10:
        token = begin(control, task)
        follow_expert(robot, 150)
        outcome = control.outcome(token)
        assert (outcome.shield_rejections, outcome.privileges_used) == (0, ["expert"])
        unsolved += [] if outcome.success else [task]
    assert unsolved == []


def test_holding_still_is_no_success_and_the_episode_ends_at_its_last_step(control, robot):
    token, start = begin(control), robot.state()
    states = [robot.tick(start.target) for _ in range(STEPS)]

    assert [state.ended for state in states[-2:]] == [False, True]
    assert math.dist(states[-1].arms["arm"].hand.position, start.arms["arm"].hand.position) < 1e-3
    with pytest.raises(EpisodeEnded):
        robot.tick(start.target)
    assert not control.outcome(token).success


def test_a_suffix_from_a_snapshot_equals_a_straight_run_bit_for_bit(control, robot):
    begin(control, seed=3)
    follow_expert(robot, 40)
    assert ["left_finger", "obj"] in control.scene().contacts
    middle = control.snapshot()
    suffix = follow_expert(robot, 40)
    end = control.snapshot()

    def replay(server):
        server.restore(middle)
        for command in suffix:
            server.tick(command)
        return server.snapshot()

    assert replay(control) == end != middle
    with Control.simulator("metaworld", {"cameras": []}) as another:
        another.reset("pick-place-v3", 4)
        assert replay(another) == end


def test_a_seed_alone_decides_the_scene(control):
    def scene(seed):
        control.reset("drawer-open-v3", seed)
        return control.snapshot(), control.scene()

    first, other, again = scene(1), scene(2), scene(1)
    assert first == again
    assert first[1].objects != other[1].objects


def test_a_rollout_predicts_exactly_and_leaves_no_trace(control, robot):
    token = begin(control, "reach-v3", privileges=["expert", "rollout"])
    start = control.snapshot()
    commands = follow_expert(robot, 60)
    arrived = robot.state()
    assert control.outcome(token).success
    control.restore(start, ["rollout"])

    prediction = robot.rollout([*commands, [9.0] * 8])

    assert prediction.state.arms == arrived.arms
    assert prediction.stopped.startswith("joint_limit")
    assert prediction.scene is None  # The episode has not been given that privilege.
    assert control.snapshot() == start
    outcome = control.outcome(control.claim_outcome())
    assert (outcome.success, outcome.shield_rejections) == (False, 0)


def test_a_refused_command_names_its_rule_and_moves_nothing(control, robot):
    token, start, before = begin(control), robot.state(), control.snapshot()
    leap = [start.target[0] + 0.31, *start.target[1:]]
    for command, rule in [(leap, "step: .*right_j0"), ([math.nan] * 8, "shape"), ([0], "shape")]:
        with pytest.raises(ShieldRejected, match=rule):
            robot.tick(command)
    assert control.snapshot() == before
    assert control.outcome(token).shield_rejections == 3


@pytest.mark.parametrize(
    "call", ["reset", "snapshot", "restore", "claim_outcome", "outcome", "attach", "_send", "fail"]
)
def test_the_kernel_has_none_of_the_runners_calls(robot, call):
    with pytest.raises(RobotError, match="this connection cannot call"):
        robot._call(call)


def test_the_kernel_has_only_the_privileges_that_it_was_given(control, robot):
    token = begin(control, privileges=["scene"])
    for call in (robot.expert, lambda: robot.segment("front"), lambda: robot.rollout([])):
        with pytest.raises(RobotError, match="may not use"):
            call()
    control.expert()
    assert control.outcome(token).privileges_used == []


def test_an_outcome_is_claimed_once_and_old_ticks_and_tokens_are_refused(control, robot):
    token, start = begin(control), robot.state()
    with pytest.raises(RobotError, match="has been claimed"):
        control.claim_outcome()
    begin(control)
    with pytest.raises(RobotError, match="not this episode's token"):
        control.outcome(token)
    with pytest.raises(RobotError, match="another episode or step"):
        robot.tick(start.target)
    control.connect_kernel().close()
    with pytest.raises(RobotFault):
        robot.state()


def test_malformed_requests_are_refused_and_spoil_nothing(control):
    token, connection = begin(control), control.connect_kernel()
    robot = Robot(connection)
    ik = {"position": [0, 0.6, 0.1], "orientation": None, "arm": None, "start": None}
    changes = [{"position": [math.nan] * 3}, {"orientation": [0] * 4}, {"start": [1]}, {"arm": ""}]
    requests = [{"call": "ik", "arguments": ik | change} for change in changes]
    requests += [[], {"call": "tick", "arguments": {"command": "up"}}]
    for text in [b"\xff", b"[" * 100_000, *(json.dumps(r).encode() for r in requests)]:
        connection.sendall(struct.pack("!II", len(text), 0) + text)
        with pytest.raises(RobotError) as refusal:
            robot._result()
        assert refusal.type is RobotError
    robot.tick(experts_command(robot))

    connection.sendall(struct.pack("!II", 2**31, 0))
    assert connection.recv(1) == b""
    assert control.outcome(token).steps == 1


def test_inverse_kinematics_reaches_what_it_can_and_admits_what_it_cannot(control, robot):
    begin(control)
    down = robot.state().arms["arm"].hand.orientation
    near, far = robot.ik([0.3, 0.8, 0.05], down), robot.ik([0, 3, 0], down)
    assert math.dist(robot.fk(near.joints).position, [0.3, 0.8, 0.05]) < 1e-3
    assert near.orientation_error < 0.01
    assert far.position_error > 1


def test_bounded_inverse_kinematics_leads_an_arm_through_a_singularity(control, robot):
    token = begin(control, "door-close-v3", seed=1)
    elbows = [command[3] for command in follow_expert(robot, 100)]
    assert min(map(abs, elbows)) < 0.05
    assert control.outcome(token).success


def test_a_pixel_of_the_object_leads_back_to_where_it_is(control, robot):
    begin(control, privileges=["segment", "scene"])
    image, segments = robot.observe(depth=True)["front"], robot.segment("front")
    rows, columns = np.nonzero(segments.labels == segments.names.index("obj"))
    row, column = round(rows.mean()), round(columns.mean())

    ray = np.linalg.solve(image.intrinsics, [column, row, 1])
    point = np.array(image.camera_to_world) @ [*ray * image.depth[row, column], 1]

    assert math.dist(point[:3], robot.scene().objects["object"]) < 0.035
    red, green, _ = image.rgb[row, column].tolist()
    assert red > 2 * green


def test_without_graphics_it_runs_and_says_what_to_install(monkeypatch):
    monkeypatch.setenv("PYOPENGL_PLATFORM", "glx")
    with Control.simulator("metaworld") as control:
        profile = control.reset("reach-v3", 0).profile
        assert (profile.cameras, control.observe()) == ([], {})
        assert "apt-get install libosmesa6" in profile.notes[0]


def test_a_wrong_setup_says_what_to_do(control, tmp_path, monkeypatch):
    with pytest.raises(BadSetup, match='did you mean "reach-v3"'):
        control.reset("reach-v2", 0)
    (tmp_path / "mujoco.py").write_text("raise ModuleNotFoundError(name='mujoco')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with pytest.raises(BadSetup, match=r'needs the extra `robot`.*pip install "\.\[robot\]"'):
        Control.simulator("metaworld")


def test_the_kernels_client_imports_only_numpy():
    program = (
        "import sys, numpy.typing; before = set(sys.modules); import explore_workers.robot.client;"
        "print(*{m.partition('.')[0] for m in set(sys.modules) - before} - sys.stdlib_module_names)"
    )
    imported = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert sorted(imported) == ["explore_cluster", "explore_workers"]
