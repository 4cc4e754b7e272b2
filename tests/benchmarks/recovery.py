"""How long the unit of a killed node takes to start on another, at the default lease.

The time runs from `kill -9` of every process of the node to the adapter's first line elsewhere.
Leases are renewed once a second, so the kills are spread over that second.
"""

import contextlib
import signal
import statistics
import tempfile
import time
from pathlib import Path

from explore_cluster.fleet.protocol.settings import FleetSettings
from tests.support.lab import Lab
from tests.support.stages import Stages

KILLS = 5
AIM_SECONDS = 7


def main():
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.closing(Lab(Path(folder).resolve())) as lab,
    ):
        delays = measure(lab)
    lease, middle = FleetSettings.model_fields["lease_seconds"].default, statistics.median(delays)
    print(f"  {KILLS} kills: median {middle:.2f} s, from {min(delays):.2f} to {max(delays):.2f} s")
    print(f"  the worst is {max(delays) / lease:.2f} leases; the aim is within {AIM_SECONDS} s")


def measure(lab):
    del lab.environment["EXPLORE_CLUSTER_LEASE_SECONDS"]
    lab.use_server()
    stages = Stages(lab, *[1] * KILLS)
    nodes = lab.nodes("a", "b")
    run, delays = lab.start_run(), []
    for epoch in range(1, KILLS + 1):
        first = stages.running(epoch)
        stages.wait_for_the_rest(epoch)
        time.sleep((first["at"] + epoch / KILLS - time.monotonic()) % 1)
        killed = time.monotonic()
        nodes[first["node"]].signal_all(signal.SIGKILL)
        delays.append(stages.running(epoch, after=first)["at"] - killed)
        nodes |= lab.nodes(first["node"])
        stages.let_go(epoch)
    stages.finish(run)
    return delays
