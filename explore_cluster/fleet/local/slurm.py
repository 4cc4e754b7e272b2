"""Slurm's commands, and the job that is a node."""

import argparse
import contextlib
import itertools
import logging
import os
import re
import secrets
import shlex
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from explore_cluster.base.child import Child, module_command
from explore_cluster.base.errors import ExploreClusterError, InputError
from explore_cluster.base.machine import GPU_VARIABLE
from explore_cluster.fleet.local.last_words import last_words
from explore_cluster.fleet.protocol.settings import PREFIX, NodeSettings, child_environment
from explore_cluster.fleet.store.address import Address

_PATIENCE_SECONDS = 120
_FIELDS = "JobID:24,State:24,StartTime:24,EndTime:24,PreemptTime:24,Reason:200"
# These would filter or reshape Slurm's answers, or describe the machine that we are on.
_NOT_INHERITED = ("SQUEUE_", "SCANCEL_", "SLURM_MEM_PER_", GPU_VARIABLE, PREFIX + "OWNS")
_UNSUITABLE = {
    ("--array", "-a"): "--nodes, before the --, says how many jobs there are",
    ("--clusters", "--cluster", "-M"): "set SLURM_CLUSTERS, so that squeue and scancel follow",
    ("--wrap",): "each job runs a node",
    ("--wait", "-W"): "sbatch must return at once",
    ("--test-only",): "that test is always made first",
    ("--export-file",): "the fleet's URL travels in the job's environment",
}
# A node would otherwise offer the whole machine's memory and GPUs.
_OFFER = f"""\
memory=${{SLURM_MEM_PER_NODE:-$((${{SLURM_MEM_PER_CPU:-0}} * ${{SLURM_CPUS_ON_NODE:-1}}))}}
[ "$memory" -eq 0 ] || export {PREFIX}MEMORY_MIB="$memory"
[ -n "${GPU_VARIABLE}" ] || export {PREFIX}GPUS=none
"""
_CANCEL_ON_SIGTERM = """trap 'exec "$@"' TERM; while :; do sleep 3600 & wait; done"""

log = logging.getLogger(__name__)


class SlurmError(ExploreClusterError):
    """One of Slurm's commands failed."""


class Job(NamedTuple):
    id: str
    state: str
    start: float | None = None
    end: float | None = None
    """When Slurm will end it, or did."""
    preempted: bool = False
    reason: str = ""


def job_script(settings: NodeSettings, worker_options: Sequence[str]) -> str:
    """The node replaces the shell, so that it gets the signal that is sent to the batch script."""
    worker = shlex.join(module_command("explore_cluster", "worker", *worker_options))
    name = f'{shlex.quote(settings.name)}-"$SLURM_JOB_ID"'
    if settings.work_dir:
        worker += f" --work-dir {shlex.quote(str(settings.work_dir.absolute()))}/{name}"
    return f"#!/bin/sh\n{_OFFER}exec {worker} --name {name}\n"


def sbatch_options(settings: NodeSettings, given: Sequence[str]) -> tuple[str, list[str]]:
    """The jobs' name, which no other jobs have, and all of sbatch's options."""
    for before, word in itertools.pairwise(["=", *given]):
        if not word.startswith("-") and ("=" in before or not before.startswith("-")):
            raise InputError(f"{word} is no option of sbatch; after --, give only its options")
        for names, why in _UNSUITABLE.items():
            if (word.partition("=")[0] if word.startswith("--") else word[:2]) in names:
                raise InputError(f"leave out sbatch's {names[0]}: {why}")
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("--job-name", "-J", default="explore-cluster")
    parser.add_argument("--export", default="ALL")
    try:
        read, rest = parser.parse_known_args(given)
    except argparse.ArgumentError as error:
        raise InputError(f"sbatch's {error}") from None
    if read.export.partition(",")[0].upper() != "ALL":
        raise InputError("start sbatch's --export with ALL: the fleet's URL travels that way")
    name = f"{read.job_name.replace(',', '-')}-{secrets.token_hex(3)}"  # A comma would make a list.
    defaults = ["--nodes=1", "--ntasks=1"]
    if not any(word.startswith("--cpus-per-gpu") for word in rest):
        defaults.append(f"--cpus-per-task={settings.slots}")
    if settings.memory_mib and not any(re.match("--mem($|=|-per)", word) for word in rest):
        defaults.append(f"--mem={settings.memory_mib}M")
    fixed = [f"--job-name={name}", f"--export={read.export}", "--no-requeue", "--parsable"]
    return name, [*defaults, *rest, *fixed]


class Slurm:
    """Our jobs are known by their name, so one whose id never reached us is not forgotten."""

    def __init__(
        self,
        settings: NodeSettings,
        address: Address,
        worker_options: Sequence[str],
        options: Sequence[str],
    ) -> None:
        self.job_name, self._options = sbatch_options(settings, options)
        for program in ("sbatch", "squeue", "scancel", "scontrol"):
            if not shutil.which(program):
                raise InputError(f"{program} is not here; run this where you submit Slurm's jobs")
        self._script = job_script(settings, worker_options)
        self._ours = [f"--user={os.getuid()}", f"--name={self.job_name}"]
        inherited = {
            n: v for n, v in child_environment().items() if not n.startswith(_NOT_INHERITED)
        }
        self._environment = inherited | {"SLURM_TIME_FORMAT": "%s"}
        self._of_jobs = inherited | {PREFIX + "REDIS_URL": address.url}
        if settings.work_dir:  # Each job has a folder of its own there, but they share a cache.
            cache = settings.cache_dir or settings.work_dir.absolute() / "cache"
            self._of_jobs[PREFIX + "CACHE_DIR"] = str(cache)

    def check(self) -> None:
        """Ask whether Slurm would take such a job."""
        try:
            self._run("sbatch", "--test-only", *self._options, script=self._script)
        except SlurmError as error:
            raise InputError(f"{error}; check the options after --") from None

    def submit(self) -> str:
        said = self._run("sbatch", *self._options, script=self._script)
        if found := re.search(r"(?m)^(\d+)(;.*)?$", said):
            return found[1]
        raise SlurmError(f"sbatch named no job: {said.strip()}")

    def jobs(self) -> list[Job]:
        """With those that ended in the last few minutes."""
        asked = ("--noheader", "--all", "--states=all", f"--Format={_FIELDS}")
        rows = (
            line.split(None, 5) for line in self._run("squeue", *asked, *self._ours).split("\n")
        )
        return [_job(*row) for row in rows if len(row) == 6 and row[0].isdigit()]

    def drain(self, job: str) -> None:
        self._run("scancel", "--batch", "--signal=TERM", job)

    def cancel(self, job: str) -> None:
        self._run("scancel", job)

    def cancel_queued(self) -> None:
        """Slurm picks them, as one may have started since we last asked."""
        self._run("scancel", "--state=PENDING", *self._ours)

    def last_words(self, job: str) -> str:
        with contextlib.suppress(SlurmError):
            if found := re.search(
                r"(?m)^ *StdErr=(.+)$", self._run("scontrol", "show", "job", job)
            ):
                return last_words(Path(found[1]))
        return "Slurm no longer knows its log"

    @contextlib.contextmanager
    def cancelling_jobs(self) -> Iterator[None]:
        """Cancel every job afterwards. A child does it, and so even if this process is killed."""
        scancel = ["scancel", *self._ours]
        command = ["sh", "-c", _CANCEL_ON_SIGTERM, "sh", *scancel]
        child = Child(command, environment=self._environment, grace=_PATIENCE_SECONDS)
        try:
            yield
        finally:
            child.close()
            if child.succeeded:
                log.info("No job is left to run: any that Slurm had are cancelled.")
            else:
                log.warning("Jobs may be left; run: %s", shlex.join(scancel))

    def _run(self, *words: str, script: str = "") -> str:
        try:
            done = subprocess.run(
                words,
                input=os.fsencode(script),
                env=self._of_jobs if script else self._environment,
                capture_output=True,
                timeout=_PATIENCE_SECONDS,
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise SlurmError(f"{words[0]} gave no answer in {_PATIENCE_SECONDS} s") from None
        except OSError as error:
            raise SlurmError(f"{words[0]} did not start: {error.strerror}") from None
        if done.returncode:
            cause = " ".join(done.stderr.decode(errors="replace").split())
            raise SlurmError(f"{words[0]} failed: {cause}")
        return os.fsdecode(done.stdout)


def _job(id: str, state: str, start: str, end: str, preempted: str, reason: str) -> Job:
    # A time that is not set is a word, such as N/A.
    times = (float(each) if each.isdigit() else None for each in (start, end))
    return Job(id, state, next(times), next(times), preempted.isdigit(), reason.strip())
