"""One job on Explore Cluster or on a peer. The first epoch only warms the workers up."""

import contextlib
import itertools
import json
import os
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from explore_cluster import run_arms
from explore_cluster.fleet.local.installing import require_server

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
        experiment = {
            "adapter": "adapters:Listed",
            "adapter_options": {"path": str(job)},
            "serialize_families": False,
            "arms": {"main": {"budget_minutes": 60, "max_epochs": len(epochs)} | arm},
        }
        result = run_arms(
            experiment,
            job.with_name("run"),
            local_slots=slots,
            on_boundary=lambda _: boundaries.append(time.monotonic()),
        )
        assert result.arms[0].record_count == sum(map(len, epochs)), result.error
        assert result.arms[0].error_count == 0
        return Timing(boundaries, [r["span"] for r in result.records() if "span" in r])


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
