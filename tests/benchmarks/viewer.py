"""How long the viewer's pages take on a million records, and its peak memory."""

import re
import statistics
import tempfile
import time
from pathlib import Path

from tests.benchmarks.findings_size import write_run
from tests.support.lab import Lab
from tests.support.viewing import Reply, url_of

PAGES = (
    *("", "findings", "records", "records?page=20000", "records?family=family+3&page=100"),
    *("records?q=abcd", "records?q=family", "records?sort=-seconds", "records?id=b/4/100/999"),
)


def timed(origin, path):
    began = time.monotonic()
    while (reply := Reply(origin, f"/runs/run/{path}")).status == 202:
        time.sleep(0.5)
    assert reply.status == 200
    assert not re.search("damaged|cut short", reply.text)
    return time.monotonic() - began, reply


def measure(run_dir):
    with tempfile.TemporaryDirectory() as folder:
        lab = Lab(Path(folder))
        try:
            viewer = lab.start("view", run_dir, "--port", 0)
            origin = url_of(viewer)
            print(f"{'page':<36}first visit, s  later, s (median of 3)")
            for path in PAGES:
                first, reply = timed(origin, path)
                later = statistics.median(timed(origin, path)[0] for _ in range(3))
                print(f"{path or 'the overview':<36}{first:14.2f}{later:10.2f}", flush=True)
            assert "b/4/100/999" in reply.headline
            peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{viewer.pid}/status").read_text())
            print(f"peak memory: {int(peak[1]) / 1024:.0f} MiB")
        finally:
            lab.close()


def write(run_dir):
    write_run(run_dir, lambda rng: [f"flag {rng.randrange(20)}"])


def main():
    with tempfile.TemporaryDirectory() as folder:
        write(run_dir := Path(folder) / "run")
        measure(run_dir)
