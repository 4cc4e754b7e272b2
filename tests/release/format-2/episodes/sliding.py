import os
import time
from pathlib import Path

import numpy as np

from explore_workers.robot.drivers import Arm, Box, Image, Profile


def stall():
    """Where the run is killed, as it is stored."""
    if marker := os.environ.get("STALL_MARKER"):
        Path(marker).touch()
        time.sleep(600)


class Slider:
    kinematics = None
    arm = Arm("arm", ["slide"], Box([-1], [1]), has_gripper=False)
    profile = Profile("slider", [arm], rate_hz=20, max_steps=100, cameras=["eye"])

    def reset(self, task, seed):
        if seed == 1:
            stall()
        self.pose = [0.0]
        return "Slide to 0.2."

    def read(self):
        return self.pose

    def send(self, command):
        self.pose = list(command)
        return self.pose

    def observe(self, cameras, depth):
        return {"eye": Image(np.zeros((2, 2, 3), np.uint8))}

    def succeeded(self):
        return abs(self.pose[0] - 0.2) < 0.01

    def snapshot(self):
        return str(self.pose[0]).encode()

    def restore(self, snapshot):
        self.pose = [float(snapshot)]
