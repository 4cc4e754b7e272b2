"""An idle node's memory and CPU, and how soon commands get going."""

import contextlib
import os
import tempfile
import time
from pathlib import Path
from statistics import median

from tests.support.lab import Lab, items

SLOTS, IDLE_SECONDS, RUNS = 4, 20, 5


def seconds_to_help(lab):
    began = time.monotonic()
    lab.start("--help").process.wait()
    return time.monotonic() - began


def seconds_to_first_item(lab, number):
    began, earlier = time.monotonic(), len(lab.trace.starts())
    lab.run(run_dir=f"run-{number}")
    return lab.trace.starts()[earlier]["at"] - began


def main():
    with tempfile.TemporaryDirectory() as name, contextlib.closing(Lab(Path(name))) as lab:
        del lab.environment["EXPLORE_CLUSTER_LEASE_SECONDS"]
        lab.experiment(items(2))
        print(f"  --help: {median(seconds_to_help(lab) for _ in range(7)):.2f} s")
        before = sum(os.times()[2:4])
        first = median(seconds_to_first_item(lab, number) for number in range(RUNS))
        print(f"  a local run's first item: {first:.2f} s")
        print(f"    CPU of all its processes: {(sum(os.times()[2:4]) - before) / RUNS:.2f} s")

        lab.use_server()
        family = lab.nodes("idle", slots=SLOTS)["idle"].family()
        before = sum(sum(process.cpu_times()[:2]) for process in family)
        time.sleep(IDLE_SECONDS)
        cpu = (sum(sum(process.cpu_times()[:2]) for process in family) - before) / IDLE_SECONDS
        memory = sum(process.memory_full_info().pss for process in family) / 1e6
        print(f"  an idle node of {SLOTS} slots: {memory:.0f} MB (PSS), {cpu:.1%} of a core")
        print(f"    for each slot: {memory / SLOTS:.0f} MB, {cpu / SLOTS:.2%}")
