"""How soon a moving stand-in arm is told to hold (target: one control period of 33 ms).

The clock starts when the signal or the order is sent, or the lease runs out. The start-up of the
`robot stop` command comes before that, and is shown apart: from the shell to its exit (target:
0.3 s), and as a ratio to a Python that does nothing.
"""

import contextlib
import os
import resource
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from explore_cluster.fleet.protocol.sidecar import SidecarChannel
from explore_workers.robot.physical.operating import order, stop_robot
from tests.support.lab import Lab
from tests.support.robots import BY_FUNCTIONS, is_hold, told, write_profile, write_waving
from tests.support.waiting import wait_for
from tests.support.waving import NAME

REPEATS = 9


def lose_lease(lab, node):
    lab.server.process.send_signal(signal.SIGSTOP)
    time.sleep(1)  # A renewal may be on its way.
    return SidecarChannel(lab.folder / "node/board").lease().until


def timed(act):
    def cause(lab, node):
        began = time.monotonic()
        act(lab, node)
        return began

    return cause


CAUSES = {
    "an order to stop": timed(lambda lab, node: stop_robot(NAME, "a benchmark")),
    "Ctrl-C": timed(lambda lab, node: node.signal(signal.SIGINT)),
    "kill -9 of the node": timed(lambda lab, node: node.signal(signal.SIGKILL)),
    "a lost lease": lose_lease,
    "`robot stop`, with its start-up": timed(lambda lab, _: lab.cli("robot", "stop", "arm.toml")),
}


def start_waving(lab):
    os.environ["XDG_STATE_HOME"] = lab.environment["XDG_STATE_HOME"]
    lab.environment["EXPLORE_CLUSTER_LEASE_SECONDS"] = "5"
    lab.use_server()
    write_profile(lab.folder, **BY_FUNCTIONS)
    write_waving(lab.folder)
    allow = ("--allow", "waving:Waving")
    node = lab.start("worker", "--robot", "arm.toml", "--work-dir", "node", *allow)
    lab.start_run()
    lab.wait_for_node(NAME, "waiting")
    order(NAME, "arm")
    wait_for((lab.folder / "waving").exists, "the arm to wave")
    return node


def seconds_to_hold(lab, cause):
    node = start_waving(lab)
    began = cause(lab, node)
    return wait_for(lambda: [*filter(is_hold, told(lab.folder, began))], "a hold")[0]["at"] - began


def wall_and_cpu_seconds(lab, *command):
    def cpu():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    began, used = time.monotonic(), cpu()
    subprocess.run(command, cwd=lab.folder, env=lab.environment, check=True, capture_output=True)
    return time.monotonic() - began, cpu() - used


def time_the_command(lab):
    start_waving(lab)
    program = Path(sys.executable).with_name("explore-cluster")
    stops, idles = [], []
    for _ in range(REPEATS):
        order(NAME, "arm")
        stops.append(wall_and_cpu_seconds(lab, program, "robot", "stop", "arm.toml"))
        idles.append(wall_and_cpu_seconds(lab, sys.executable, "-c", "pass"))
    wall, cpu = map(statistics.median, zip(*stops, strict=True))
    idle_cpu = statistics.median(cpu for _, cpu in idles)
    print(
        f"`robot stop`, from the shell to its exit, median of {REPEATS}: {wall:.3f} s, "
        f"with {cpu:.3f} s of CPU, or {cpu / idle_cpu:.1f} times a Python that does nothing"
    )


@contextlib.contextmanager
def new_lab():
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Lab(Path(folder))) as lab:
        yield lab


def main():
    for name, cause in CAUSES.items():
        with new_lab() as lab:
            seconds = seconds_to_hold(lab, cause)
        print(f"{name}: {seconds * 1000:.1f} ms, or {seconds * 30:.2f} periods")
    with new_lab() as lab:
        time_the_command(lab)
