"""A stop reaches a moving arm whatever else is broken, or else says that it did not.

The servers are real, and the test stands in for their nodes. There is no Redis.
"""

import contextlib
import math
import secrets
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from explore_cluster.base.errors import ExploreClusterError
from explore_cluster.fleet.protocol.sidecar import PostedLease, SidecarChannel
from explore_workers.robot.client import Robot
from explore_workers.robot.control import Control
from explore_workers.robot.errors import RobotFault
from explore_workers.robot.physical.operating import order, stop_robot
from explore_workers.robot.physical.sidecar import RobotSidecar
from tests.support.lab import words_of
from tests.support.robots import BY_FUNCTIONS, is_hold, shipped_fields, told, write_profile
from tests.support.waiting import wait_for

FENCE = 7
LOUD = "MAY STILL BE MOVING"
# A stop with no argument would reach the robots of other tests, and real ones. This hides them.
ALONE = ("unshare", "--user", "--map-root-user", "--pid", "--fork", "--mount-proc")


class Arm:
    """A server and its stand-in. No other on this machine has its name or its profile's."""

    def __init__(self, lab, threads, stand_in):
        self.name = f"arm.{secrets.token_hex(4)}"
        self.folder, self._threads = lab.folder / f"folder-{self.name}", threads
        self.folder.mkdir()
        options = {"robot": f"stand_in_arm:{stand_in}", "folder": str(self.folder)}
        plain = shipped_arm_without_workspace() | BY_FUNCTIONS
        written = write_profile(self.folder, name=self.name, options=options, **plain)
        self.profile = written.rename(self.folder / f"{self.name}.toml")
        self.sidecar = RobotSidecar(self.profile, self.name)
        self.board = SidecarChannel(self.folder / "board")
        self.sidecar.start(self.board)
        self.board.post_lease(PostedLease(fence=FENCE, keys=[f"robot:{self.name}"], until=1e15))

    @property
    def server(self):
        words = ((process, words_of(process)) for process in live_children())
        return next(p for p, w in words if w[2:3] == ["-m"] and str(self.profile) in w)

    def swing(self):
        order(self.name, "arm")
        (self.folder / "swinging").unlink(missing_ok=True)
        self._swinging = self._threads.submit(self._swing)
        wait_for((self.folder / "swinging").exists, "the arm to swing")
        return self

    def _swing(self):
        with contextlib.suppress(RobotFault), Control.physical(self.name, FENCE) as control:
            control.reset("block-in-cup", 0)
            with Robot(control.connect_kernel()) as robot:
                state = robot.state()
                while True:
                    state = robot.tick([0.3 * math.sin(state.step / 5 + 0.1), *state.target[1:]])
                    (self.folder / "swinging").touch()

    @contextlib.contextmanager
    def fault(self, name):
        (self.folder / name).touch()
        try:
            yield
        finally:
            (self.folder / name).unlink()

    def assert_held(self):
        self._swinging.result(timeout=30)
        assert is_hold(told(self.folder)[-1])
        assert "torque off" not in self.events()

    def assert_moving(self):
        now = time.monotonic()
        wait_for(lambda: sum(not is_hold(e) for e in told(self.folder, now)) > 2, "more commands")

    def events(self):
        return [event["event"] for event in told(self.folder)]


def shipped_arm_without_workspace():
    """Such a server starts sooner, as it needs no MuJoCo."""
    arms = shipped_fields()["arms"]
    del arms["arm"]["workspace"]
    return {"arms": arms, "kinematics": None, "travel_speed": 250}


def live_children():
    return filter(words_of, psutil.Process().children(recursive=True))


@pytest.fixture
def start(lab, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", lab.environment["XDG_STATE_HOME"])
    with ThreadPoolExecutor() as threads, contextlib.ExitStack() as servers:

        def start(stand_in="StandInArm"):
            arm = Arm(lab, threads, stand_in)
            servers.callback(arm.sidecar.close, drained=False)
            return arm

        yield start


def test_a_stop_reaches_only_its_arm_whatever_became_of_the_profile(lab, start):
    arm, other = start(), start().swing()
    text, moved = arm.profile.read_text(), lab.folder / "moved.toml"

    def stop(target):
        result = lab.cli("robot", "stop", target, "--json")
        assert result.json == {"robot": arm.name, "armed": False}
        arm.assert_held()

    for damaged in ("[[[", text.replace(f'"{arm.name}"', '"renamed"')):
        arm.swing().profile.write_text(damaged)
        stop(arm.profile)
    arm.swing().profile.unlink()
    stop(arm.profile)
    arm.swing()
    stop(arm.profile.name)  # as typed in another folder
    arm.swing()
    moved.write_text(f"\ufeff{text}[[[", newline="\r\n")
    stop(moved)
    other.assert_moving()


def test_a_robot_is_stopped_and_armed_by_name_or_lost_profile_from_any_environment(lab, start):
    arm = start().swing()
    elsewhere = {"XDG_STATE_HOME": "/dev/null/none", "HOME": "/dev/null/none"}
    arm.profile.unlink()
    lab.cli("robot", "stop", arm.name, environment=elsewhere)
    arm.assert_held()
    lab.cli("robot", "arm", arm.profile, environment=elsewhere)
    assert arm.board.wait() is None
    assert "not waiting" in lab.cli("robot", "confirm", arm.name, status=1).stderr


def test_a_stop_that_finds_no_such_robot_says_so_and_names_those_that_run(lab, start):
    assert "NOTHING WAS STOPPED" in lab.cli("robot", "stop", prefix=ALONE, status=1).stderr
    arm = start().swing()
    result = lab.cli("robot", "stop", f"{arm.name}-typo", "--json", prefix=ALONE, status=1)
    assert LOUD in result.stderr
    assert f"({arm.name}), run: explore-cluster robot stop" in result.json["error"]
    arm.assert_moving()


def test_with_no_argument_every_arm_is_stopped_and_each_that_is_not_is_named(lab, start):
    ended, frozen, sound = start().swing(), start().swing(), start().swing()
    ended.sidecar.close(drained=False)  # It leaves a stale socket, and a held arm.
    server = frozen.server
    server.suspend()
    try:
        stop = lab.start("robot", "stop", "--json", prefix=ALONE)
        sound.assert_held()
        stop.finish(1)
    finally:
        server.resume()
    assert f"robot {frozen.name} {LOUD}" in stop.stderr
    assert ended.name not in stop.stderr
    assert stop.json["stopped"] == [sound.name]
    frozen.assert_held()
    stopped = lab.cli("robot", "stop", "--json", prefix=ALONE).json["stopped"]
    assert stopped == sorted([frozen.name, sound.name])


def test_a_server_that_was_killed_while_armed_is_not_passed_over(lab, start):
    killed, sound = start().swing(), start().swing()
    killed.server.send_signal(signal.SIGKILL)
    killed.sidecar.close(drained=False)
    result = lab.cli("robot", "stop", prefix=ALONE, status=1)
    assert f"robot {killed.name} {LOUD}: its server ended without holding" in result.stderr
    sound.assert_held()


def test_no_command_follows_a_stop_that_had_to_wait_for_a_hung_driver(lab, start):
    arm = start().swing()
    with arm.fault("hung"):
        wait_for((arm.folder / "hanging").exists, "the driver to hang")
        began = time.monotonic()
        result = lab.cli("robot", "stop", arm.profile, status=1)
    assert LOUD in result.stderr
    assert "cut its power" in result.stderr
    arm.assert_held()
    assert all(map(is_hold, told(arm.folder, began)))


def test_a_stop_during_a_slow_arming_leaves_the_robot_disarmed(lab, start):
    arm = start()
    with arm.fault("hung"):
        arming = lab.start("robot", "arm", arm.profile)
        wait_for((arm.folder / "hanging").exists, "the driver to hang")
        stop = lab.start("robot", "stop", arm.profile)
        stop.wait_to_say("has not answered yet")
    assert "stays disarmed" in arming.finish(1).stderr
    assert "is disarmed" in arm.board.wait()


def test_a_stop_needs_neither_the_state_folder_nor_a_board_that_can_be_written(lab, start):
    arm = start().swing()
    shutil.rmtree(lab.folder / "state")
    (arm.board.folder / "wait").mkdir()
    lab.cli("robot", "stop", arm.profile)
    arm.assert_held()


def test_a_hold_is_tried_again_and_one_without_a_reading_is_sent_but_not_trusted(start):
    arm = start()
    order(arm.name, "arm")
    (arm.folder / "lost-packet").touch()
    stop_robot(arm.name, "a test")

    arm.swing()
    with arm.fault("unreadable"):
        with pytest.raises(ExploreClusterError, match=r"cannot be read.*cut its power"):
            stop_robot(arm.name, "a test")
        assert "was sent its last known pose" in arm.board.wait()
    *_, before, last = told(arm.folder)
    pan = "shoulder_pan.pos"
    assert last["asked"][pan] in [pytest.approx(event["pose"][pan]) for event in (before, last)]


@pytest.mark.parametrize(
    ("stand_in", "fault"),
    [
        ("StandInArm", "camera-stale"),
        ("StandInArm", "camera-gone"),
        ("ArmWithItsOwnSensor", "camera-stale"),
    ],
)
def test_an_arm_whose_camera_has_failed_is_held_and_parked(start, stand_in, fault):
    arm = start(stand_in).swing()
    with arm.fault(fault):
        stop_robot(arm.name, "a test")
        arm.assert_held()
        order(arm.name, "arm")
        arm.sidecar.close(drained=True)
    last = told(arm.folder)[-1]
    assert last["event"] == "torque off"
    assert last["pose"]["shoulder_lift.pos"] == pytest.approx(-99, abs=6)


def test_an_arming_that_failed_while_connecting_can_be_repeated_and_drops_no_torque(start):
    arm = start()
    for fault, cause in [("camera-gone", "gives no frame"), ("unplugged", "no status packet")]:
        with arm.fault(fault), pytest.raises(ExploreClusterError, match=cause):
            order(arm.name, "arm")
    arm.swing()
    assert "torque off" not in arm.events()


def test_a_stop_imports_none_of_the_slow_packages(lab, start):
    arm = start()
    result = lab.cli("robot", "stop", arm.profile, environment={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.split()[-1].partition(".")[0] for line in result.stderr.splitlines()}
    assert "explore_workers" in imported
    assert not imported & {"numpy", "pydantic", "redis", "rich", "typer"}
    assert lab.cli("robot", "stop", "--json", "--", arm.name).json["robot"] == arm.name
