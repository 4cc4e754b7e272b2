"""`make stored-runs`: a finished and a killed run of each experiment in this format's folder.

For a new format, first copy the last folder's experiments, without their runs.
"""

import json
import shutil
import signal
import sys
import tempfile
from pathlib import Path

from explore_cluster import load_run
from explore_cluster.runs.registry import KINDS
from explore_cluster.runs.storage.manifest import FORMAT_VERSION
from tests.support.lab import Lab
from tests.support.waiting import wait_for

RUNS = ("finished", "killed")


def start(lab, kind, run_dir, **options):
    words = (KINDS[kind].command, KINDS[kind].example_file, "--run-dir", run_dir)
    return lab.start(*words, "--local-slots", 1, "--json", **options)


def store(kind, home):
    with tempfile.TemporaryDirectory() as scratch:
        lab = Lab(Path(scratch).resolve())
        shutil.copytree(home, lab.folder, dirs_exist_ok=True)
        try:
            start(lab, kind, "finished").finish()
            marker = lab.folder / "stalled"
            command = start(lab, kind, "killed", environment={"STALL_MARKER": str(marker)})
            wait_for(marker.exists, lambda: command.stderr)
            wait_for(lambda: any(load_run(lab.folder / "killed").records()), "a first record")
            command.signal_all(signal.SIGKILL)
        finally:
            lab.close()
        for run in RUNS:
            shutil.copytree(lab.folder / run, home / run, ignore=shutil.ignore_patterns("local"))
            _leave_this_machine_out(home / run, lab.folder)


def _leave_this_machine_out(run, folder):
    """No hash covers these places, as the tests then show."""
    for path in run.rglob("*.json"):
        path.write_bytes(path.read_bytes().replace(bytes(folder), b"/elsewhere"))
    if (path := run / "owner.json").exists():
        elsewhere = {"host": "elsewhere", "redis": "unix:///elsewhere/redis.sock"}
        path.write_text(json.dumps(json.loads(path.read_text()) | elsewhere, indent=1) + "\n")


if __name__ == "__main__":
    homes = {kind: Path(__file__).parent / f"format-{FORMAT_VERSION}" / kind for kind in KINDS}
    if not (missing := [kind for kind in KINDS if not (homes[kind] / RUNS[0]).exists()]):
        sys.exit(f"Format {FORMAT_VERSION} has its runs, and a released run is never made again.")
    for kind in missing:
        store(kind, homes[kind])
