"""Replaying churn at scale (target: 1,000 nodes and 100,000 events in seconds), and the policies.

A time is of a whole replay: reading its file, playing it and writing its folder. In the listed
schedule every kill is of a member, which is the worst case.
"""

import tempfile
import time
from pathlib import Path

from explore_cluster.crews.replay import replay
from explore_cluster.crews.scenario import read_scenario
from tests.support.replays import replayed, twelve_nodes, write_replay

NODES, SIZE = 1000, 8


def generated(events):
    churn = {"steps": events * 11 // 200, "kill_probability": 0.01, "return_probability": 0.1}
    return {"events": None, "churn": churn}


def worst_listed(events):
    """The heuristic goes round the nodes by name, and so do the kills."""
    turns = ((t, f"node-{t % NODES + 1:04}") for t in range(events // 2))
    return {"events": [{"t": t, "kind": k, "node": n} for t, n in turns for k in ("kill", "spawn")]}


def timed(fields):
    with tempfile.TemporaryDirectory() as folder:
        file = write_replay(Path(folder), nodes=NODES, size=SIZE, policy="agent", **fields)
        began = time.process_time()
        result = replay(read_scenario(file), Path(folder, "out"))
        return time.process_time() - began, result.drops


def main():
    for schedule in (generated, worst_listed):
        (small, _), (large, drops) = (timed(schedule(events)) for events in (10_000, 100_000))
        print(
            f"{schedule.__name__}: 100,000 events and {drops:,} drops in {large:.1f} CPU s; "
            f"{large / small:.1f} times the time of 10,000"
        )
    for flaky, seeds in [((3, 6, 9, 12), 100), ((9, 10, 11, 12), 100), ((), 100), ((), 2000)]:
        with tempfile.TemporaryDirectory() as folder:
            result = replayed(Path(folder), seeds=seeds, **twelve_nodes(*flaky))
        print(f"flaky nodes: {flaky or 'none'}; {seeds:,} seeds")
        for each in result.comparison:
            low, high = each.extra_drops_interval
            print(
                f"  {each.policy}: {each.drops:.1f} drops, {each.extra_drops:+.1f} "
                f"({low:+.1f} to {high:+.1f}); {each.steps_without_crew:.1f} steps without a crew"
            )
