"""The yardstick: it replays what trials kept on the plain parser PACKAGE, under coverage.py.

It reads the trials as JSON, and prints each one's arcs and crashes.
"""

import json
import sys
from pathlib import Path

import coverage

from tests.benchmarks._hunt import targets


def measure(target, trial):
    files = Path(sys.modules[target.module].__file__).with_name("*")
    tracer = coverage.Coverage(data_file=None, branch=True, config_file=False, include=str(files))
    with tracer.collect():
        crashes = {target.run(text)[1] for text in trial["kept"]} - {None}
    data = tracer.get_data()
    # A negative line stands for entering or leaving a function.
    arcs = sum(min(arc) > 0 for file in data.measured_files() for arc in data.arcs(file))
    return {"arcs": arcs, "crashes": sorted(crashes), "inputs": trial["inputs"]}


if __name__ == "__main__":
    target = targets.load(sys.argv[1])
    print(json.dumps([measure(target, trial) for trial in json.load(sys.stdin)]))
