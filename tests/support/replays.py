"""Replay files, and the fleets on which the docs compare policies."""

import tomli_w

from explore_cluster.crews.replay import replay
from explore_cluster.crews.scenario import read_scenario


def listed(schedule):
    """Events from a text like "0 kill a, 3 spawn a"."""
    events = (each.split() for each in schedule.split(",") if each)
    return [{"t": int(t), "kind": kind, "node": node} for t, kind, node in events]


def write_replay(folder, **fields):
    """A field given as None is left out."""
    usual = {"seed": 7, "nodes": [*"abcd"], "size": 2, "policy": "static"}
    fields = usual | {"events": listed("0 kill a, 3 spawn a")} | fields
    path = folder / "replay.toml"
    path.write_text(tomli_w.dumps({n: v for n, v in fields.items() if v is not None}))
    return path


def replayed(folder, run_dir="out", *, seeds=None, fingerprints=False, **fields):
    scenario = read_scenario(write_replay(folder, **fields))
    return replay(scenario, folder / run_dir, seeds=seeds, fingerprints=fingerprints)


def twelve_nodes(*flaky):
    """The flaky nodes die ten times as often. With none, all die at the mean rate of four in 12."""
    own = {f"node-{n:02}": {"kill_probability": 0.02} for n in flaky}
    odds = {"kill_probability": 0.002, "nodes": own} if flaky else {"kill_probability": 0.008}
    churn = {"steps": 1000, "return_probability": 0.1} | odds
    return {"seed": 0, "nodes": 12, "size": 3, "policy": "agent", "events": None, "churn": churn}
