"""A Gymnasium environment that costs nothing, and policies for it.

The task is to walk right as far as the seed's goal, which is 2, 3 or 4 steps away.
"""

import os
import time
from pathlib import Path

import gymnasium
import numpy as np

TASK = "corridor:Corridor-v0"


class Corridor(gymnasium.Env):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}
    observation_space = gymnasium.spaces.Box(-100, 100, (2,), np.float64)
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, render_mode=None, says="is_success"):
        self.render_mode, self._says = render_mode, says

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.goal = 0.0, 2 + seed % 3
        return np.array([self.place, self.goal]), {}

    def step(self, action):
        self.place += float(action[0])
        info = {self._says: self.place >= self.goal}
        return np.array([self.place, self.goal]), float(action[0]), False, False, info

    def render(self):
        return np.full((15, 21, 3), 20 * min(abs(self.place), 12), np.uint8)


gymnasium.register("Corridor-v0", Corridor, max_episode_steps=6)


def walk(observation, stride=1.0):
    return [stride]


def wide(observation):
    return np.ones(3)


def not_a_number(observation):
    return [np.nan if observation.step == 1 else 1.0]


def stumble(observation, seeds):
    if observation.seed in seeds:
        print("about to stumble")
        raise KeyError("left foot")
    return [1.0]


def wander(observation):
    return np.random.uniform(0, 1, 1)


class Planner:
    """Its chunks go right and then back. It walks only if it was reset for this seed."""

    def __init__(self, asks=None):
        self._asks = asks

    def reset(self, seed):
        self._seed = seed

    def __call__(self, observation):
        chunk = np.array([[1.0], [1.0], [-1.0], [-1.0]]) * (self._seed == observation.seed)
        return {"actions": chunk, "action_horizon": self._asks} if self._asks else chunk


def is_far(observation, info):
    return info["arrived"] and observation[0] >= 6


def served(request):
    """It notes its process, and from the start of a ninth episode on waits for the file `go`."""
    with Path(os.environ["CORRIDOR_CALLS"]).open("a+") as calls:
        calls.write(f"{os.getpid()} {request['state'][0]:g}\n")
        calls.seek(0)
        starts = sum(line.endswith(" 0\n") for line in calls)
    while starts > 8 and not Path(calls.name).with_name("go").exists():
        time.sleep(0.05)
    return np.ones((2, 1))


if __name__ == "__main__":
    import sys

    from explore_workers.robot.serving import serve

    serve(served, sys.argv[1])
