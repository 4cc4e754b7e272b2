"""What `slurm` decides, from surveys that are made up. tests/slurm has it on a real Slurm."""

import subprocess
import sys

import pytest

from explore_cluster.base.errors import InputError
from explore_cluster.fleet.local.demand import (
    CEILING_SECONDS,
    FIRST_REFUSAL_SECONDS,
    DemandEstimator,
)
from explore_cluster.fleet.local.slurm import Job, SlurmError, job_script, sbatch_options
from explore_cluster.fleet.local.slurm_nodes import SILENT_SECONDS, SlurmNodes, must_drain
from explore_cluster.fleet.protocol.settings import NodeSettings
from explore_cluster.fleet.store.survey import Fleet, Node, Workload
from tests.release.walking import commands, options_of

SETTINGS = NodeSettings.model_construct(name="slurm", slots=4, exit_when_idle=60)


def node(name="slurm-1", **fields):
    usual = {"slots": 4, "busy": 4, "memory_mib": 8000, "queues": ["default"], "state": "live"}
    usual |= {"accepts": {"code": True}, "refuses": {}, "leaving": False, "host": "there"}
    return Node.model_construct(name=name, **usual | fields)


def survey(routes, *nodes, running=0, limit=None, **flags):
    """One run. A route is "SLOTS,MIB,THOUSANDTHS_OF_A_GPU QUEUE", or " QUEUE" for one slot."""
    options = {"run": "r", "label": {}, "share": "arm", "limit": limit}
    run = {"attended": True, "paused": False, "cancelled": False, "program": "code", "progress": ""}
    run["coordinator"] = {"host": "here", "pid": 1, "place": ""}
    run["plans"] = {"r.1": {"plan_options": options, "routes": routes, "submitted": 0}}
    unit = {"label": "", "queue": "default", "keys": [], "attempt": 1, "plan": "r.1"}
    work = Workload(runs={"r": run | flags}, running={str(n): unit for n in range(running)})
    return Fleet.model_construct(nodes={n.name: n for n in nodes}, quiet=False), work


def estimate(estimator, looked, now=0):
    fleet, work = looked
    ours = [each for each in fleet.nodes.values() if each.name.startswith("slurm-")]
    return estimator.estimate(fleet, work, ours, now)


@pytest.fixture
def estimator():
    return DemandEstimator(4, ["default"])


@pytest.mark.parametrize(
    ("looked", "nodes"),
    [
        (survey({" default": 9}), 3),
        (survey({" other": 9}), 0),
        (survey({" default": 9}, paused=True), 0),
        (survey({" default": 9}, cancelled=True), 0),
        (survey({" default": 9}, attended=False), 0),
        (survey({" default": 99}, node(), running=4, limit=12), 2),
        (survey({" default": 9}, node("lab", busy=3)), 0),
        (survey({" default": 9}, node("lab", busy=0, state="drained")), 3),
        (survey({" default": 9}, node("lab", busy=0, accepts={}, refuses={"code": "no"})), 3),
        (survey({"3,0,0 default": 5}), 5),
        (survey({"5,0,0 default": 5}), 0),
        (survey({"1,0,1000 default": 4}), 1),
        (survey({"1,0,1000 default": 4}, node()), 0),
        (survey({"1,0,1000 default": 4}, node(gpus=["0"])), 4),
        (survey({"1,0,400 default": 4}, node(gpus=["0"])), 2),
        (survey({"1,3000,0 default": 6}, node(busy=2, memory_used_mib=6000)), 3),
    ],
)
def test_demand_is_the_nodes_that_waiting_units_could_use(estimator, looked, nodes):
    assert estimate(estimator, looked).nodes == nodes


def test_a_refused_run_is_tried_again_ever_more_rarely(estimator):
    refusing = survey({" default": 1}, node(busy=0, accepts={}, refuses={"code": "it lacks lxml"}))
    alone, first = survey({" default": 1}), FIRST_REFUSAL_SECONDS

    assert "it lacks lxml" in estimate(estimator, refusing).obstacles[0]
    assert [estimate(estimator, alone, now).nodes for now in (first - 1, first)] == [0, 1]
    estimate(estimator, refusing, first)
    assert [estimate(estimator, alone, now).nodes for now in (3 * first - 1, 3 * first)] == [0, 1]


def test_units_that_wait_for_a_key_bring_no_more_nodes_but_a_lost_one_is_replaced(estimator):
    spare = survey({" default": 99}, node(), node("slurm-2", busy=0), running=4)
    full = survey({" default": 99}, node(), running=4)

    estimate(estimator, spare)
    assert estimate(estimator, full).nodes == 25
    estimate(estimator, spare)
    estimate(estimator, spare)
    assert estimate(estimator, full).nodes == 0
    assert estimate(estimator, survey({" default": 99})).nodes == 1
    assert estimate(estimator, full, CEILING_SECONDS).nodes == 25


@pytest.mark.parametrize(("limit", "margin"), [(60, 15), (1800, 450), (86400, 660)])
def test_the_time_to_drain_grows_with_the_limit_up_to_a_units_timeout(limit, margin):
    job = Job("1", "RUNNING", 0, limit)

    assert [must_drain(job, limit - margin + step) for step in (-1, 0)] == [False, True]
    assert must_drain(job._replace(preempted=True), 0)
    assert not must_drain(job._replace(end=None), limit)


class AbsentSlurm:
    def __init__(self):
        self.queue, self.signals, self.answers = {}, [], True

    def submit(self):
        self.set(job := str(len(self.queue) + 1), "PENDING")
        if not self.answers:
            raise SlurmError("sbatch failed: Socket timed out")
        return job

    def set(self, job, *fields):
        self.queue[job] = Job(job, *fields)

    def jobs(self):
        return list(self.queue.values())

    def drain(self, job):
        self.signals.append(job)

    def cancel(self, job):
        self.set(job, "CANCELLED")

    def cancel_queued(self):
        for job in (job for job in self.jobs() if job.state == "PENDING"):
            self.cancel(job.id)

    def last_words(self, job):
        return f"words of {job}"


@pytest.fixture
def slurm():
    return AbsentSlurm()


def test_jobs_on_their_way_count_and_are_cancelled_once_the_work_has_long_gone(slurm):
    nodes = SlurmNodes(slurm, SETTINGS, most=3)

    for now in (0, 5):
        nodes.step(survey({" default": 8}), now)
    assert len(slurm.queue) == 2
    nodes.step(survey({" default": 99}), 10)
    nodes.step(survey({}), 70)
    assert [job.state for job in slurm.jobs()] == ["PENDING"] * 3
    nodes.step(survey({}), 71)
    assert [job.state for job in slurm.jobs()] == ["CANCELLED"] * 3


def test_failing_jobs_are_retried_singly_and_ever_later_until_a_node_lasts(slurm):
    nodes, submissions = SlurmNodes(slurm, SETTINGS, most=3), []
    for now in range(0, 90, 5):
        nodes.step(survey({" default": 99}), now)
        for job in (job for job in slurm.jobs() if job.state == "PENDING"):
            submissions.append(now)
            slurm.set(job.id, "FAILED" if now < 70 else "RUNNING")

    assert submissions == [0, 0, 0, 15, 40, 85]
    for now in (90, 150):
        nodes.step(survey({" default": 99}, node("slurm-6"), running=4), now)
    assert len(slurm.queue) == 8


def test_a_job_whose_id_was_lost_is_found_and_not_submitted_twice(slurm):
    nodes, slurm.answers = SlurmNodes(slurm, SETTINGS, most=1), False

    for now in (0, 100, 200):
        nodes.step(survey({" default": 1}), now)

    assert len(slurm.queue) == 1


def test_a_node_is_signalled_once_even_while_redis_is_away_and_never_if_it_is_leaving(slurm):
    nodes = SlurmNodes(slurm, SETTINGS, most=2)
    nodes.step(survey({" default": 8}), 0)
    slurm.set("1", "RUNNING", 0, 100)
    slurm.set("2", "RUNNING", 0, 200)

    for now in (80, 85):
        nodes.step(None, now)
    nodes.step(survey({}, node("slurm-2", state="draining", leaving=True)), 190)

    assert slurm.signals == ["1"]


def test_a_job_whose_node_is_lost_is_replaced_but_not_for_an_outage_of_redis(slurm):
    nodes, lost = SlurmNodes(slurm, SETTINGS, most=1), survey({" default": 1}, node(state="lost"))
    nodes.step(survey({" default": 1}), 0)
    slurm.set("1", "RUNNING")

    nodes.step(None, 1000)
    nodes.step(lost, 1000 + SILENT_SECONDS)
    assert slurm.queue["1"].state == "RUNNING"
    for later in (1, 20):
        nodes.step(lost, 1000 + SILENT_SECONDS + later)
    assert [job.state for job in slurm.jobs()] == ["CANCELLED", "PENDING"]


@pytest.mark.parametrize(
    ("of_the_job", "offer"),
    [
        ({}, ":none"),
        ({"SLURM_MEM_PER_NODE": "900", "CUDA_VISIBLE_DEVICES": "1"}, "900:"),
        ({"SLURM_MEM_PER_CPU": "500", "SLURM_CPUS_ON_NODE": "4"}, "2000:none"),
    ],
)
def test_a_jobs_script_offers_what_the_job_has_and_keeps_users_text_as_text(
    tmp_path, of_the_job, offer
):
    python, odd = tmp_path / "my python", "it's $(exit 1) `x`\n#SBATCH --array=1-9"
    offered = '"$EXPLORE_CLUSTER_MEMORY_MIB:$EXPLORE_CLUSTER_GPUS"'
    python.write_text(f'#!/bin/sh\nprintf "%s\\0" {offered} "$@"\n')
    python.chmod(0o700)
    script = job_script(SETTINGS.model_copy(update={"work_dir": tmp_path / odd}), [f"--data={odd}"])
    script = script.replace(f"exec {sys.executable}", f"exec '{python}'")

    said = subprocess.check_output(["sh", "-c", script], env=of_the_job | {"SLURM_JOB_ID": "7"})

    found, *words, _ = said.decode().split("\0")
    assert found == offer
    named = ["--work-dir", f"{tmp_path}/{odd}/slurm-7", "--name", "slurm-7"]
    assert words[3:] == ["worker", f"--data={odd}", *named]


def test_slurm_takes_every_option_of_a_node_that_is_not_tied_to_one_machine():
    of_worker, of_slurm = (
        {flag for option in options_of(commands()[name]) for flag in option.opts}
        for name in ("worker", "slurm")
    )

    assert of_worker - of_slurm == {"--owns", "--robot"}


def test_the_users_options_override_our_defaults_and_name_the_jobs():
    settings = SETTINGS.model_copy(update={"memory_mib": 900})
    name, options = sbatch_options(settings, ["-J", "mine", "-c", "8", "--export=ALL,A=b"])

    assert name.startswith("mine-")
    assert options.index("--cpus-per-task=4") < options.index("-c")
    assert {f"--job-name={name}", "--export=ALL,A=b", "--mem=900M"} <= set(options)
    assert "--mem=900M" not in sbatch_options(settings, ["--mem-per-cpu=1G"])[1]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (["job.sh"], "job.sh is no option of sbatch"),
        (["-p", "gpu", "job.sh"], "job.sh is no option of sbatch"),
        (["--export=NONE"], "start sbatch's --export with ALL"),
        (["-a1-9"], "leave out sbatch's --array"),
        (["--clusters", "other"], "set SLURM_CLUSTERS"),
        (["-J"], "expected one argument"),
    ],
)
def test_sbatch_options_that_would_break_a_node_are_refused(given, cause):
    with pytest.raises(InputError, match=cause):
        sbatch_options(SETTINGS, given)
