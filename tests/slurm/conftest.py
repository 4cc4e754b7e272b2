"""Debian's Slurm, with this machine as its one node. `make test-slurm` gives it a network."""

import contextlib
import os
import socket
import subprocess
import tempfile
from pathlib import Path

import psutil
import pytest

from tests.support.waiting import wait_for

CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={home}/munge.socket
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=500
SchedulerParameters=batch_sched_delay=0,sched_interval=1
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
GresTypes=gpu
NodeName={host} NodeAddr=127.0.0.1 CPUs=4 RealMemory=8000 Gres=gpu:2
PartitionName=main Nodes=ALL Default=YES PriorityTier=1 GraceTime=30
PartitionName=urgent Nodes=ALL PriorityTier=2 PreemptMode=OFF
"""
# Slurm hands out any device file as a GPU.
GPUS = "Name=gpu File=/dev/null\nName=gpu File=/dev/zero\n"


class Site:
    def __init__(self, home):
        self.environment = {"SLURM_CONF": str(home / "slurm.conf")}

    def ask(self, *words):
        return subprocess.check_output(words, env=os.environ | self.environment, text=True).strip()

    def jobs(self):
        """The state of each job that has not ended."""
        return dict(map(str.split, self.ask("squeue", "-h", "-o", "%i %T").splitlines()))


@pytest.fixture(scope="session")
def site():
    addresses = [a for each in psutil.net_if_addrs().values() for a in each if a.netmask]
    assert not addresses, "run these in a network namespace of their own: make test-slurm"
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    # Without a second address, the C library finds none to be configured and resolves nothing.
    subprocess.run(["ip", "address", "add", "127.0.0.2/8", "dev", "lo"], check=True)
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as ending:
        home, site = Path(folder), Site(Path(folder))
        home.chmod(0o755)
        host = socket.gethostname().partition(".")[0]
        (home / "slurm.conf").write_text(CONFIG.format(host=host, home=home))
        (home / "gres.conf").write_text(GPUS)
        (home / "munge.key").write_bytes(os.urandom(128))
        (home / "munge.key").chmod(0o600)

        def start(*words):
            ending.callback(
                (daemon := subprocess.Popen(words, env=os.environ | site.environment)).wait
            )
            ending.callback(daemon.terminate)

        files = (f"--{kind}-file={home}/munge.{kind}" for kind in ("key", "pid", "seed", "log"))
        start("munged", "--foreground", f"--socket={home}/munge.socket", *files)
        wait_for((home / "munge.socket").exists, "munged")
        start("slurmctld", "-D")
        start("slurmd", "-D")
        wait_for(lambda: site.ask("sinfo", "-h", "-p", "main", "-o", "%T") == "idle", "slurmd", 30)
        yield site


@pytest.fixture
def lab(lab, site):
    """A lab whose commands use Slurm, and a server that `serve` runs."""
    del lab.environment["EXPLORE_CLUSTER_LEASE_SECONDS"]
    lab.environment |= site.environment
    server = lab.start("serve", "fleet", "--port", 0, "--json")
    wait_for(lambda: server.stdout.endswith("\n"), lambda: server.stderr)
    lab.environment["EXPLORE_CLUSTER_REDIS_URL"] = server.json["url"]
    yield lab
    site.ask("scancel", "--user=root")
    wait_for(lambda: not site.jobs(), site.jobs)
