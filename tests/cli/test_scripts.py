"""Plug-ins that are defined in a script or a notebook cell."""

import json
import subprocess
import sys
import threading

import pytest

from explore_cluster import InputError, run_arms

SCRIPT = """
import json, sys
from explore_cluster import run_arms
import helper

SCALE, NAMES = {scale}, {{"a", "b", "c", "d"}}

def loss_of(x):
    return SCALE * helper.square(x)

class Mine:
    def execute(self, item):
        import late
        return {{"loss": loss_of(item["x"]) + late.OFFSET + len(NAMES)}}

class Count:
    def ask(self, count, *, epoch):
        return [{{"x": epoch}}]

arms = {{"a": {{"planner": Count, "budget_minutes": 9, "max_epochs": int(sys.argv[1])}}}}
result = run_arms({{"adapter": Mine, "arms": arms}}, "run", local_slots=1)
SCALE = 0
assert Mine().execute({{"x": 1}}) == {{"loss": 104}}, "the script's own class was replaced"
print(json.dumps([record["loss"] for record in result.records()]))
"""


def test_a_scripts_classes_run_resume_and_rerun_until_what_they_use_changes(lab):
    lab.write("code/helper.py", "def square(x):\n    return x * x\n")
    lab.write("code/late.py", "OFFSET = 100\n")

    def run(epochs, scale=2, above=""):
        lab.write("code/script.py", above + SCRIPT.format(scale=scale))
        environment = lab.environment | {"PYTHONHASHSEED": str(epochs)}
        command = [sys.executable, "code/script.py", str(epochs)]
        return subprocess.run(
            command, cwd=lab.folder, env=environment, capture_output=True, text=True
        )

    assert json.loads((first := run(1)).stdout or "0") == [106], first.stderr
    lab.use_server()
    lab.start_node("far", "--accept-code", allow=None, folder=lab.folder / "logs")
    lab.wait_for_node("far")
    assert json.loads((second := run(2, above="# moved\n")).stdout or "0") == [106, 112], (
        second.stderr
    )
    assert "the code has changed" in run(3, scale=3).stderr
    assert lab.cli("rerun", "run", "a/0/2/0", "--json").json["same"]


def test_a_class_with_no_source_runs_on_a_node_that_accepts_code(lab, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name in ("EXPLORE_CLUSTER_CACHE_DIR", "EXPLORE_CLUSTER_LEASE_SECONDS"):
        monkeypatch.setenv(name, lab.environment[name])
    cell = {"__name__": "__main__"}
    exec("ANSWER = 42\nclass Mine:\n    def list_seed_items(self): return [{}]", cell)
    exec("Mine.execute = lambda self, item: {'answer': ANSWER}", cell)
    fields = {"adapter": cell["Mine"], "arms": {"a": {"budget_minutes": 1, "max_epochs": 1}}}
    lab.use_server()
    lab.start_node("far", "--accept-code", allow=None)

    (record,) = run_arms(fields, lab.folder / "run", redis_url=lab.server.url).records()

    assert (record["answer"], record["node"]) == (42, "far")
    cell["ANSWER"] = threading.Lock()
    with pytest.raises(InputError, match=r"adapter: .* cannot be sent to a node .*lock"):
        run_arms(fields, lab.folder / "other")
