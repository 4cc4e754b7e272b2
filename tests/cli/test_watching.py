"""What people see while a local run goes on."""

import json
import re
import sys
import urllib.error
import urllib.request

import pytest

from tests.support.lab import items
from tests.support.waiting import wait_for

IN_A_TERMINAL = [
    *(sys.executable, "-c"),
    "import os, pty, sys; sys.exit(os.waitstatus_to_exitcode(pty.spawn(sys.argv[1:])))",
]
SLOW_TO_SUBSCRIBE = """
import sys, time
if sys.orig_argv[-2].endswith(".flower") and "-m" in sys.orig_argv[:3]:
    from celery.events import EventReceiver
    capture = EventReceiver.capture
    EventReceiver.capture = lambda *given, **named: time.sleep(2) or capture(*given, **named)
"""
direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def test_flower_names_nodes_and_tasks_but_shows_no_payload_and_changes_nothing(lab):
    lab.experiment(items(2, gate="go", text="a private payload"))
    environment = {"FLOWER_UNAUTHENTICATED_API": "true"}  # Our configuration must win.
    (lab.folder / "sitecustomize.py").write_text(SLOW_TO_SUBSCRIBE)
    environment["PYTHONPATH"] = str(lab.folder)
    run = lab.start_run("--local-slots", 2, "--flower", environment=environment)
    run.wait_to_say("2/2 slots busy")
    url = re.search(r"Flower is at (http://127\.0\.0\.1:\d+)", run.stderr)[1]

    def started_tasks():
        query = "draw=1&start=0&length=9&search[value]=&order[0][column]=0&order[0][dir]=asc"
        page = direct.open(f"{url}/tasks/datatable?{query}&columns[0][data]=uuid").read()
        tasks = [task for task in json.loads(page)["data"] if task["state"] == "STARTED"]
        return tasks if len(tasks) >= 2 else None

    tasks = wait_for(started_tasks, "Flower to show two tasks")
    assert all(re.search("'item': 'i[01]', 'arm': 'main', 'epoch': 1", t["kwargs"]) for t in tasks)
    assert {task["worker"].partition("@")[0] for task in tasks} == {"local-1", "local-2"}
    assert "private" not in json.dumps(tasks)
    with pytest.raises(urllib.error.HTTPError, match=r"40[13]"):
        direct.open(f"{url}/api/worker/shutdown/{tasks[0]['worker']}", b"")
    lab.trace.open_gate("go")
    run.finish()
    assert not lab.processes()


def test_a_terminal_shows_live_progress_and_then_a_summary(lab):
    lab.experiment(items(2, gate="go", gate_epoch=2), arm={"max_epochs": 2})
    environment = {"TERM": "xterm", "COLUMNS": "100", "NO_COLOR": "1"}
    words = ["run", "experiment.toml", "--local-slots", 1]
    run = lab.start(*words, prefix=IN_A_TERMINAL, environment=environment)

    wait_for(lambda: re.search(r"main +2 +0/2 +\d.* 59 min", run.stdout), lambda: run.stdout)
    wait_for(lambda: "1/1 slots busy" in run.stdout, lambda: run.stdout)
    lab.trace.open_gate("go")

    assert re.search(r"main +[\d.]+ +2 +4 +2 +0 +max_epochs", run.finish().stdout)
    assert len(list((lab.folder / "runs").iterdir())) == 1
