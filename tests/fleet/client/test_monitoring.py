"""Monitors and secrets, on a server set up as in deploy/: TLS only, and a user with few rights."""

import json
import re
import signal
import urllib.error
import urllib.request
from urllib.parse import quote, urlsplit

import psutil
import pytest
import redis
from prometheus_client.parser import text_string_to_metric_families

from explore_cluster.fleet.store.address import Address
from tests.support.lab import Lab, items, words_of
from tests.support.operating import Operator, skip_quiet_start
from tests.support.secured import SecuredServer, make_secrets
from tests.support.server import free_port
from tests.support.waiting import wait_for

TELLTALE = "Swordfish"
PASSWORD = f"{TELLTALE}@/it's!é"
TYPED = f"{TELLTALE}%40%2fit's!%C3%A9"
LOCAL_ONLY = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    fleet, port = Lab(tmp_path_factory.mktemp("fleet")), free_port()
    try:
        secrets = make_secrets(fleet.folder / "the lab's secrets", "localhost")
        options = ("--bind", "127.0.0.1", "--tls-port", str(port))
        server = fleet.server = SecuredServer(fleet.folder / "server", secrets, *options)
        url = server.url.replace(":6379/", f":{port}/")
        login = f"node:{urlsplit(url).password}"
        admin = "admin:" + (secrets / "admin.password").read_text().strip()
        with Address(url.replace(login, admin)).connect() as client:
            client.execute_command("ACL", "SETUSER", "node", f">{PASSWORD}")
        server.url = url.replace(login, f"node:{TYPED}")
        skip_quiet_start(server.url)
        del fleet.environment["EXPLORE_CLUSTER_LEASE_SECONDS"]
        fleet.environment["EXPLORE_CLUSTER_REDIS_URL"] = server.url
        fleet.node = fleet.nodes("solo")["solo"]
        yield fleet
    finally:
        fleet.close()


@pytest.fixture
def operator(fleet, lab):
    with Operator(lab, fleet.server.url) as operator:
        yield operator


def serve(lab, monitor):
    """Start a monitor, and give the URL that it logs."""
    command = lab.start(monitor, "--port", 0)
    command.wait_to_say(" at http://127.0.0.1:")
    return re.search(r"http://[^\"]+", command.stderr)[0]


def get(url):
    with LOCAL_ONLY.open(url, timeout=60) as response:
        return response.read().decode()


def scrape(url):
    """Each sample's value, by its short name and its labels' values."""
    return {
        (sample.name.removeprefix("explore_cluster_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(get(url))
        for sample in family.samples
    }


def test_metrics_are_read_from_redis_at_each_scrape(lab, operator):
    url = serve(lab, "metrics")
    assert scrape(url)["busy_slots", "solo"] == 0
    lab.experiment(items(3, gate="go", gate_epoch=2), arm={"max_epochs": 2})
    result = operator.start_run()
    lab.trace.wait_for_starts(epoch=2)
    run = operator.status().runs[0].run_id
    track = ("main", "0", run)  # Labels come sorted by name.
    wait_for(lambda: scrape(url).get(("epoch", *track)) == 2, lambda: scrape(url))

    busy = scrape(url)

    assert busy["novelty", *track] == sum(record["novel_value"] for record in lab.records()) > 0
    assert busy["queue_oldest_age_seconds", "default"] > 0
    expected = {
        ("up",): 1,
        ("queue_depth", "default"): 2,
        ("busy_slots", "solo"): 1,
        ("node_state", "solo", "live"): 1,
        ("run_state", run, "running"): 1,
        ("quarantined_keys",): 0,
        ("leases_lost_total",): operator.status().leases_lost,
    }
    assert expected.items() <= busy.items()
    lab.trace.open_gate("go")
    result()
    assert [name for name in scrape(url) if run in name] == []


def test_metrics_say_that_redis_is_down_and_go_on_when_it_is_back(lab):
    server = lab.use_server()
    url = serve(lab, "metrics")

    server.kill()
    assert scrape(url) == {("up",): 0}
    server.start()
    assert scrape(url)["up",] == 1


def test_health_passes_a_busy_node_and_fails_one_whose_heart_beats_but_takes_no_task(
    fleet, lab, operator
):
    lab.experiment(items(1, gate="go"))
    result = operator.start_run()
    lab.trace.wait_for_starts()
    assert lab.cli("health", "solo", "--timeout", 60, "--json").json["ok"]
    lab.trace.open_gate("go")
    result()

    (keeper,) = psutil.Process(fleet.node.pid).children()
    (celery,) = keeper.children()
    celery.suspend()
    try:
        deaf = lab.cli("health", "solo", "--timeout", 1, status=1)
        operator.wait_for_node("solo", "live")
    finally:
        celery.resume()
    assert "node solo took no task in 1 s" in deaf.stderr


def test_health_fails_a_node_whose_only_slot_is_frozen(fleet, lab, operator):
    (keeper,) = psutil.Process(fleet.node.pid).children()
    (slot,) = keeper.children()[0].children()
    slot.suspend()
    try:
        lab.cli("health", "solo", "--timeout", 1, status=1)
    finally:
        slot.resume()

    lab.cli("health", "solo", "--timeout", 60)


def test_a_nodes_log_is_one_json_object_a_line(fleet, lab, operator):
    lab.experiment(items(1, do="raise"))
    operator.start_run()()

    lines = [json.loads(line) for line in fleet.node.stderr.splitlines()]

    assert all({"event", "level", "timestamp"} <= line.keys() for line in lines)
    assert {line["node"] for line in lines} == {"solo"}
    failure = [line for line in lines if line["event"] == "a unit failed"][-1]
    assert (failure["level"], failure["note"]) == ("warning", "ValueError: it went wrong")


def test_flower_shows_tasks_but_no_payload_or_password_and_changes_nothing(lab, operator):
    url = serve(lab, "flower")
    worker = wait_for(lambda: json.loads(get(f"{url}/workers?json=1"))["data"], "the node")[0]
    lab.experiment(items(1, private="unpublished"))
    operator.run()
    table = f"{url}/tasks/datatable?draw=1&start=0&length=9&search[value]=&order[0][column]=0"
    table += "&columns[0][data]=uuid&order[0][dir]=asc"
    task = wait_for(lambda: json.loads(get(table))["data"], "the task")[0]

    shown = get(f"{url}/task/{task['uuid']}")
    node = f"/worker/{quote(worker['hostname'])}"
    wait_for(lambda: "broker_url" in get(url + node), "the node's configuration")
    pages = [get(url + path) for path in ("/", node, "/tasks", "/broker", "/metrics")]

    assert all(word in shown for word in ("experiment", "main", "epoch", "i0"))
    assert "node.solo" in pages[3]
    assert not re.search(f"{TELLTALE}|unpublished", "".join([shown, get(table), *pages]))
    assert "Pool controls" not in pages[1]
    shutdown = urllib.request.Request(f"{url}/api/worker/shutdown/{worker['hostname']}", b"")
    with pytest.raises(urllib.error.HTTPError, match=r"40[13]"):
        LOCAL_ONLY.open(shutdown)


def test_flower_shows_a_timeout_and_an_error_as_failures(lab, operator):
    url = serve(lab, "flower")
    wait_for(lambda: json.loads(get(f"{url}/workers?json=1"))["data"], "the node")
    work = [{"item_id": "slow", "sleep": 9}, {"item_id": "bad", "do": "raise", "sleep": 0.15}]
    lab.experiment([*work, {"item_id": "good", "sleep": 0.15}], item_timeout_seconds=1)
    operator.run()
    table = f"{url}/tasks/datatable?draw=1&start=0&length=9&search[value]=&order[0][column]=0"
    table += "&columns[0][data]=uuid&order[0][dir]=asc"

    def ended():
        tasks = [task for task in json.loads(get(table))["data"] if task["state"] != "STARTED"]
        return {(t["state"], t["exception"]) for t in tasks if t["state"] != "RECEIVED"}

    expected = {
        ("FAILURE", "UnitsFailed('slow: timeout')"),
        ("FAILURE", "UnitsFailed('bad: error')"),
        ("SUCCESS", None),
    }
    wait_for(lambda: len(ended()) == 3, ended)
    assert ended() == expected


def test_no_password_reaches_a_log_a_message_a_run_directory_or_a_child(fleet, lab, operator):
    lab.experiment([*items(1, gate="go"), {"item_id": "odd", "queue": "gpu"}])
    run = lab.start_run("--redis", fleet.server.url)
    runner = psutil.Process(lab.trace.wait_for_starts()["pid"])
    run.wait_to_say("explore-cluster worker")
    in_processes = [runner.environ(), *map(words_of, fleet.node.family())]
    lab.cli("status", "run", "--json")
    unnamed = {"EXPLORE_CLUSTER_REDIS_URL": ""}
    assert "keeps no password" in lab.cli("pause", "run", status=2, environment=unnamed).stderr
    run.signal(signal.SIGINT)
    assert "--redis 'rediss://node:***@localhost" in run.finish(130).stderr
    assert "aborted" in lab.cli("status", "run", environment=unnamed).stdout
    wrong = fleet.server.url.replace("!", "")
    assert "refused the login" in lab.cli("doctor", "--redis", wrong, status=1).stdout

    folders = [lab.folder, fleet.folder / "logs", fleet.folder / "state", fleet.folder / "server"]
    files = [path for folder in folders for path in folder.rglob("*") if path.is_file()]
    assert lab.folder / "run/manifest.json" in files
    assert [path for path in files if TELLTALE.encode() in path.read_bytes()] == []
    assert TELLTALE not in str(in_processes)


@pytest.mark.parametrize(
    "command",
    [
        "FLUSHALL",
        "FLUSHDB",
        "SWAPDB 0 1",
        "CONFIG SET appendonly no",
        "SCRIPT FLUSH",
        "ACL SETUSER node +@all",
        "REPLICAOF NO ONE",
        "CLIENT KILL TYPE pubsub",
        "SHUTDOWN NOSAVE",
        "SET elsewhere 1",
        "EVAL return(redis.call('FLUSHALL')) 0",
    ],
)
def test_the_node_user_cannot_flush_or_reconfigure_the_server(fleet, command):
    with Address(fleet.server.url).connect() as client:
        with pytest.raises(redis.ResponseError, match=r"permissions|can't run this command"):
            client.execute_command(*command.split())
        assert client.exists("xc:node:solo")


def test_doctor_finds_nothing_wrong_with_the_shipped_configuration(lab, operator):
    checks = lab.cli("doctor", "--json").json["checks"]

    assert {"eviction", "persistence", "nodes"} <= {check["name"] for check in checks}
    assert {check["name"] for check in checks if check["status"] != "ok"} <= {"sandbox"}


def test_doctor_warns_of_eviction_and_of_missing_persistence(lab):
    lab.use_server("--maxmemory-policy", "allkeys-lru", "--appendonly", "no")

    said = lab.cli("doctor").stdout

    assert "warning eviction: maxmemory-policy is allkeys-lru" in said
    assert "warning persistence: appendonly is off" in said


def test_a_server_whose_certificate_is_not_trusted_is_refused(fleet, lab):
    without_authority = fleet.server.url.partition("?")[0]

    node = lab.start_node("wary", "--redis", without_authority).finish(2)

    assert "certificate verify failed" in node.stderr
    assert "ssl_ca_certs" in node.stderr


def test_a_node_whose_user_lacks_a_right_that_celery_needs_says_which(lab):
    server = lab.use_server()
    rules = ("on", ">secret", "~*", "resetchannels", "+@all")
    server.client.execute_command("ACL", "SETUSER", "narrow", *rules)

    node = lab.start_node("n", "--redis", server.url.replace("//", "//narrow:secret@")).finish(2)

    assert "add these to its ACL rules: &*" in node.stderr
