"""Nodes at separate sites: each has its own network, files and clock, and reaches only Redis."""

import json
import time
from datetime import datetime

import psutil
import pytest

from tests.support.hosts import Network, make_etc, skewed_clock
from tests.support.lab import items
from tests.support.secured import SecuredServer, make_secrets, read_variables
from tests.support.trace import Trace
from tests.support.waiting import wait_for


class Site:
    """A node on a host of its own. Where the lab's folder would be, it sees an empty one."""

    def __init__(self, lab, network, secrets, name, *words, skew):
        home = lab.folder / name
        (home / "disk").mkdir(parents=True)
        self.trace = Trace(home / "disk" / lab.trace.folder.name)
        etc = make_etc(home / "etc", {"/etc/explore-cluster/ca.crt": secrets / "ca.crt"})
        mounts = {"/etc": etc, lab.folder: home / "disk"}
        self.node = lab.start_node(
            *(name, "--accept-code", *words),
            allow=None,
            prefix=network.add_host(name).prefix(mounts, lab.folder),
            environment=read_variables(secrets / "node.env") | skewed_clock(secrets, skew),
        )

    def time_of(self, event):
        lines = (json.loads(line) for line in self.node.stderr.splitlines())
        stamp = next(line["timestamp"] for line in lines if line["event"] == event)
        return datetime.fromisoformat(stamp).timestamp()


@pytest.fixture
def network():
    with Network() as network:
        yield network


def test_a_partition_between_skewed_sites_over_tls_leaves_the_records_of_an_undisturbed_run(
    lab, network, tmp_path_factory
):
    del lab.environment["EXPLORE_CLUSTER_LEASE_SECONDS"]
    secrets = make_secrets(tmp_path_factory.mktemp("sites") / "secrets", "fleet.test")
    hub = network.hub.prefix({"/etc": make_etc(lab.folder / "etc", {})})
    lab.server = SecuredServer(lab.folder / "server", secrets, prefix=hub)
    at_hub = {"prefix": hub, "environment": {"EXPLORE_CLUSTER_REDIS_URL": lab.server.url}}
    east = Site(lab, network, secrets, "east", "--owns", "scope", skew=10)
    west = Site(lab, network, secrets, "west", skew=-10)
    lab.write("notes.txt", "sent out by hash, and back as an artifact")
    work = items(8, gate="go", record={"artifacts": {"notes": "notes.txt"}})
    pinned = {"item_id": "pinned", "concurrency_keys": ["scope"]}
    lab.experiment([*work, pinned], arm={"max_epochs": 2}, code={"include": ["notes.txt"]})
    east.node.wait_to_say('"ready"')
    west.node.wait_to_say('"ready"')

    began = time.time()
    run = lab.start_run(**at_hub)
    stranded = east.trace.wait_for_starts()
    west.trace.wait_for_starts()
    assert east.time_of("accepted a run") >= began + 10
    assert west.time_of("accepted a run") <= time.time() - 10

    network.cut_off("east")
    west.trace.open_gate("go")
    again = west.trace.wait_for_starts(item=stranded["item"])
    assert again["fence"] > stranded["fence"]
    assert psutil.Process(stranded["pid"]).status() == psutil.STATUS_STOPPED
    east.trace.open_gate("go")
    run.wait_to_say("scope belongs to node east; node east: it is lost")

    network.connect("east")
    run.finish()
    assert east.trace.events(event="end", fence=stranded["fence"]) == []
    assert [r["node"] for r in lab.records() if r["item_id"] == "pinned"] == ["east", "east"]
    wait_for(lambda: "Redis answers again" in east.node.stderr, "east to log its return")
    assert lab.trace.events() == []  # Nothing that the nodes wrote came here by itself.

    lab.trace.open_gate("go")
    lab.run("--local-slots", 1, run_dir="undisturbed")
    assert lab.outcome() == lab.outcome("undisturbed")
    kept = lab.folder / "run" / lab.records()[0]["artifacts"]["notes"]
    assert kept.read_text() == "sent out by hash, and back as an artifact"


def test_doctor_warns_of_a_distant_server_that_admits_anyone_in_the_clear(lab, network):
    secrets = make_secrets(lab.folder / "secrets", "fleet.test")
    users = secrets / "users.acl"
    users.write_text(users.read_text().replace("default off", "default on nopass ~* &* +@all"))
    hub = network.hub.prefix({"/etc": make_etc(lab.folder / "etc", {})})
    plain = ("--port", "6380", "--protected-mode", "no")
    lab.server = SecuredServer(lab.folder / "server", secrets, *plain, prefix=hub)
    url = lab.server.url.replace("rediss:", "redis:").replace(":6379", ":6380").partition("?")[0]

    said = lab.cli("doctor", "--redis", url, prefix=hub).stdout

    assert "warning password: the server asks for no password" in said
    assert "warning encryption: the connection is not encrypted" in said
