import os
import subprocess
import sys

WITH_NO_GRAPHICS_LIBRARY = """
import ctypes.util
ctypes.util.find_library = lambda name: None
from explore_workers.robot.drivers.graphics import draw_offscreen
draw_offscreen()

import gymnasium
from explore_workers.robot.drivers.gymnasium.world import GymnasiumWorld
for seed in range(2):
    env = gymnasium.make("InvertedPendulum-v5", render_mode="rgb_array")
    world = GymnasiumWorld(env, seed, "", None)
    print(world.images(), *world.notes)
"""


def test_with_no_graphics_library_every_episode_goes_without_video_and_says_what_to_install():
    environment = {n: v for n, v in os.environ.items() if n not in ("DISPLAY", "MUJOCO_GL")}

    said = subprocess.check_output(
        [sys.executable, "-c", WITH_NO_GRAPHICS_LIBRARY], env=environment, text=True
    ).splitlines()

    assert len(said) == 2
    assert all(line.startswith("{} there is no video") and "libosmesa6" in line for line in said)
