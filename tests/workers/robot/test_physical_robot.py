"""A physical robot's server, with the test in the place of its node, and `robot check`."""

import contextlib
import json
import math
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from explore_cluster.base.errors import ExploreClusterError, InputError
from explore_cluster.fleet.protocol.sidecar import PostedLease, SidecarChannel
from explore_workers.robot.client import Robot
from explore_workers.robot.control import Control
from explore_workers.robot.errors import RobotError, RobotFault, RobotStopped, ShieldRejected
from explore_workers.robot.physical.checking import check_robot
from explore_workers.robot.physical.operating import order, stop_robot
from explore_workers.robot.physical.profile_file import read_profile
from explore_workers.robot.physical.sidecar import RobotSidecar
from tests.support.robots import BY_FUNCTIONS, is_hold, shipped_fields, told, write_profile
from tests.support.waiting import wait_for
from tests.support.waving import NAME

FENCE, PERIOD = 7, 1 / 30

TWO_ARMS = """
class Pair:
    motors, cameras = ["a", "b", "claw"], []
    def __init__(self): self.at = {"a": 0, "b": 0, "claw": 80}
    def connect(self): pass
    def disconnect(self): pass
    def read(self): return self.at
    def send(self, targets):
        self.at = targets
        return targets
"""


@pytest.fixture(autouse=True)
def _apart(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setattr(sys, "path", sys.path.copy())


def post_lease(board, until=math.inf, key=f"robot:{NAME}"):
    board.post_lease(PostedLease(fence=FENCE, keys=[key], until=min(until, 1e15)))


@contextlib.contextmanager
def serving(folder, **changes):
    sidecar = RobotSidecar(write_profile(folder, **BY_FUNCTIONS | changes), NAME)
    board = SidecarChannel(folder / "board")
    try:
        sidecar.start(board)
        post_lease(board)
        order(NAME, "arm")
        yield board
    finally:
        sidecar.close(drained=False)


@contextlib.contextmanager
def episode():
    with Control.physical(NAME, FENCE) as control:
        control.reset("block-in-cup", 0, ["scene"])
        with Robot(control.connect_kernel()) as robot:
            yield control, robot, control.claim_outcome()


def turn(robot, radians):
    first, *rest = robot.state().target
    return robot.tick([first + radians, *rest])


def swing(robot):
    with contextlib.suppress(RobotStopped):
        while True:
            turn(robot, 0.02 * math.cos(robot.state().step / 5))


def test_ticks_reach_the_arm_in_degrees_at_its_rate_and_a_clamp_is_reported(tmp_path):
    with serving(tmp_path), episode() as (control, robot, token):
        start, began = robot.state(), time.monotonic()
        for _ in range(10):
            robot.tick(start.target)
        assert time.monotonic() - began > 8 * PERIOD
        assert robot.tick([0.1, *start.target[1:-1], 0.45]).clamped is None
        asked = told(tmp_path)[-1]["asked"]
        assert (asked["shoulder_pan.pos"], asked["gripper.pos"]) == pytest.approx(
            (5.7296, 45), 1e-4
        )
        assert turn(robot, 0.25).clamped.startswith("shoulder_pan was sent to")
        with pytest.raises(ShieldRejected):
            turn(robot, 1)
        assert robot.observe()["front"].rgb.shape == (48, 64, 3)
        assert robot.ik([0.25, 0.1, 0.05], start.arms["arm"].hand.orientation).position_error < 1e-3
        for call in ("arm", "confirm", "take", "shut_down", "scene"):
            with pytest.raises(RobotError, match="cannot call"):
                robot._call(call)

        (tmp_path / "blocked").touch()
        turn(robot, 0.05)
        wait_for(lambda: is_hold(told(tmp_path)[-1]), "an idle arm to stop pushing")
        assert told(tmp_path)[-1]["asked"]["gripper.pos"] == pytest.approx(45)
        assert control.outcome(token).success


def test_no_more_than_one_command_follows_a_stop_or_the_end_of_a_lease(tmp_path):
    def lapse():
        post_lease(board, until := time.monotonic() + 0.2)
        return until

    def stop():
        stop_robot(NAME, "a test")
        return time.monotonic()

    with serving(tmp_path) as board, ThreadPoolExecutor() as threads:
        for cause in (lapse, stop):
            with episode() as (control, robot, token):
                swinging = threads.submit(swing, robot)
                wait_for(lambda: control.state().step > 3, "the arm to move")
                known = cause()
                swinging.result()

                assert sum(not is_hold(event) for event in told(tmp_path, known)) <= 1
                assert is_hold(told(tmp_path)[-1])
                assert "disarmed" in board.wait()
                post_lease(board)
                order(NAME, "arm")
                for call in (
                    lambda: control.outcome(token),
                    lambda: control.reset("block-in-cup", 0),
                ):
                    with pytest.raises(RobotStopped):
                        call()


def test_a_unit_without_the_key_a_blocked_arm_and_a_dead_bus_move_nothing_further(tmp_path):
    with serving(tmp_path) as board:
        post_lease(board, key="another")
        with pytest.raises(RobotStopped, match="holds no lease"), episode():
            pass

        post_lease(board)
        (tmp_path / "blocked").touch()
        with pytest.raises(RobotStopped, match="on its way to home"), episode():
            pass
        assert is_hold(told(tmp_path)[-1])

        (tmp_path / "blocked").unlink()
        order(NAME, "arm")
        with episode() as (control, robot, token):
            (tmp_path / "unplugged").touch()
            with pytest.raises(RobotFault, match="no status packet"):
                robot.state()
            with pytest.raises(RobotFault):
                control.outcome(token)
        assert "could not be told to hold" in board.wait()
        with pytest.raises(ExploreClusterError, match="stays disarmed"):
            order(NAME, "arm")
        with pytest.raises(ExploreClusterError, match=r"could not be told to hold.*cut its power"):
            stop_robot(NAME, "a test")
        (tmp_path / "unplugged").unlink()
        began = time.monotonic()
        stop_robot(NAME, "a test")
        assert [is_hold(event) for event in told(tmp_path, began)] == [True]


def test_a_labs_own_driver_may_have_two_arms_and_no_kinematics(tmp_path):
    def joint(name):
        return {"name": name, "low": -1, "high": 1, "home": 0.1, "park": 0}

    claw = {"name": "claw", "closed": 80, "open": 0, "home": 20, "park": 80}
    arms = {"left": {"joints": [joint("a")]}, "right": {"joints": [joint("b")], "gripper": claw}}
    (tmp_path / "pair.py").write_text(TWO_ARMS)
    own = {"driver": "pair:Pair", "options": {}, "units": "radians", "travel_speed": 5}
    with (
        serving(tmp_path, **own, arms=arms, kinematics=None, cameras={}),
        episode() as (_, robot, _),
    ):
        assert robot.state().target == [0.1, 0.1, 0.75]
        assert robot.tick([0.2, 0, 1]).arms["right"].gripper == 1
        with pytest.raises(ShieldRejected, match="step: right"):
            robot.tick([0.2, 0.5, 1])
        with pytest.raises(RobotError, match="no kinematics"):
            robot.fk([0], arm="left")


def failures(path):
    checks = check_robot(path, connect=True)
    return "\n".join(f"{c.name}: {c.detail}" for c in checks if c.status == "failed")


def test_check_passes_the_shipped_profile_and_moves_nothing(lab):
    lab.cli("robot", "init", "copy")
    assert read_profile(lab.folder / "copy/so101.toml").name == NAME
    profile = write_profile(lab.folder)
    assert lab.cli("robot", "check", profile, "--json").json["ok"]
    assert told(lab.folder) == []
    assert failures(profile) == ""
    assert [event["event"] for event in told(lab.folder)] == ["connect", "torque on", "torque off"]


def edited(old, new):
    arms = json.dumps(shipped_fields()["arms"])
    assert old in arms
    return {"arms": json.loads(arms.replace(old, new))}


def test_check_names_what_is_wrong_with_a_driver(tmp_path):
    uncalibrated = {
        "robot": "stand_in_arm:StandInArm",
        "folder": str(tmp_path),
        "calibrated": False,
    }
    for changes, complaint in [
        (edited("elbow_flex", "elbow_flx"), 'no motor elbow_flx; did you mean "elbow_flex"'),
        (edited("0.42, 0.3, 0.4", "0.42, 0.3, 0.05"), "way home: the shield refuses it: workspace"),
        ({"kinematics": "absent.xml"}, "cannot load the kinematics"),
        ({"judge": "waving:absent"}, "cannot load the function waving:absent"),
        ({"options": uncalibrated}, "run lerobot-calibrate"),
    ]:
        assert complaint in failures(write_profile(tmp_path, **changes))


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"units": "radians"}, "shoulder_pan spans over 4 turns; check units"),
        ({"kinematics": None}, "workspace needs kinematics"),
        ({"judge": "me"}, 'judge: write "person", or'),
        ({"reset": None}, "reset: this is required"),
        (edited('"park": -99', '"park": -103'), "park, -103, is outside -100 to 100"),
        (edited("wrist_roll", "wrist_flex"), "two motors are called wrist_flex"),
    ],
)
def test_a_wrong_profile_is_refused_with_its_cause(tmp_path, changes, complaint):
    with pytest.raises(InputError, match=complaint):
        read_profile(write_profile(tmp_path, **changes))
