"""The shipped parsers example, with no fleet."""

import importlib
import json
import os
import subprocess
import sys

import pytest

from explore_cluster.examples.parsers.parsers import (
    PARSERS,
    REACHED,
    Parsers,
    Target,
    probed_copy,
    target_of,
)
from tests.support.simulation import Simulation

_EXECUTE = """
import json, sys
from explore_cluster.examples.parsers.parsers import Parsers
json.dump([Parsers().execute(item, seed=1) for item in json.load(sys.stdin)], sys.stdout)
"""
_TOY = """def parse(text):
    "A toy."
    if text == "!":
        raise ValueError
    for letter in text[1:]:
        text = "x" if letter == "a" else "y"
    if text == "0":
        return 1 / 0
    return text and text != "a" and len(text)
"""


def explore(planner, epochs):
    adapter = Parsers()

    def execute(item, epoch, seed):
        return adapter.execute(item, seed=seed)

    return Simulation(adapter.list_seed_items(), execute, planner).run(epochs)


def test_adaptive_passes_a_sweep_in_a_third_of_the_epochs():
    assert explore("adaptive", 8).novelty > explore("sweep", 24).novelty


@pytest.mark.filterwarnings("ignore")
def test_each_record_keeps_the_input_that_explains_it():
    records = explore("sweep", 1).epochs[0]

    assert {record.family for record in records} == PARSERS.keys()
    for record in records:
        REACHED.clear()
        accepted, crash = target_of(record.family).run(record.private["input"])
        assert set(record.observation_keys) <= REACHED
        assert (record.accepted, [*record.weighted_flags]) == (accepted, [crash] if crash else [])


@pytest.mark.filterwarnings("ignore")
def test_probes_change_no_parse_and_leave_the_real_modules_alone():
    def outcome(parse, module, text):
        try:
            parse(module, text)
        except Exception as error:
            return type(error).__name__, str(error)

    for record in explore("sweep", 1).epochs[0]:
        (name, parse, _), text = PARSERS[record.family], record.private["input"]
        probed = outcome(lambda target, text: target.parse(text), target_of(record.family), text)
        REACHED.clear()

        assert outcome(parse, importlib.import_module(name), text) == probed
        assert not REACHED


def test_each_branch_has_a_key_and_a_refusal_is_no_crash(tmp_path, monkeypatch):
    (tmp_path / "toy.py").write_text(_TOY)
    monkeypatch.syspath_prepend(tmp_path)
    module = probed_copy("toy")
    target = Target("toy", module.parse, ValueError, [], [])
    outcomes, paths = {}, set()

    for text in ("", "a", "aa", "ab", "b", "!", "0"):
        REACHED.clear()
        outcomes[text] = target.run(text)
        paths.add(frozenset(REACHED))

    assert len(paths) == len(outcomes)
    assert outcomes.pop("!") == (False, None)
    assert outcomes.pop("0") == (False, "ZeroDivisionError at toy:8")
    assert set(outcomes.values()) == {(True, None)}
    assert module.parse.__doc__ == "A toy."


def test_a_whole_package_takes_probes_as_it_is_imported(tmp_path):
    (tmp_path / "toys").mkdir()
    (tmp_path / "toys/__init__.py").write_text("from toys.inner import parse\nimport toys_too")
    (tmp_path / "toys/inner.py").write_text(_TOY)
    (tmp_path / "toys_too.py").write_text("if True: pass")
    script = (
        "from explore_cluster.examples.parsers.parsers import REACHED, probe_imports\n"
        "probe_imports('toys'); import toys; toys.parse('a'); print(*REACHED)"
    )

    keys = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)

    assert {key.partition(":")[0] for key in keys.split()} == {"toys.inner"}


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
