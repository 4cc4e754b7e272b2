"""Speak openpi's protocol both ways: `python -m tests.openpi.check PYTHON CHECKOUT`.

PYTHON has `openpi-client`, and CHECKOUT is a copy of openpi's repository, which has its server.
"""

import logging
import socket
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import gymnasium
import numpy as np
import pytest

from explore_cluster import run_episodes
from explore_workers.robot.serving import serve
from tests.support.plain_loops import PUSHT

THEIRS = str(Path(__file__).with_name("theirs.py").absolute())
OPTIONS = {"obs_type": "pixels_agent_pos", "max_episode_steps": 40}


def plain_reward(seed):
    env = gymnasium.make(PUSHT, **OPTIONS)
    (native, _), total = env.reset(seed=seed), 0.0
    for _ in range(OPTIONS["max_episode_steps"] // 2):
        step = native["pixels"].mean() / 50
        for action in native["agent_pos"] + np.outer([1, 2], [step, -step]):
            native, reward, *_ = env.step(action)
            total += reward
    return total


def call_their_server(python, checkout):
    file = Path(checkout).absolute() / "src/openpi/serving/websocket_policy_server.py"
    server = {"command": [python, THEIRS, "serve", "{port}", str(file)], "health_path": "/healthz"}
    experiment = {
        "tasks": [PUSHT],
        "seeds": [0, 1, 2, 3],
        "robot": {"driver": "gymnasium", "options": OPTIONS},
        "policies": {"pi": {"server": "pi", "action_horizon": 2}},
        "servers": {"pi": server},
    }
    with tempfile.TemporaryDirectory() as folder:
        good, bad = (
            run_episodes(experiment | {"instructions": {PUSHT: told}}, f"{folder}/{told}")
            for told in ("Push.", "Fail.")
        )
    rewards = [each.reward for each in good.episodes]
    assert rewards == pytest.approx([*map(plain_reward, experiment["seeds"])], rel=1e-12), (
        good.error
    )
    assert any(rewards)
    assert (bad.overall.scored, "told to fail" in bad.error) == (0, True), bad.error
    print("openpi's server: a run's rewards equal a plain loop's, and its error gives no score.")


def answer_their_client(python):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def act(request):
        return np.stack([request["state"], -request["state"]]) * request["gain"]

    logging.disable()  # One call is meant to fail.
    keywords = {"metadata": {"name": "ours"}}
    threading.Thread(target=serve, args=(act, port), kwargs=keywords, daemon=True).start()
    subprocess.run([python, THEIRS, "call", str(port)], check=True, timeout=60)
    print("openpi's client: it read our metadata, chunks and error.")


if __name__ == "__main__":
    python, checkout = sys.argv[1:]
    call_their_server(str(Path(python).absolute()), checkout)
    answer_their_client(python)
