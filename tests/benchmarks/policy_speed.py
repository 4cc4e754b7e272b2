"""A slot's steps a second, with video off, against a plain Gymnasium loop of the same episodes.

The target is 80%. A slot is timed from outside, between the boundaries of its first and last
episode, so all but starting up counts. Both sides make a new environment for each episode, and must
give the same steps, reward and success.
"""

import shutil
import tempfile
import time
from pathlib import Path

import tomli_w

from explore_cluster import run_episodes
from explore_workers.robot.drivers.graphics import draw_offscreen
from tests.support import plain_loops
from tests.support.plain_loops import ALOHA, PUSHT, as_expected, experiment_of, plain_loop

CASES = {
    "PushT": (PUSHT, {}, range(31), "push"),
    "Meta-World": ("pick-place-v3", {}, range(16), "expert"),
    "ALOHA": (ALOHA, {"obs_type": "pixels_agent_pos", "max_episode_steps": 8}, range(4), "sway"),
}


def measure(name):
    task, options, seeds, by = CASES[name]
    boundaries, expected, ends = [], [], []
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(plain_loops.__file__, folder)
        file = Path(folder, "episodes.toml")
        file.write_text(tomli_w.dumps(experiment_of(task, options, seeds, by)))
        result = run_episodes(
            file,
            f"{folder}/run",
            local_slots=1,
            on_boundary=lambda _: boundaries.append(time.monotonic()),
        )
    draw_offscreen()
    for seed in seeds:
        expected.append(plain_loop(task, options, seed, by))
        ends.append(time.monotonic())
    ours = [[each.steps, each.reward, each.success] for each in result.episodes]
    assert ours == [*map(as_expected, expected)]
    steps = sum(each.steps for each in result.episodes[1:])
    slot, plain = (steps / (times[-1] - times[0]) for times in (boundaries, ends))
    print(f"{name:12}{len(seeds):9}{slot:10,.1f}{plain:10,.1f}{slot / plain:8.0%}", flush=True)


def main():
    print(f"{'world':12}{'episodes':>9}{'slot':>10}{'plain':>10}{'ratio':>8}")
    for name in CASES:
        measure(name)
