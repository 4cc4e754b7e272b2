"""A server that is short of memory, fails over, or is of a kind that a fleet cannot use."""

import contextlib
import shutil
from signal import SIGKILL

import pytest

from explore_cluster import run_arms
from explore_cluster.base.errors import ExploreClusterError, InputError
from explore_cluster.fleet.store.address import Address
from explore_cluster.fleet.store.connection import Store
from explore_cluster.fleet.store.survey import survey_work
from tests.support import bulky
from tests.support.forwarder import Forwarder
from tests.support.lab import items
from tests.support.operating import Operator, new_fleet
from tests.support.server import Server, free_port
from tests.support.stages import Stages
from tests.support.waiting import wait_for

MEGABYTE = 10**6
LIMITS = ("--maxmemory", "32mb", "--proto-max-bulk-len", "4mb")


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with new_fleet(tmp_path_factory.mktemp("fleet"), *LIMITS) as fleet:
        fleet.node = fleet.start_node("small", "--accept-code", slots=4, allow=None)
        fleet.wait_for_node("small")
        yield fleet


@pytest.fixture
def operator(fleet, lab):
    with Operator(lab, fleet.server.url) as operator:
        yield operator


def bulky_experiment(lab, **options):
    shutil.copy(bulky.__file__, lab.folder)
    return lab.experiment([], adapter="bulky:Bulky", adapter_options=options)


def assert_files_arrived(run_dir, records, size):
    for record in records:
        kept = run_dir / record["artifacts"]["out"]
        assert kept.read_bytes() == bulky.content(record["item_id"], size)
    assert not (run_dir / "incoming").exists()


def test_artifacts_of_four_times_the_memory_of_redis_stream_through_it(lab):
    server = lab.use_server(*LIMITS)  # Its own, as a shared one keeps the peak of other tests.
    del lab.environment["EXPLORE_CLUSTER_LEASE_SECONDS"]
    lab.start_node("small", "--accept-code", slots=4, allow=None)
    bulky_experiment(lab, count=12, file_bytes=10 * MEGABYTE)

    lab.run()

    records = lab.records()
    assert [record["attempt"] for record in records] == [1] * 12
    assert_files_arrived(lab.folder / "run", records, 10 * MEGABYTE)
    assert server.client.info("memory")["used_memory_peak"] < 32 * 2**20


@pytest.mark.parametrize("bulk", ["padding", "field_bytes"])
def test_an_epoch_whose_items_or_records_are_larger_than_redis_finishes(lab, operator, bulk):
    bulky_experiment(lab, count=120, **{bulk: MEGABYTE // 2})

    records = operator.run()

    assert [record["observation_keys"] for record in records] == [[f"i{n}"] for n in range(120)]


def test_a_result_that_redis_always_drops_is_an_error_that_says_so(lab, operator):
    experiment = bulky_experiment(lab, count=1, field_bytes=6 * MEGABYTE)
    experiment.write_text("max_attempts = 1\n" + experiment.read_text())

    (record, *_) = operator.start_run()().records()

    assert "proto-max-bulk-len" in record["adapter_error"]["message"]


def test_code_that_redis_could_never_hold_fails_its_run_and_stores_nothing(fleet, lab, operator):
    (lab.folder / "big.bin").write_bytes(bytes(40 * MEGABYTE))
    lab.experiment(items(1), code={"include": ["big.bin"]})

    result = operator.start_run()()

    assert "would run Redis out of memory at its maxmemory of 32 MiB" in result.error
    assert fleet.server.client.keys("xc:blobs:*") == []


def test_a_full_redis_is_named_everywhere_and_the_run_goes_on_once_it_has_room(
    fleet, lab, operator
):
    lab.experiment(items(6, gate="go", sleep=0.2), arm={"max_epochs": 2})
    result = operator.start_run()
    lab.trace.wait_for_starts(4)
    fleet.server.client.config_set("maxmemory", 1)
    try:
        lab.trace.open_gate("go")
        operator.wait_for_reason("Redis is out of memory")
        looks = [
            ("status",),
            ("doctor",),
            ("health", "small", "--timeout", 0),
            ("metrics", "--once"),
        ]
        status, doctor, health, metrics = [lab.start(*words) for words in looks]
        assert "Redis is out of memory" in status.finish().stdout
        assert "failed  memory: Redis is out of memory" in doctor.finish(1).stdout
        assert "Redis is out of memory" in health.finish(1).stderr
        assert "explore_cluster_redis_full 1.0" in metrics.finish().stdout
    finally:
        fleet.server.client.config_set("maxmemory", "32mb")

    assert [record["attempt"] for record in result().records()] == [1] * 12
    assert "restarting Celery" not in fleet.node.stderr


def test_a_unit_whose_files_went_to_another_copy_of_the_directory_runs_again(fleet, lab, operator):
    gate = lab.folder / "gate"
    experiment = bulky_experiment(lab, count=1, file_bytes=MEGABYTE, gate=str(gate))
    run = lab.start_run()
    wait_for(gate.with_suffix(".reached").exists, "the item to start")
    run.signal(SIGKILL)
    run.finish(-SIGKILL)
    gate.touch()
    client = fleet.server.client
    wait_for(lambda: client.keys("xc:results:*"), "the result")
    (uploads,) = client.keys("xc:uploads:*")
    client.xtrim(uploads, maxlen=1, approximate=False)

    result = run_arms(experiment, lab.folder / "run", redis_url=fleet.server.url)

    assert_files_arrived(lab.folder / "run", [*result.records()], MEGABYTE)
    assert result.arms[0].record_count == 1


@pytest.mark.parametrize("harm", ["deleted", "moved", "replaced"])
def test_a_run_whose_directory_is_taken_away_stops_and_writes_nothing_there(lab, operator, harm):
    lab.experiment(items(1, gate="go"), arm={"max_epochs": 1000})
    result, folder = operator.start_run(), lab.folder / "run"
    lab.trace.wait_for_starts()

    folder.rename(lab.folder / "elsewhere")
    if harm == "deleted":
        shutil.rmtree(lab.folder / "elsewhere")
    if harm == "replaced":
        folder.mkdir()
        (folder / "manifest.json").write_text("another's")
    lab.trace.open_gate("go")

    with pytest.raises(ExploreClusterError, match="the run directory was moved or deleted"):
        result()
    assert [path.name for path in folder.glob("*")] == ["manifest.json"] * (harm == "replaced")
    assert folder.exists() == (harm == "replaced")
    assert lab.trace.starts(epoch=2) == []


def test_a_run_goes_on_after_a_failover_behind_one_address(lab):
    primary = lab.use_server("--repl-diskless-sync-delay", "0")
    stages = Stages(lab, 1, 2)
    with contextlib.ExitStack() as stack:
        replica = Server(lab.folder / "replica", "--replicaof", "127.0.0.1", str(primary.port))
        stack.callback(replica.kill)
        address = stack.enter_context(contextlib.closing(Forwarder(primary.port)))
        lab.environment["EXPLORE_CLUSTER_REDIS_URL"] = address.url
        nodes, run = lab.nodes("a", "b"), lab.start_run()
        stages.running(1)
        wait_for(lambda: replica.client.info()["master_link_status"] == "up", "the replica")

        primary.client.execute_command("FAILOVER")
        wait_for(lambda: replica.client.info()["role"] == "master", "the promotion")
        address.target = replica.port

        stages.let_go(1)
        stages.occupy(2, nodes)
        stages.finish(run)
        assert "takes no writes" in lab.cli("doctor", "--redis", primary.url, status=1).stdout
        with Store(Address(replica.url)) as store:
            assert survey_work(store).runs == {}


def test_a_server_in_cluster_mode_is_refused_by_doctor_and_by_a_run(lab):
    server = lab.use_server("--cluster-enabled", "yes", "--cluster-port", str(free_port()))
    server.client.execute_command("CLUSTER", "ADDSLOTS", *range(16384))
    lab.experiment(items(1))

    assert "is in cluster mode" in lab.cli("doctor", status=1).stdout
    with pytest.raises(InputError, match="is in cluster mode"):
        run_arms(lab.folder / "experiment.toml", lab.folder / "run", redis_url=server.url)
    assert not (lab.folder / "run").exists()
