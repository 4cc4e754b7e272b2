"""Slots, memory, GPUs and output on real nodes. The GPUs are only names: none is needed."""

import itertools

import pytest

from explore_cluster import InputError, run_arms
from explore_cluster.fleet.store.address import Address
from explore_cluster.fleet.store.connection import Store
from explore_cluster.kinds.arms.items import Item
from explore_cluster.kinds.arms.records import UnitEntry
from explore_cluster.reports.metrics import scrape
from explore_cluster.runs.storage.directory import RunDirectory
from explore_cluster.runs.storage.history import History
from tests.support.lab import Lab


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("fleet"))
    del lab.environment["EXPLORE_CLUSTER_LEASE_SECONDS"]  # As for a coordinator in this process.
    lab.use_server()
    offer = ("--gpus", "0,1", "--memory-mib", 1000)
    lab.start_node("big", "--accept-code", *offer, slots=3, allow=None)
    lab.wait_for_node("big")
    yield lab
    lab.close()


def run(node, file):
    return run_arms(file, file.with_suffix(""), redis_url=node.server.url)


def entries(result):
    return list(History(RunDirectory(result.run_dir), "arms/main/0").entries(1, UnitEntry))


def overlap(one, other):
    return max(one["span"][0], other["span"][0]) < min(one["span"][1], other["span"][1])


def test_a_unit_sees_only_its_gpus_and_a_runner_keeps_to_those_that_it_began_with(node, inspect):
    whole = [{"sleep": 0.2}] * 6
    own = [{"resources": {"gpus": 2}}, {"resources": {"gpus": 0}}]

    records = list(run(node, inspect([*whole, *own], resources={"gpus": 1})).records())

    assert [each["gpus"] for each in records[6:]] == ["0,1", ""]
    assert {each["gpus"] for each in records[:6]} == {"0", "1"}
    for one, other in itertools.combinations(records, 2):
        shared = {*one["gpus"]} & {*other["gpus"]}
        assert not (shared and overlap(one, other))
        assert one["pid"] != other["pid"] or one["gpus"] == other["gpus"]
    assert len({each["pid"] for each in records[:6]}) == 2  # Each stayed warm.


def test_no_idle_runner_keeps_memory_on_a_gpu_that_another_has_been_granted(
    node, inspect, tmp_path
):
    node.start_node("twin", "--accept-code", "--gpus", "0,1", "--queue", "other", allow=None)
    item = {"sign": str(tmp_path / "runners"), "concurrency_key": "one at a time"}
    file = inspect([item, item | {"queue": "other"}], resources={"gpus": 2})

    first, second = run(node, file).records()

    assert first["pid"] != second["pid"]
    assert first["others_alive"] == second["others_alive"] == []


def test_a_unit_over_its_memory_ends_as_such_and_its_neighbour_goes_on(node, inspect):
    large = {"resources": {"memory_mib": 600}, "sleep": 0.3}
    items = [{"hold_mib": 300, "sleep": 30}, {"hold_mib": 50, "sleep": 1}, large, large]

    result = run(node, inspect(items, resources={"memory_mib": 200}))

    greedy, modest, *larger = result.records()
    assert (greedy["execution_status"], greedy["attempt"]) == ("crashed", 1)
    assert greedy["adapter_error"]["type"] == "MemoryError"
    assert "resources.memory_mib is 200" in greedy["adapter_error"]["message"]
    assert (modest["held"], modest["attempt"]) == (50 * 2**20, 1)
    assert not overlap(*larger)


def test_a_failed_unit_brings_back_its_own_output_and_a_crash_or_a_hang_its_stack(node, inspect):
    tiny = [{"say": f"tiny {n}"} for n in range(200)]  # These run in batches.
    tiny[150] |= {"do": "raise"}
    bad = [{"say": "last words", "do": "abort"}, {"sleep": 60, "timeout_seconds": 0.3}]

    found = entries(run(node, inspect([*tiny, *bad], max_attempts=1)))

    assert [each.output for each in found[:200] if each.output] == ["tiny 150\n"]
    crash, hang = found[200:]
    assert crash.output.startswith("last words\n")
    assert crash.traceback.startswith("Fatal Python error: Aborted")
    for trace in (crash.traceback, hang.traceback):
        assert "inspecting.py" in trace
        assert "explore_workers" not in trace


@pytest.mark.parametrize(("keep", "kept"), [("all", True), ("none", False)])
def test_keep_output_keeps_every_units_or_none(node, inspect, keep, kept):
    items = [*({"say": n} for n in range(40)), {"say": 40, "do": "raise"}]

    found = entries(run(node, inspect(items, keep_output=keep)))

    assert [each.output for each in found] == [f"{n}\n" if kept else None for n in range(41)]


def test_a_dry_run_status_and_metrics_show_the_offer_and_what_does_not_fit(node, inspect):
    file = inspect([{}], resources={"gpus": 3})
    shown = node.cli("run", file, "--dry-run", "--json").json

    big = shown["nodes"][0]
    assert (big["gpus"], big["memory_mib"], big["eligible"]) == (["0", "1"], 1000, False)
    assert shown["needs"] == ["1 slot, 3 GPUs"]
    assert "it has 2 GPUs, and a unit needs 3 GPUs" in shown["waiting"][0]
    assert "--slots 1 --gpus 0,1,2" in shown["waiting"][0]
    with Store(Address(node.server.url)) as store:
        assert 'explore_cluster_gpus{node="big"} 2.0' in scrape(store)


def test_a_local_run_gives_a_wide_item_the_whole_machine_and_fails_at_one_too_wide(
    inspect, monkeypatch
):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,7")
    items = [{"resources": {"cpus": 2, "gpus": 2}}, {}]
    file = inspect(items)
    assert [r["gpus"] for r in run_arms(file, file.with_suffix(""), local_slots=2).records()] == [
        "4,7",
        "",
    ]

    file = inspect([{"resources": {"cpus": 2}}], "wide")
    failed = run_arms(file, file.with_suffix(""), local_slots=1)
    assert "it has 1 slot, and a unit needs 2" in failed.error

    with pytest.raises(InputError, match="it has 2 GPUs, and a unit needs 3 GPUs"):
        run_arms(inspect([{}], resources={"gpus": 3}), file.with_name("never"))


@pytest.mark.parametrize(
    ("given", "flaw"),
    [
        (["a.png"], None),
        ({"url": "somewhere"}, None),
        ({"gpus": 1.5}, "whole number of GPUs"),
        ({"cpus": 2, "memory": 5}, "memory_mib"),
    ],
)
def test_an_items_resources_are_checked_unless_they_are_plainly_its_own(given, flaw):
    item = Item.read({"item_id": "i", "resources": given})

    assert item.resources is None
    assert flaw in item.flaw if flaw else item.flaw is None
