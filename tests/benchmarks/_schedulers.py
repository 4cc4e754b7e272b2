"""One job on Explore Cluster or on a peer. The first epoch only warms the workers up."""

import contextlib
import itertools
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import tomli_w

from explore_cluster import load_run, run_arms
from explore_cluster.fleet.local.installing import require_server
from tests.support.lab import Lab

PEERS = Path(__file__).with_name("peers")
ONLY_LOOPBACK = [
    *("unshare", "--user", "--map-root-user", "--net"),
    *("sh", "-c", 'ip link set lo up && exec "$@"', "sh"),
]


@dataclass
class Timing:
    boundaries: list
    spans: list

    @property
    def epoch_seconds(self):
        return [later - earlier for earlier, later in itertools.pairwise(self.boundaries)]


def ours(slots, epochs, **arm):
    """End to end on a local cluster: planning, dispatch, ledger and checkpoints, all durable."""
    boundaries = []
    with _job(slots, epochs) as job, contextlib.chdir(PEERS):
        result = run_arms(
            _experiment(job, epochs, arm) | {"serialize_families": False},
            job.with_name("run"),
            local_slots=slots,
            on_boundary=lambda _: boundaries.append(time.monotonic()),
        )
        _check(result, epochs)
        return Timing(boundaries, [r["span"] for r in result.records() if "span" in r])


def our_command(slots, epochs, **options):
    """`explore-cluster run`, timed from outside: by its epochs' files, and from start to exit."""
    with _job(slots, epochs) as job:
        file, run = job.with_name("experiment.toml"), job.with_name("run")
        file.write_text(tomli_w.dumps(_experiment(job, epochs, {}) | options))
        _copy_adapters(job.parent)
        words = ["run", file, "--run-dir", run, "--local-slots", str(slots)]
        began = time.monotonic()
        ran = subprocess.run([sys.executable, "-m", "explore_cluster", *words], capture_output=True)
        seconds = time.monotonic() - began
        assert ran.returncode == 0, ran.stderr.decode()[-2000:]
        _check(load_run(run), epochs)
        boundaries = sorted(path.stat().st_mtime for path in run.glob("**/epochs/*"))
        assert len(boundaries) == len(epochs), boundaries
        return Timing(boundaries, []), seconds


def _experiment(job, epochs, arm):
    return {
        "adapter": "adapters:Listed",
        "adapter_options": {"path": str(job)},
        "arms": {"main": {"budget_minutes": 60, "max_epochs": len(epochs)} | arm},
    }


def _check(result, epochs):
    assert result.arms[0].record_count == sum(map(len, epochs)), result.error
    assert result.arms[0].error_count == 0


def _copy_adapters(folder):
    for name in ("adapters.py", "job.py"):
        shutil.copy(PEERS / name, folder)


def peer(name, slots, epochs):
    """`make bench` names the Python that has the peers installed."""
    with _job(slots, epochs) as job:
        result = job.with_name("result.json")
        script = [os.environ["PEERS_PYTHON"], PEERS / f"with_{name.lower()}.py", job, result]
        environment = os.environ | {"PYTHONPATH": str(PEERS), "SERVER": require_server()}
        ran = subprocess.run(
            [*ONLY_LOOPBACK, *script], cwd=job.parent, env=environment, capture_output=True
        )
        assert ran.returncode == 0, ran.stderr.decode()[-2000:]
        return Timing(**json.loads(result.read_text()))


@contextlib.contextmanager
def _job(slots, epochs):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "job.json")
        path.write_text(json.dumps({"slots": slots, "epochs": epochs}))
        yield path


@contextlib.contextmanager
def default_lab(*server_options):
    """A lab with our adapters, the default lease, and a server that keeps an append-only file."""
    with tempfile.TemporaryDirectory() as name, contextlib.closing(Lab(Path(name))) as lab:
        del lab.environment["EXPLORE_CLUSTER_LEASE_SECONDS"]
        _copy_adapters(lab.folder)
        slow_log = ("--slowlog-log-slower-than", "5000", "--slowlog-max-len", "100000")
        lab.use_server(*slow_log, *server_options)
        yield lab


def longest_script(server):
    entries = [e for e in server.client.slowlog_get(-1) if e["command"].startswith(b"EVALSHA")]
    if not entries:
        return "under 5 ms"
    worst = max(entries, key=lambda entry: entry["duration"])
    return f"{worst['duration'] / 1000:.0f} ms ({worst['command'].split()[3].decode()})"
