"""What docs/adapters.md promises to whoever writes an adapter."""

import pytest

from explore_cluster.base.errors import InputError
from tests.support.lab import items

STRICT = """
class Adapter:
    item_failure_policy = "fatal"

    def list_seed_items(self):
        return [{"item_id": "a", "family": "f", "text": "t"}]

    def execute(self, item, *, run_root, arm, epoch, branch_id):
        (run_root / "note.txt").write_text(f"{arm} {epoch}")
        if epoch == 2:
            raise KeyError("gone")
        return {"branch": branch_id, "artifacts": {"note": "note.txt"}}
"""

GROUPS = """
class Adapter:
    def list_seed_items(self):
        names = ["shared", "fallback", "unprepared", "malformed", "stuck"]
        seeds = [{"item_id": name, "family": name} for name in names]
        return seeds + [
            {"item_id": name + "-v", "family": name, "is_variant": True, "seed_item_id": name}
            for name in names
        ]

    def prepare_episode_group(self, seed_item, episode_items, **context):
        name = seed_item["item_id"]
        if name == "unprepared":
            raise OSError("no rig")
        prefix = {"observation_keys": "text" if name == "malformed" else [name]}
        prepared = {"handle": lambda: name, "prefix_record": prefix, "checkpoint_ref": "snap"}
        return None if name == "fallback" else prepared

    def execute_episode(self, handle, item, *, execution_group_id):
        if item["item_id"] == "shared":
            raise RuntimeError("dropped it")
        return {"item_id": "forged", "handle": handle(), "group": execution_group_id}

    def execute(self, item, *, run_root, arm, epoch, branch_id):
        return {"item_id": "forged"} if item.get("is_variant") else None

    def release_episode_group(self, handle):
        if handle() in ("stuck", "malformed"):
            raise OSError(handle())
"""

WITNESS = """
def note(word):
    with open({calls!r}, "a") as file:
        print(word, file=file)

class Adapter:
    item_failure_policy = "fatal"

    def list_seed_items(self):
        return [dict(item_id="seed"), dict(item_id="v", is_variant=True, seed_item_id="seed")]

    def prepare_episode_group(self, seed_item, episode_items):
        return dict(handle=None, prefix_record=dict())

    def execute_episode(self, handle, item):
        note(item["item_id"])
        raise RuntimeError("dropped it")

    def release_episode_group(self, handle):
        note("release")
"""


def own_adapter(lab, source, **arm):
    lab.write("mine.py", source)
    return lab.experiment([], adapter="mine:Adapter", adapter_options={}, arm=arm)


def columns(records, *names):
    return [tuple(record.get(name) for name in names) for record in records]


def test_a_strict_signature_runs_and_its_artifacts_reach_the_run_directory(fleet, lab):
    (record,) = fleet.run(own_adapter(lab, STRICT)).records()

    assert record["branch"].startswith("shared-slot-")
    assert (lab.folder / "run" / record["artifacts"]["note"]).read_text() == "main 1"


@pytest.mark.parametrize(
    ("arm", "status", "epochs"),
    [({}, "failed", 1), ({"item_failure_policy": "record"}, "passed", 3)],
)
def test_the_adapters_failure_policy_holds_unless_the_arm_has_one(fleet, lab, arm, status, epochs):
    result = fleet.run(own_adapter(lab, STRICT, max_epochs=3, **arm))

    assert (result.status, result.arms[0].epoch_count) == (status, epochs)


def test_each_kind_of_error_gives_one_record_and_only_retryable_ones_are_retried(fleet, lab):
    work = [
        {"item_id": "raises", "do": "raise"},
        {"item_id": "recovers", "do": "flake", "times": 1},
        {"item_id": "never", "do": "flake"},
        {"item_id": "reports", "record": {"retryable_infra_error": True}},
        {"item_id": "malformed", "record": {"observation_keys": "abc"}},
        {"item_id": "invalid", "timeout_seconds": -1},
    ]

    records = list(fleet.run(lab.experiment(work, max_attempts=2)).records())

    starts = [len(lab.trace.starts(item=item["item_id"])) for item in work]
    assert [record["attempt"] for record in records] == starts == [1, 2, 2, 1, 1, 0]
    errors = [record.get("adapter_error", {}) for record in records]
    assert columns(errors, "type", "message") == [
        ("ValueError", "it went wrong"),
        (None, None),
        ("Flaky", "try again"),
        (None, None),
        ("ValueError", "record.observation_keys must be a list, not a str"),
        ("ValueError", "item.timeout_seconds must be a number above 0, not -1"),
    ]
    assert [record["raw_value"] for record in records] == [0, 3.5, 0, 3.5, 0, 0]


def test_under_fatal_a_retry_is_forgiven_and_nothing_starts_after_an_error(fleet, lab):
    work = items(5, concurrency_key="fatal-test")
    work[0] |= {"do": "flake", "times": 1}
    work[4] |= {"do": "raise"}
    work.append({"item_id": "last", "concurrency_key": "fatal-test"})

    result = fleet.run(lab.experiment(work, arm={"item_failure_policy": "fatal"}))

    assert result.status == "failed"
    assert "item i4" in result.error
    assert "ValueError: it went wrong" in result.error
    assert lab.trace.starts()[-1]["item"] == "i4"


def test_each_way_that_a_group_can_go_gives_its_records(fleet, lab):
    records = list(fleet.run(own_adapter(lab, GROUPS)).records())

    assert columns(records, "item_id", "record_kind", "episode_stage", "prefix_reused") == [
        ("shared:shared-prefix", "shared_prefix", None, True),
        ("shared", "episode_suffix", "execute", True),
        ("shared-v", "episode_suffix", None, True),
        ("fallback", "standalone", "legacy_execute", False),
        ("fallback-v", "standalone", None, False),
        ("unprepared", "shared_prefix", "prepare", False),
        ("malformed", "shared_prefix", "prepare", False),
        ("stuck:shared-prefix", "shared_prefix", "release", True),
        ("stuck", "episode_suffix", None, True),
        ("stuck-v", "episode_suffix", None, True),
    ]
    assert all(record["seed_item_id"] == record["family"] for record in records)
    prefix, _, suffix, _, _, unprepared, malformed, stuck, _, _ = records
    assert prefix["accepted"]
    assert (suffix["handle"], suffix["checkpoint_ref"]) == ("shared", "snap")
    assert suffix["group"] == prefix["execution_group_id"] != stuck["execution_group_id"]
    assert unprepared["unexecuted_item_ids"] == ["unprepared", "unprepared-v"]
    assert malformed["adapter_error"]["type"] == "TypeError"
    assert malformed["episode_release_error"] == {"type": "OSError", "message": "malformed"}
    assert (stuck["execution_status"], stuck["novel_value"]) == ("ok", 1)


def test_under_fatal_a_failed_suffix_stops_its_siblings_and_release_still_runs(fleet, lab):
    result = fleet.run(own_adapter(lab, WITNESS.format(calls=str(lab.folder / "calls"))))

    assert result.status == "failed"
    assert "RuntimeError: dropped it" in result.error
    assert (lab.folder / "calls").read_text().split() == ["seed", "release"]


def test_under_fatal_an_invalid_item_stops_the_epoch_before_anything_runs(fleet, lab):
    source = GROUPS.replace('"stuck"]', '"stuck", "stuck"]')

    result = fleet.run(own_adapter(lab, source, item_failure_policy="fatal"))

    assert result.status == "failed"
    assert "more than one seed has the item_id 'stuck'" in result.error
    assert not list(lab.folder.glob("run/arms/main/0/plans/*"))


def test_an_adapter_with_only_some_of_the_group_methods_is_refused(fleet, lab):
    experiment = own_adapter(lab, GROUPS.replace("release_episode_group", "release"))

    with pytest.raises(InputError, match="but not release_episode_group"):
        fleet.run(experiment)
