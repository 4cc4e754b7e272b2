"""An SO-101 with no motors. It works in degrees, clamps and lags, and is built as LeRobot 0.7.1's
is: of a bus and a camera that connect and fail apart, under a robot that needs both.

It notes all that it is told in `arm.jsonl`. Each of these files causes a fault while it exists:

    blocked        the arm cannot move
    unplugged      every use of the bus fails
    unreadable     reads of the bus fail, and writes pass
    lost-packet    one read of the bus fails
    hung           reads of the bus do not return; `hanging` appears when one is waiting
    camera-stale   the camera gives no frame, and cannot be connected
    camera-gone    the same, and it says that it is not connected
"""

import json
import time
from pathlib import Path

import numpy as np

REST = {
    "shoulder_pan.pos": -4.0,
    "shoulder_lift.pos": -103.0,
    "elbow_flex.pos": 97.0,
    "wrist_flex.pos": 78.0,
    "wrist_roll.pos": 0.0,
    "gripper.pos": 0.0,
}
CLAMP_DEGREES = 12.0


class Bus:
    def __init__(self, folder):
        self.folder, self.is_connected = folder, False
        self._pose = dict(REST)

    def connect(self):
        if self.is_connected:
            raise ConnectionError("the bus is already connected")
        self.note("connect")
        self.is_connected = True

    def disconnect(self, disable_torque=True):
        if self.is_connected and disable_torque:
            self.note("torque off", pose=self._pose)
        self.is_connected = False

    def sync_read(self, register):
        assert register == "Present_Position"
        while (self.folder / "hung").exists():
            (self.folder / "hanging").touch()
            time.sleep(0.01)
        self.check("unplugged", "unreadable")
        if (self.folder / "lost-packet").exists():
            (self.folder / "lost-packet").unlink()
            raise ConnectionError("there is no status packet")
        return {key.removesuffix(".pos"): at for key, at in self._pose.items()}

    def move(self, action):
        self.check("unplugged")
        sent = {
            key: min(max(action[key], at - CLAMP_DEGREES), at + CLAMP_DEGREES)
            for key, at in self._pose.items()
        }
        self.note("send", asked=action, pose=self._pose)
        if not (self.folder / "blocked").exists():
            self._pose = {key: at + 0.8 * (sent[key] - at) for key, at in self._pose.items()}
        return sent

    def check(self, *faults):
        if not self.is_connected or any((self.folder / fault).exists() for fault in faults):
            raise ConnectionError("there is no status packet")

    def note(self, event, **fields):
        with (self.folder / "arm.jsonl").open("a", encoding="utf-8") as file:
            file.write(json.dumps({"event": event, "at": time.monotonic()} | fields) + "\n")


class Camera:
    def __init__(self, folder):
        self._folder, self._open = folder, False

    @property
    def is_connected(self):
        return self._open and not (self._folder / "camera-gone").exists()

    def connect(self):
        if self._open:
            raise ConnectionError("the camera is already connected")
        self.read_latest()
        self._open = True

    def read_latest(self):
        if any(self._folder.glob("camera-*")):
            raise TimeoutError("the camera gives no frame")
        return np.full((48, 64, 3), 90, np.uint8)

    def disconnect(self):
        if not self._open:
            raise ConnectionError("the camera is not connected")
        self._open = False


class StandInArm:
    name = "stand_in"

    def __init__(self, folder, calibrated=True):
        self.bus, self.cameras = Bus(Path(folder)), {"front": Camera(Path(folder))}
        self.is_calibrated = calibrated
        self.action_features = dict.fromkeys(REST, float)
        self.observation_features = self.action_features | {"front": (48, 64, 3)}

    @property
    def is_connected(self):
        return self.bus.is_connected and all(each.is_connected for each in self.cameras.values())

    def connect(self, calibrate=True):
        if self.is_connected:
            raise ConnectionError("the robot is already connected")
        self.bus.connect()
        if calibrate:
            self.calibrate()
        for camera in self.cameras.values():
            camera.connect()
        self.configure()

    def calibrate(self):
        raise AssertionError("calibration needs a person at a terminal")

    def configure(self):
        self.bus.check("unplugged")
        self.bus.note("torque on")

    def get_observation(self):
        self._require_connection()
        joints = {
            f"{motor}.pos": at for motor, at in self.bus.sync_read("Present_Position").items()
        }
        return joints | {name: camera.read_latest() for name, camera in self.cameras.items()}

    def send_action(self, action):
        self._require_connection()
        return self.bus.move(action)

    def disconnect(self):
        self._require_connection()
        self.bus.disconnect()
        for camera in self.cameras.values():
            camera.disconnect()

    def __del__(self):
        if self.is_connected:
            self.disconnect()

    def _require_connection(self):
        if not self.is_connected:
            raise ConnectionError("the robot is not connected")


class ArmWithItsOwnSensor(StandInArm):
    """A lab's subclass, which reads a camera that LeRobot does not know of."""

    def get_observation(self):
        return super().get_observation() | {"wrist": Camera(self.bus.folder).read_latest()}
