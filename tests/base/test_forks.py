"""A child that starts as a spare fork is in every way the child that a new interpreter would be."""

import json
import subprocess
import sys

import psutil
import pytest

from tests.support.waiting import wait_for

CHILD = """
import json, os, subprocess, sys, time

IMPORTED_BY = os.getpid()

def main():
    import psutil

    me = psutil.Process()
    os.write(int(os.environ["PIPE"]), b"hello")
    daemon = subprocess.Popen(["sleep", "600"], start_new_session=True)
    facts = {
        "forked": IMPORTED_BY != me.pid,
        "pids": [me.pid, daemon.pid],
        "folder": os.path.basename(os.getcwd()),
        "variable": os.environ.get("ONLY_THE_OWNERS"),
        "files": sorted(os.path.basename(each.path) for each in me.open_files()),
        "shown": [word for word in me.cmdline()[1:] if word],
        "leads_its_group": os.getpgrp() == me.pid,
    }
    print(json.dumps(facts), flush=True)
    time.sleep(600) if os.environ["ENDING"] == "never" else sys.exit(7)

if __name__ == "__main__":
    main()
"""
OWNER = """
import os, sys, threading, time
from pathlib import Path
from explore_cluster.base.child import Child, module_command
from explore_cluster.base.forks import fork_spares

how, ending, _password = sys.argv[1:]
os.environ["ONLY_THE_OWNERS"] = "1"
private = open("private", "w")
if how == "threaded":
    threading.Thread(target=time.sleep, args=[600], daemon=True).start()
fork_spares("kid", 2)
reading, writing = os.pipe()
variables = {"PIPE": str(writing), "ENDING": ending, "PYTHONPATH": os.getcwd()}
with open("output", "wb") as output:
    given = {"output": output, "folder": Path("inner"), "inherits": [writing]}
    child = Child(module_command("kid"), environment=variables, **given)
print(os.read(reading, 5).decode(), child.close(patience=600))
"""


def start_owner(folder, how, ending):
    (folder / "inner").mkdir()
    (folder / "output").touch()
    (folder / "kid.py").write_text(CHILD)
    (folder / "owner.py").write_text(OWNER)
    words = [sys.executable, "owner.py", how, ending, "password"]
    owner = subprocess.Popen(words, cwd=folder, stdout=subprocess.PIPE, text=True)
    wait_for(lambda: (folder / "output").read_text().endswith("}\n"), "the child to report")
    return owner, json.loads((folder / "output").read_text())


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("how", ["alone", "threaded"])
def test_only_an_owner_without_threads_forks_and_its_child_gets_only_what_it_is_given(
    tmp_path, how
):
    owner, facts = start_owner(tmp_path, how, "at once")

    assert owner.communicate()[0] == "hello exited with status 7\n"
    assert all(map(is_gone, facts.pop("pids")))
    assert facts == {
        "forked": how == "alone",
        "folder": "inner",
        "variable": None,
        "files": ["output", "output"],
        "shown": ["-P", "-m", "kid"],
        "leads_its_group": True,
    }


def test_a_forked_child_its_daemon_and_an_unused_spare_end_with_a_killed_owner(tmp_path):
    owner, facts = start_owner(tmp_path, "alone", "never")
    family = [each.pid for each in psutil.Process(owner.pid).children(recursive=True)]
    assert len(family) == 4
    assert set(facts["pids"]) < set(family)

    owner.kill()
    owner.communicate()

    wait_for(lambda: all(map(is_gone, family)), "them to end")
