"""A run whose terminal is closed ends as one that was interrupted."""

import os
import select
import subprocess
import sys

import pytest

from explore_cluster import load_run
from tests.support.lab import items
from tests.support.waiting import wait_for

TAKE_TERMINAL = """
import os, signal, sys
signal.signal(signal.SIGHUP, signal.SIG_DFL)  # in case the tests run under nohup
os.login_tty(0)
os.execv(sys.executable, sys.argv[1:])
"""


@pytest.mark.parametrize("options", [[], ["--json"]], ids=["tables", "json"])
def test_a_closed_terminal_exits_130_and_leaves_nothing_running(lab, options):
    lab.experiment(items(1, gate="never"))
    window, terminal = os.openpty()
    words = ["run", "experiment.toml", "--run-dir", "run", "--local-slots", "1", *options]
    command = [sys.executable, "-c", TAKE_TERMINAL, sys.executable, "-m", "explore_cluster", *words]
    run = subprocess.Popen(command, cwd=lab.folder, env=lab.environment, stdin=terminal)
    os.close(terminal)

    def has_started():
        while select.select([window], [], [], 0)[0]:
            os.read(window, 1 << 16)
        return lab.trace.starts()

    try:
        wait_for(has_started, "the item to start")
    finally:
        os.close(window)

    assert run.wait(60) == 130
    result = load_run(lab.folder / "run")
    assert (result.status, result.reason) == ("aborted", "interrupted")
    wait_for(lambda: not lab.processes(), lambda: f"{lab.processes()} to end")
