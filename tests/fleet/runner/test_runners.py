"""A runner serves unit after unit, and must be to each what a new Python process would be."""

import os
import subprocess
import sys
import textwrap

import pytest

from explore_cluster.fleet.slot.runner_output import MAX_LOGGED_MIB
from tests.support.operating import new_fleet
from tests.support.shared_fleet import SharedFleet
from tests.support.waiting import wait_for

ADAPTER = """
import argparse, atexit, io, os, resource, signal, sys, tempfile, time
OPTIONS = argparse.ArgumentParser().parse_args()
KEPT = []

class Adapter:
    def __init__(self, steps):
        self.steps = steps

    def list_seed_items(self):
        return [{"item_id": str(n), "step": step} for n, step in enumerate(self.steps)]

    def execute(self, item):
        record = {"pid": os.getpid()}
        exec(item["step"], globals(), record)
        return record
"""


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    """One slot, so that each unit follows the last in the same runner."""
    with new_fleet(tmp_path_factory.mktemp("fleet")) as lab:
        for name in [name for name in lab.environment if name.endswith(("_THREADS", "HASHSEED"))]:
            del lab.environment[name]
        node = lab.start_node("solo", "--accept-code", allow=None)
        lab.wait_for_node("solo")
        shared = SharedFleet(lab)
        shared.node = node
        yield shared


def experiment(lab, steps, **fields):
    lab.write("mine.py", ADAPTER)
    options = {"steps": [textwrap.dedent(step) for step in steps]}
    return lab.experiment([], adapter="mine:Adapter", adapter_options=options, **fields)


@pytest.fixture
def run(fleet, lab):
    return lambda *steps, **fields: list(fleet.run(experiment(lab, steps, **fields)).records())


def statuses(records):
    return [record["execution_status"] for record in records]


def test_a_units_folder_alarm_and_streams_do_not_reach_the_next(run, lab):
    lab.write("table.txt", "7")
    harms = [
        "with tempfile.TemporaryDirectory() as folder: os.chdir(folder)",
        "signal.setitimer(signal.ITIMER_REAL, 0.2)",
        "sys.stdout = io.StringIO(); sys.stdout.close()",
        "sys.stdout.close()",
    ]
    innocent = (
        "time.sleep(0.25 * any(signal.getitimer(0))); print(text := open('table.txt').read())"
    )

    records = run(*(s for harm in harms for s in (harm, innocent)), code={"include": ["table.txt"]})

    assert [(r.get("text"), r["attempt"]) for r in records[1::2]] == [("7", 1)] * len(harms)
    assert len({record["pid"] for record in records[:-1]}) == 1


def test_a_unit_that_meets_the_leak_of_others_gets_a_new_runner_at_no_cost(run):
    leak = """
        resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))
        for _ in range(35): KEPT.append(open(os.devnull))
    """

    records = run(*[leak] * 4, max_attempts=1)

    assert statuses(records) == ["ok"] * 4
    assert records[0]["pid"] == records[1]["pid"] != records[2]["pid"]


def test_a_memory_error_is_one_record_and_its_runner_serves_no_other(run):
    _, failed, after = run("", "KEPT.append(1); raise MemoryError", "kept = len(KEPT)")

    assert (failed["adapter_error"]["type"], failed["attempt"]) == ("MemoryError", 1)
    assert after["kept"] == 0


def test_a_runner_is_replaced_after_so_many_units_even_in_a_batch(run):
    records = run(*[""] * 60, max_units_per_runner=25)

    pids = [record["pid"] for record in records]
    assert sorted(map(pids.count, set(pids))) == [10, 25, 25]


def test_a_runner_that_is_replaced_or_no_longer_needed_exits_as_python_does(run, lab):
    log = lab.folder / "log"
    step = f"""
        KEPT.append(open({str(log)!r}, "a")); KEPT[-1].write("flushed ")
        atexit.register(lambda: (time.sleep(0.2), print(open("table.txt").read(), file=KEPT[0])))
        before = open({str(log)!r}).read()
    """
    lab.write("table.txt", "handled")

    _, second, third = run(step, "", step, max_units_per_runner=2, code={"include": ["table.txt"]})

    assert third["before"] == "flushed handled\n"
    assert second["pid"] != third["pid"]
    wait_for(lambda: log.read_text() == "flushed handled\n" * 2, log.read_text)


def test_a_local_runs_runners_share_the_cores_and_have_exited_when_it_ends(lab):
    for name in [name for name in lab.environment if name.endswith(("_THREADS", "HASHSEED"))]:
        del lab.environment[name]
    step = f"""
        atexit.register(os.mkdir, {str(lab.folder / "exited")!r})
        threads, listed = os.environ["OMP_NUM_THREADS"], list(set("abcdefgh"))
    """
    experiment(lab, [step])
    with (lab.folder / "mine.py").open("a") as adapter:
        adapter.write("print('order', *set('abcdefgh'), file=sys.stderr)\n")

    said = lab.run("--local-slots", 2).stderr

    (record,) = lab.records()
    assert record["threads"] == str(max(1, len(os.sched_getaffinity(0)) // 2))
    assert " ".join(["order", *record["listed"]]) in said
    assert (lab.folder / "exited").exists()
    assert "Exception ignored" not in (lab.folder / "run/local/logs/local-1.log").read_text()


def test_text_hashes_alike_in_every_runner(run):
    records = run("hashed = hash('text')", "hashed = hash('text')", max_units_per_runner=1)

    script = [sys.executable, "-c", "print(hash('text'))"]
    expected = int(subprocess.check_output(script, env=os.environ | {"PYTHONHASHSEED": "0"}))
    assert [record["hashed"] for record in records] == [expected] * 2


def test_what_a_runner_prints_is_logged_only_up_to_a_limit_but_its_last_words_are(run, fleet):
    flood = "for _ in range(100): os.write(1, b'x' * 2**20)"

    records = run("print('hello')", flood, "print('last words'); os._exit(3)", "", max_attempts=1)

    logged = fleet.node.stderr
    assert statuses(records) == ["ok", "ok", "crashed", "ok"]
    assert len(logged) < (MAX_LOGGED_MIB + 1) * 2**20
    assert all(text in logged for text in ("hello\n", "printed too much", "last words"))


def test_a_file_or_module_that_was_not_sent_is_put_down_to_code_include(run, lab):
    lab.write("table.txt", "7")
    lab.write("helper.py", "")

    records = run("open('table.txt')", "import helper", "")

    assert all("code.include" in record["adapter_error"]["message"] for record in records[:2])


def test_a_file_that_was_not_sent_and_is_read_at_import_is_put_down_to_code_include(fleet, lab):
    lab.write("table.txt", "7")
    file = experiment(lab, [""], max_attempts=1)
    lab.write("mine.py", ADAPTER + "open('table.txt')")

    assert "code.include" in fleet.run(file).error
