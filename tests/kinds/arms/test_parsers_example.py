"""The shipped parsers example, with no fleet."""

import json
import os
import subprocess
import sys

from explore_cluster.examples.parsers.parsers import PARSERS, Parsers, trace
from tests.support.simulation import Simulation

_EXECUTE = """
import json, sys
from explore_cluster.examples.parsers.parsers import Parsers
json.dump([Parsers().execute(item, seed=1) for item in json.load(sys.stdin)], sys.stdout)
"""


def explore(planner, epochs):
    adapter = Parsers()

    def execute(item, epoch, seed):
        return adapter.execute(item, seed=seed)

    return Simulation(adapter.list_seed_items(), execute, planner).run(epochs)


def test_adaptive_passes_a_sweep_in_a_third_of_the_epochs():
    assert explore("adaptive", 4).novelty > explore("sweep", 12).novelty


def test_each_record_keeps_the_input_that_explains_it():
    records = explore("sweep", 1).epochs[0]

    assert {record.family for record in records} == PARSERS.keys()
    for record in records:
        arcs, error = trace(record.family, record.private["input"])
        assert set(record.observation_keys) <= {f"{record.family}:{a}>{b}" for a, b in arcs}
        assert list(record.weighted_flags) == ([error] if error else [])


def test_a_cold_process_gives_the_records_of_a_warm_one():
    archive = explore("adaptive", 3).adaptive.archive
    items = [archive.item(name).fields for name in archive.follow_ups][::6]

    cold = subprocess.check_output(
        [sys.executable, "-c", _EXECUTE],
        input=json.dumps(items[::-1]).encode(),
        env=os.environ | {"PYTHONHASHSEED": "1"},
    )

    assert {item["family"] for item in items} == PARSERS.keys()
    assert json.loads(cold)[::-1] == [Parsers().execute(item, seed=1) for item in items]
