"""Searches on fleets of their own: a local one, and one that loses a node."""

import json
import shlex
import signal

import pytest

from explore_cluster import load_run
from tests.support.searching import Workshop
from tests.support.waiting import wait_for

SLOW_JUDGE = """
import os, time

def score(candidate, options):
    open(f"{options['marks']}/{os.getpid()}", "w").close()
    while not os.path.exists(options["go"]):
        time.sleep(0.02)
    return candidate.call("main:value")
"""


def test_killing_a_scorer_node_changes_no_score(lab):
    shop, marks, go = Workshop(lab.folder), lab.folder / "marks", lab.folder / "go"
    marks.mkdir()
    shop.write("slow.py", SLOW_JUDGE)
    shop.write("seed/main.py", "import random\ndef value(): return random.random()")
    profiles = {"only": {"marks": str(marks), "go": str(go)}}
    shop.experiment(scorer={"evaluator": "slow:score"}, profiles=profiles)
    lab.use_server()
    joining = ("--queue", "scorer", "--accept-code")
    doomed = lab.start_node("doomed", *joining, allow=None)

    search = lab.start("optimize", "optimize.toml", "--run-dir", "run", "--json")
    wait_for(lambda: any(marks.iterdir()), "the seed's cell to start")
    status = lab.cli("status", "run", "--json").json
    doomed.signal_all(signal.SIGKILL)
    lab.start_node("spare", *joining, allow=None)
    go.touch()
    harmed = search.finish().json
    unharmed = lab.cli("optimize", "optimize.toml", "--run-dir", "again", "--json").json

    assert status["runs"][0]["tracks"][0]["units"] == 1
    assert harmed["outcomes"] == unharmed["outcomes"]
    assert harmed["champion_score"] == unharmed["champion_score"] != harmed["best_score"]
    report = json.loads((lab.folder / "run/candidates/candidate-0000/report.json").read_text())
    assert [(each["node"], each["kind"]) for each in report["cells"][0]["setbacks"]] == [
        ("doomed", "lost")
    ]


@pytest.mark.slow
def test_the_packing_demo_improves_its_seed_and_scores_the_champion_afresh(lab):
    small = ["--set", "iterations=4", "--set", "finalists=1", "--set", "final_attempts=1"]

    result = lab.cli("demo", "packing", "--run-dir", "demo", "--json", *small).json

    assert 2.5 < result["outcomes"][0]["score"] < result["best_score"] == result["champion_score"]
    assert (lab.folder / "demo/report.html").exists()
    assert load_run(lab.folder / "demo").kind == "search"
    _, *words = shlex.split(lab.cli("init", "packing", "copy").stdout.splitlines()[-1])
    assert lab.cli(*words, "--dry-run", "--json").json["name"] == "packing"
    assert not lab.processes()
