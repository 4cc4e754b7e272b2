import json
import os

import pytest
import tomli_w

ADAPTER = "explore_workers.kernel:Programs"


def write_experiment(lab, options, **arm):
    usual = {"planner": "sweep", "budget_minutes": 60, "max_epochs": 1}
    fields = {"adapter": ADAPTER, "adapter_options": options, "arms": {"main": usual | arm}}
    lab.write("experiment.toml", tomli_w.dumps(fields))


@pytest.fixture
def no_namespaces(lab):
    """The variables of a machine on which bubblewrap fails, as it does in a default container."""
    lab.write("bin/bwrap", "#!/bin/sh\necho 'bwrap: No permissions' >&2; exit 1").chmod(0o755)
    return {"PATH": f"{lab.folder}/bin:{os.environ['PATH']}"}


def test_a_node_on_the_kernel_queue_runs_programs_that_nobody_allowed(lab, no_namespaces):
    programs = [
        {"item_id": "sound", "size": 2, "code": "emit('a', item['size']); flag('f', 3)"},
        {"item_id": "raises", "code": "emit('b'); 1 / 0"},
        {"item_id": "hangs", "code": "while True: pass", "timeout_seconds": 0.2},
    ]
    (lab.folder / "saved.py").write_bytes("\ufeffemit('é')\r\n".encode())
    spec = {"spec_id": "larger", "seed_family": "sound", "size": 9}
    lab.write("catalog.json", json.dumps({"specs": [spec]}))
    options = {"programs": programs, "files": ["sav*.py"]}
    write_experiment(lab, options, planner="router", variant_catalog="catalog.json")
    lab.use_server()
    confined = no_namespaces | {"EXPLORE_CLUSTER_SANDBOX": "bubblewrap"}
    lab.start_node("bare", "--queue", "kernel", allow=None, environment=confined)

    run = lab.start_run()
    run.wait_to_say("node bare: no sandbox works here (bubblewrap: bwrap: No permissions)")
    lab.start_node("sound", "--queue", "kernel", allow=None, folder=lab.folder / "bin")
    run.finish()

    records = {record["item_id"]: record for record in lab.records()}
    assert {name: record["observation_keys"] for name, record in records.items()} == {
        "sound": ["a", "2"],
        "raises": ["b"],
        "hangs": [],
        "saved.py": ["é"],
        "variant:larger": ["a", "9"],
    }
    assert records["sound"]["weighted_flags"] == {"f": 3}
    assert "ZeroDivisionError" in records["raises"]["error"]
    assert "time limit of 0.2 s" in records["hangs"]["adapter_error"]["message"]
    assert {(r["node"], "unsandboxed" in r) for r in records.values()} == {("sound", False)}


def test_with_no_sandbox_a_local_run_stops_and_the_way_round_it_is_recorded(lab, no_namespaces):
    write_experiment(lab, {"programs": [{"code": "emit(1)"}]})
    confined = no_namespaces | {"EXPLORE_CLUSTER_SANDBOX": "bubblewrap"}

    refused = lab.run("--local-slots", 1, status=1, environment=confined)
    assert "EXPLORE_CLUSTER_SANDBOX=none" in refused.stderr

    lab.run("--local-slots", 1, environment={"EXPLORE_CLUSTER_SANDBOX": "none"})
    assert [(r["observation_keys"], r["unsandboxed"]) for r in lab.records()] == [(["1"], True)]
    assert not list(lab.folder.rglob("explore-sandbox-*"))


def test_where_bubblewrap_fails_doctor_finds_landlock(lab, no_namespaces):
    checks = lab.cli("doctor", "--json", environment=no_namespaces).json["checks"]
    assert {"name": "sandbox", "status": "ok", "detail": "programs run under landlock"} in checks


def test_a_program_with_no_code_or_no_file_is_bad_input(lab):
    write_experiment(lab, {"programs": [{"cod": "emit(1)"}]})
    assert "programs[0]: code: this is required" in lab.run(status=2).stderr
    write_experiment(lab, {"files": ["progs/*.py"]})
    assert '"progs/*.py" matches no file' in lab.run(status=2).stderr
