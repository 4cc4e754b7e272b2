"""Keeps nodes as Slurm jobs while the fleet has work for them, for `slurm`."""

import logging
import math
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NoReturn

from explore_cluster.base.text import duration
from explore_cluster.fleet.local.demand import Demand, DemandEstimator
from explore_cluster.fleet.local.slurm import Job, Slurm, SlurmError
from explore_cluster.fleet.protocol.settings import NodeSettings
from explore_cluster.fleet.store.connection import Store, StoreError
from explore_cluster.fleet.store.survey import Fleet, Node, Workload, survey_fleet, survey_work

_SURVEY_SECONDS = 2
_SQUEUE_SECONDS = 4  # Slurm's controller serves a whole site, and is asked only while we have jobs.
_JOBS_A_STEP = 20  # so that submitting many delays no drain
# A node drains for a share of its job's time, but no longer than a unit's default timeout needs.
_DRAIN_SHARE, _LONGEST_DRAIN_SECONDS = 0.25, 11 * 60
_FIRST_BACKOFF_SECONDS, _LONGEST_BACKOFF_SECONDS = 10, 600
_PROVEN_SECONDS = 60  # A node that has lasted so long ends a run of failures.
SILENT_SECONDS = 300  # A running job is cancelled once its node has not been heard for so long.
_CLEANUP_SECONDS = 120  # A job can be stuck in COMPLETING for hours, when its machine is down.
_QUEUED = ("PENDING", "CONFIGURING")
_ENDED_WELL = ("COMPLETED", "CANCELLED", "PREEMPTED", "TIMEOUT")
_FAILED = ("FAILED", "BOOT_FAIL", "NODE_FAIL", "OUT_OF_MEMORY", "DEADLINE", "FORGOTTEN")

log = logging.getLogger(__name__)


@dataclass
class _Tracked:
    job: Job
    heard: float
    """When its node was last heard, or last had an excuse."""
    joined: float | None = None
    dismissed: bool = False
    """We have drained or cancelled it."""


def must_drain(job: Job, now: float) -> bool:
    """Slurm tells a batch script nothing until its time is up, even when it is preempted."""
    if job.start is None or job.end is None:
        return job.preempted
    margin = min(_DRAIN_SHARE * (job.end - job.start), _LONGEST_DRAIN_SECONDS)
    return job.preempted or job.end - now <= margin


class SlurmNodes:
    """A node's name is that in `settings`, and its job's id. Idle nodes leave by themselves."""

    def __init__(self, slurm: Slurm, settings: NodeSettings, most: int) -> None:
        self._slurm, self._settings, self._most = slurm, settings, most
        self._idle_seconds = settings.exit_when_idle or 0
        self._estimator = DemandEstimator(settings.slots, settings.queues)
        self._jobs: dict[str, _Tracked] = {}
        self._backoff = 0.0
        self._failed_at = self._needed_at = self._asked_at = -math.inf
        self._in_doubt = False
        """An sbatch that failed may have made a job all the same."""
        self._told: set[str] = set()

    def keep(self, store: Store) -> NoReturn:
        """Until interrupted. It outlasts an outage of Redis or of Slurm."""
        # A node that refuses a run soon leaves, and must be seen before it does.
        pause = min(_SURVEY_SECONDS, max(0.1, self._idle_seconds / 3))
        with self._slurm.cancelling_jobs():
            while True:
                survey, notices = None, []
                try:
                    survey = survey_fleet(store), survey_work(store)
                except StoreError as error:
                    notices.append(f"Waiting: {error}")
                try:
                    notices += self.step(survey, time.time())
                except SlurmError as error:
                    notices.append(f"Waiting: {error}")
                    time.sleep(_SQUEUE_SECONDS)
                self._tell(notices)
                time.sleep(pause)

    def step(self, survey: tuple[Fleet, Workload] | None, now: float) -> list[str]:
        """Act on one look at the fleet, if Redis gave one. Returns what holds things up."""
        nodes: dict[str, Node] = {}
        demand = None
        if survey:
            fleet, work = survey
            named = {job: f"{self._settings.name}-{job}" for job in self._jobs}
            nodes = {job: fleet.nodes[name] for job, name in named.items() if name in fleet.nodes}
            demand = self._estimator.estimate(fleet, work, nodes.values(), now)
        if (self._jobs or self._in_doubt) and abs(now - self._asked_at) >= _SQUEUE_SECONDS:
            self._follow_jobs(now)
        for tracked in self._jobs.values():
            node = nodes.get(tracked.job.id)
            self._note_life(tracked, node, now, excused=survey is None)
            self._dismiss_if_due(tracked, node, now)
        if demand is None:
            return []
        self._cancel_unneeded(demand, now)
        self._submit(demand, nodes, now)
        queued = (t.job for t in self._jobs.values() if t.job.state == "PENDING")
        waits = [f"Job {j.id} waits in Slurm: {j.reason}" for j in queued if j.reason != "None"]
        return [*demand.obstacles, *waits]

    def _tell(self, notices: Iterable[str]) -> None:
        told, self._told = self._told, set(notices)
        for notice in sorted(self._told - told):
            log.warning("%s", notice)

    def _follow_jobs(self, now: float) -> None:
        listed = {job.id: job for job in self._slurm.jobs()}
        self._in_doubt, self._asked_at = False, now
        for job in listed.values():
            if job.id not in self._jobs and not _has_ended(job, now):
                self._jobs[job.id] = _Tracked(job, now)
        for name, tracked in list(self._jobs.items()):
            job = tracked.job = listed.get(name, Job(name, "FORGOTTEN"))
            if not _has_ended(job, now):
                continue
            del self._jobs[name]
            if job.state in _FAILED and not tracked.dismissed:
                self._back_off(
                    f"Job {name} ended as {job.state}; {self._slurm.last_words(name)}", now
                )
            else:
                log.info("Job %s ended as %s.", name, job.state)

    def _note_life(self, tracked: _Tracked, node: Node | None, now: float, excused: bool) -> None:
        if excused or tracked.job.state != "RUNNING" or (node and node.state != "lost"):
            tracked.heard = now
        if node and node.working:
            if tracked.joined is None:
                tracked.joined = now
                log.info("Job %s is node %s, on %s.", tracked.job.id, node.name, node.host)
            if tracked.joined >= self._failed_at and now - tracked.joined >= _PROVEN_SECONDS:
                self._backoff = 0

    def _dismiss_if_due(self, tracked: _Tracked, node: Node | None, now: float) -> None:
        job = tracked.job
        if job.state != "RUNNING":
            return
        if now - tracked.heard > SILENT_SECONDS:
            self._slurm.cancel(job.id)
            tracked.heard, silence = now, duration(SILENT_SECONDS / 60)
            self._back_off(f"Job {job.id} is cancelled, as its node was silent for {silence}", now)
            tracked.dismissed = True
        elif must_drain(job, now) and not tracked.dismissed:
            if not (node and node.leaving):  # A second signal would stop its units.
                self._slurm.drain(job.id)
            tracked.dismissed = True
            cause = "is preempted" if job.preempted else "nears its time limit"
            log.info("Job %s %s, so its node drains.", job.id, cause)

    def _cancel_unneeded(self, demand: Demand, now: float) -> None:
        """A place in Slurm's queue is kept through the gaps between a run's epochs."""
        if demand.ongoing:
            self._needed_at = now
        queued = any(tracked.job.state == "PENDING" for tracked in self._jobs.values())
        if queued and now - self._needed_at > self._idle_seconds:
            self._slurm.cancel_queued()

    def _submit(self, demand: Demand, nodes: Mapping[str, Node], now: float) -> None:
        coming = sum(_is_coming(each, nodes.get(job)) for job, each in self._jobs.items())
        wanted = min(demand.nodes - coming, self._most - len(self._jobs), _JOBS_A_STEP)
        if self._backoff:  # One job at a time finds out whether the fault has passed.
            wanted = min(wanted, 1 - coming) if now >= self._failed_at + self._backoff else 0
        for _ in range(wanted):
            try:
                job = self._slurm.submit()
            except SlurmError as error:
                self._in_doubt = True
                self._back_off(str(error), now)
                return
            self._jobs[job] = _Tracked(Job(job, "PENDING", reason="None"), now)
            log.info("Submitted job %s (%d of at most %d).", job, len(self._jobs), self._most)

    def _back_off(self, cause: str, now: float) -> None:
        if now >= self._failed_at + self._backoff:  # Jobs that fail together count once.
            doubled = max(2 * self._backoff, _FIRST_BACKOFF_SECONDS)
            self._backoff, self._failed_at = min(doubled, _LONGEST_BACKOFF_SECONDS), now
        left = duration((self._failed_at + self._backoff - now) / 60)
        log.warning("%s\nNo job is submitted for %s.", cause, left)


def _has_ended(job: Job, now: float) -> bool:
    stuck = job.state == "COMPLETING" and now - (job.end or now) > _CLEANUP_SECONDS
    return stuck or job.state in (*_ENDED_WELL, *_FAILED)


def _is_coming(tracked: _Tracked, node: Node | None) -> bool:
    """Whether the job is about to take work that now waits."""
    if tracked.dismissed or tracked.job.state not in (*_QUEUED, "RUNNING"):
        return False
    if node is None:
        return tracked.joined is None
    return node.state == "starting" or (node.working and not node.busy)
