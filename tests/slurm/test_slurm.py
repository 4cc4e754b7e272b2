"""`slurm`, on a real Slurm."""

import re
import signal
import time
from urllib.parse import urlsplit

import psutil

from tests.support.lab import ADAPTER, items
from tests.support.waiting import wait_for

URL = "EXPLORE_CLUSTER_REDIS_URL"


def start_slurm(lab, *words, nodes=1, slots=1, allow=ADAPTER):
    command = lab.start("slurm", "--nodes", nodes, "--slots", slots, "--allow", allow, *words)
    command.wait_to_say("Keeping up to")
    return command


def job_of(start):
    return start["node"].removeprefix("slurm-")


def submitted(command):
    return re.findall(r"Submitted job (\d+)", command.stderr)


def test_a_run_has_a_local_ones_records_though_a_job_is_cancelled_and_one_runs_out_of_time(
    lab, site
):
    lab.experiment([*items(2, gate="open"), *items(12)[2:]])
    slurm = start_slurm(lab, "--exit-when-idle", 3, "--", "--time=1", nodes=2)
    assert site.jobs() == {}

    run = lab.start_run()
    cancelled, outlasted = (job_of(lab.trace.wait_for_starts(n)) for n in (1, 2))
    password = urlsplit(lab.environment[URL]).password
    shown = site.ask("scontrol", "show", "job") + site.ask(
        "scontrol", "write", "batch_script", cancelled, "-"
    )
    assert "exec " in shown
    assert password not in shown
    assert not [p for p in psutil.process_iter(["cmdline"]) if password in str(p.info["cmdline"])]
    site.ask("scancel", cancelled)
    assert job_of(lab.trace.wait_for_starts(3)) not in (cancelled, outlasted)
    assert len(site.jobs()) == 2
    slurm.wait_to_say(f"Job {outlasted} nears its time limit")
    slurm.wait_to_say(f"Job {outlasted} ended as TIMEOUT")
    lab.trace.open_gate("open")
    run.finish()

    wait_for(lambda: not site.jobs(), "idle nodes to leave")
    assert f"Job {cancelled} ended as CANCELLED" in slurm.stderr
    lab.run(run_dir="local", environment={URL: ""})
    assert lab.outcome() == lab.outcome("local")
    assert [record["attempt"] for record in lab.records()] == [1] * 12
    assert password not in slurm.stderr + "".join(p.read_text() for p in lab.folder.glob("*.out"))


def test_a_preempted_node_finishes_its_unit_and_takes_no_other(lab, site):
    lab.experiment(items(2, gate="open"))
    slurm = start_slurm(lab)
    run = lab.start_run()
    first = job_of(lab.trace.wait_for_starts())

    site.ask("sbatch", "-p", "urgent", "-c", "4", "-o", "/dev/null", "--wrap", "true")
    slurm.wait_to_say(f"Job {first} is preempted")
    log = lab.folder / f"slurm-{first}.out"
    wait_for(lambda: "draining" in log.read_text(), log.read_text)
    lab.trace.open_gate("open")
    run.finish()

    assert [job_of(start) == first for start in lab.trace.starts()] == [True, False]
    slurm.signal(signal.SIGTERM)
    assert "cancelled" in slurm.finish(130).stderr
    wait_for(lambda: not site.jobs(), site.jobs, 20)


def test_a_node_offers_its_jobs_memory_and_gpus_and_a_killed_command_leaves_no_job(lab, site):
    lab.experiment(items(3, gate="open"), resources={"gpus": 1})
    work = lab.folder / "it's $HOME; a `folder`"
    slurm = start_slurm(
        lab, "--work-dir", work, "--", "--gres=gpu:2", "-J", "mine", nodes=2, slots=2
    )
    lab.start_run()
    lab.trace.wait_for_starts(2)

    (node,) = lab.cli("status", "--json").json["nodes"]
    assert (node["slots"], node["memory_mib"], node["gpus"]) == (2, 1000, ["0", "1"])
    assert (work / node["name"]).is_dir()
    slurm.wait_to_say("waits in Slurm: Resources")
    assert sorted(site.jobs().values()) == ["PENDING", "RUNNING"]
    slurm.signal(signal.SIGKILL)
    wait_for(lambda: not site.jobs(), site.jobs, 45)


def test_jobs_that_fail_at_once_are_submitted_ever_more_slowly_and_their_log_is_quoted(lab, site):
    lab.experiment(items(1))
    taken = lab.write("taken", "a file, where the nodes want a folder")
    slurm = start_slurm(lab, "--work-dir", taken, "--", "--output=job-%j.log")
    run = lab.start_run()

    slurm.wait_to_say("No job is submitted for 10 s")
    failed = time.monotonic()
    wait_for(lambda: len(submitted(slurm)) == 2, "a second job")
    assert time.monotonic() - failed > 9
    slurm.wait_to_say("No job is submitted for 20 s")
    assert re.search(r"job-\d+\.log ends with: Error: .*Not a directory", slurm.stderr)
    taken.unlink()
    run.finish()
    assert len(submitted(slurm)) == 3


def test_work_that_its_nodes_refuse_gets_one_job_and_an_explanation(lab, site):
    lab.experiment(items(1))
    slurm = start_slurm(lab, "--exit-when-idle", 1, allow="other:Adapter")
    lab.start_run()

    slurm.wait_to_say(f"it does not allow {ADAPTER}")
    slurm.wait_to_say("ended as COMPLETED")

    assert (len(submitted(slurm)), site.jobs()) == (1, {})


def test_a_queued_job_is_cancelled_when_its_work_has_gone(lab, site):
    lab.experiment(items(1))
    slurm = start_slurm(lab, "--exit-when-idle", 1, "--", "--hold")
    run = lab.start_run()
    slurm.wait_to_say("waits in Slurm: JobHeldUser")

    run.signal(signal.SIGKILL)

    slurm.wait_to_say("ended as CANCELLED")
    assert (len(submitted(slurm)), site.jobs()) == (1, {})


def test_options_that_slurm_rejects_are_an_error_before_any_work_waits(lab):
    refusal = lab.cli("slurm", "--nodes", 1, "--slots", 1, "--", "-p", "absent", status=2)

    assert "invalid partition" in refusal.stderr.lower()
