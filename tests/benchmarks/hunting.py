"""What `sweep`, `adaptive` and Atheris find in three third-party parsers, in equal CPU time.

HUNT_SECONDS sets a trial's CPU time. `make bench` names the Python that has the parsers installed.
docs/planners.md has the method.
"""

import json
import os
import subprocess
from itertools import combinations
from pathlib import Path
from statistics import fmean

from explore_cluster.base.statistics import mann_whitney

PACKAGES = ("ruamel.yaml", "pycparser", "html5lib")
CONTENDERS = ("adaptive", "sweep", "Atheris")
REPLICATES = 10
# Contenders take turns of this many replicates, as a CPU second buys less on a busy machine.
TURN = 2


def main():
    seconds = float(os.environ.get("HUNT_SECONDS", 6))
    print(f"  means of {REPLICATES} trials of {seconds:g} CPU seconds")
    for package in PACKAGES:
        trials = {contender: [] for contender in CONTENDERS}
        for first in range(0, REPLICATES, TURN):
            for contender in CONTENDERS:
                replicates = range(REPLICATES)[first : first + TURN]
                trials[contender] += call("trials", package, contender, seconds, *replicates)
        report(package, {name: call("replay", package, given=trials[name]) for name in trials})


def call(module, *words, given=None):
    ran = subprocess.run(
        [os.environ["HUNT_PYTHON"], "-m", f"{__package__}._hunt.{module}", *map(str, words)],
        cwd=Path(__file__).parents[2],
        input=json.dumps(given).encode(),
        capture_output=True,
    )
    assert ran.returncode == 0, ran.stderr.decode(errors="replace")[-2000:]
    return json.loads(ran.stdout)


def report(package, trials):
    arcs = {name: [trial["arcs"] for trial in trials[name]] for name in trials}
    crashes = {name: [len(trial["crashes"]) for trial in trials[name]] for name in trials}
    print(f"  {package}")
    for name, own in trials.items():
        in_all = {crash for trial in own for crash in trial["crashes"]}
        print(
            f"    {name}: {fmean(arcs[name]):,.0f} arcs"
            f" ({min(arcs[name]):,} to {max(arcs[name]):,}),"
            f" {fmean(crashes[name]):.1f} crashes ({len(in_all)} in all trials),"
            f" {fmean(trial['inputs'] for trial in own):,.0f} inputs"
        )
    for a, b in combinations(trials, 2):
        by_arcs, by_crashes = (mann_whitney(each[a], each[b])[0] for each in (arcs, crashes))
        print(
            f"    {a} against {b}: p = {by_arcs:.2g} by arcs, {by_crashes:.2g} by crashes",
            flush=True,
        )
