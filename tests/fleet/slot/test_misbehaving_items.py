import psutil

from tests.support.lab import LEASE_SECONDS


def test_each_misdeed_gives_one_record_frees_its_key_and_leaves_nothing_running(lab):
    work = [
        {"item_id": "segfault", "do": "segfault"},
        {"item_id": "hang", "do": "hang", "timeout_seconds": 2},
        {"item_id": "gil", "do": "hold_gil"},
        {"item_id": "nan", "do": "nan"},
    ]
    work = [item | {"concurrency_keys": [item["item_id"]]} for item in work]
    keys = [item["item_id"] for item in work]
    work.append({"item_id": "after", "concurrency_keys": keys, "gate": "end"})
    options = {"items": work, "trace": str(lab.trace.folder), "gil_seconds": 2 * LEASE_SECONDS}
    lab.experiment(work, adapter_options=options, max_attempts=2)

    run = lab.start_run("--local-slots", 2)
    lab.trace.wait_for_starts(item="hang")
    lab.trace.wait_for_starts(item="after")
    assert not psutil.pid_exists(int((lab.trace.folder / "child.pid").read_text()))
    lab.trace.open_gate("end")
    run.finish()

    records = lab.records()
    assert [(r["item_id"], r["execution_status"], r["attempt"]) for r in records] == [
        ("segfault", "crashed", 2),
        ("hang", "timeout", 1),
        ("gil", "ok", 1),
        ("nan", "adapter_error", 1),
        ("after", "ok", 1),
    ]
    assert "SIGSEGV" in records[0]["adapter_error"]["message"]
    assert "weighted_flags.score" in records[3]["adapter_error"]["message"]
    assert [r["raw_value"] > 0 for r in records] == [False, False, True, False, True]
    assert len(lab.trace.starts(item="gil")) == 1
    assert len({start["node"] for start in lab.trace.starts(item="segfault")}) == 2
    assert not lab.processes()
