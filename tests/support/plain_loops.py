"""Deterministic policies for real environments, and the plain loop to compare a run with."""

import warnings

import numpy as np

PUSHT = "gym_pusht:gym_pusht/PushT-v0"
ALOHA = "gym_aloha:gym_aloha/AlohaTransferCube-v0"
METAWORLD = "metaworld:Meta-World/MT1"


def push(native):
    """Press on the block from the side that is away from the goal."""
    block = native[2:4]
    return block + 0.3 * (block - native[:2]) + 0.1 * (256 - block)


def sway(native):
    return native["agent_pos"] + 0.05


def expert(native, task="pick-place-v3"):
    from metaworld.policies import ENV_POLICY_MAP

    return ENV_POLICY_MAP[task]().get_action(native.copy())


def act(observation, by):
    return globals()[by](observation.native)


def plain_loop(task, options, seed, by):
    """The steps, reward and success of an episode."""
    import gymnasium

    warnings.filterwarnings("ignore", module="metaworld|gymnasium")
    if task == METAWORLD:
        options = options | {"seed": seed}
    elif task.endswith("-v3"):
        task, options = "metaworld:Meta-World/goal_observable", {"env_name": task, "seed": seed}
    env, policy = gymnasium.make(task, **options), globals()[by]
    (native, _), steps, total, success, over = env.reset(seed=seed), 0, 0.0, False, False
    while not over:
        native, reward, terminated, truncated, info = env.step(np.asarray(policy(native)))
        steps, total, over = steps + 1, total + float(reward), terminated or truncated
        success = success or bool(info.get("is_success") or info.get("success"))
    env.close()
    return steps, total, success


def as_expected(outcome):
    """PushT keeps its shapes in a set, so the last digit of its reward varies from run to run."""
    import pytest

    steps, reward, success = outcome
    return [steps, pytest.approx(reward, rel=1e-12), success]


def experiment_of(task, options, seeds, by):
    return {
        "tasks": [task],
        "seeds": list(seeds),
        "videos": "none",
        "robot": {"driver": "gymnasium", "options": options},
        "policies": {by: {"plugin": "plain_loops:act", "options": {"by": by}}},
    }
