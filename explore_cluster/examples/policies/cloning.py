"""Behaviour cloning by nearest neighbours: do what the expert did in the most similar states."""

import warnings
from typing import Any

import gymnasium
import numpy as np
from metaworld.policies import ENV_POLICY_MAP
from scipy.spatial import KDTree

FIRST_TRAINING_SEED = 1_000_000  # Far from the seeds that the policies are tested on.
NEIGHBOURS = 3
LONGEST_DEMONSTRATION = 150

warnings.filterwarnings("ignore", module="metaworld.policies|gymnasium.utils.passive_env_checker")


class Clone:
    """Each slot makes one of these for each policy, with that policy's `options`."""

    def __init__(self, task: str, demonstrations: int) -> None:
        env: Any = gymnasium.make(
            "metaworld:Meta-World/MT1", env_name=task, seed=FIRST_TRAINING_SEED
        )
        expert: Any = ENV_POLICY_MAP[task]
        states, actions = [], []
        for _ in range(demonstrations):
            native, _ = env.reset()
            for _ in range(LONGEST_DEMONSTRATION):
                states.append(features(native))
                actions.append(expert().get_action(native.copy()).clip(-1, 1))
                native, _, _, _, info = env.step(actions[-1])
                if info["success"]:
                    break
        self.states, self.actions = KDTree(states), np.array(actions)

    def __call__(self, observation: Any) -> Any:
        _, nearest = self.states.query(features(observation.native), NEIGHBOURS)
        return self.actions[nearest].mean(axis=0)


def features(native: Any) -> Any:
    """Where the object is from the hand, the goal from the object, and how open the gripper is."""
    hand, opening, thing, goal = native[:3], native[3], native[4:7], native[-3:]
    return np.concatenate([3 * (thing - hand), goal - thing, [0.3 * opening]])
