"""A coordinator that waits asks little of Redis, and still hears at once of what matters."""

import contextlib
import signal
import time

import pytest

from explore_cluster.fleet.client import control, run_lease
from explore_cluster.fleet.client.mail import Mailbox
from explore_cluster.fleet.protocol.code import gather
from explore_cluster.fleet.protocol.messages import Coordinator
from explore_cluster.fleet.protocol.program import Program
from explore_cluster.fleet.store import streams
from explore_cluster.fleet.store.address import Address
from explore_cluster.fleet.store.connection import Store, Unreachable
from tests.support.forwarder import Forwarder
from tests.support.scripts import Scripts
from tests.support.server import Server
from tests.support.waiting import wait_for


@pytest.fixture
def reader(server):
    with (
        Store(Address(server.url)) as store,
        contextlib.closing(streams.StreamReader(store, lambda: "one generation")) as reader,
    ):
        yield reader


@pytest.fixture
def scripts(server):
    return Scripts(server)


@pytest.fixture
def lease(scripts, tmp_path):
    program = Program(
        run="run", handler="a:b", settings="{}", code=gather(tmp_path, {}, [], []).code
    )
    me = Coordinator(host="here", pid=1, place="")
    made = run_lease.RunLease(scripts.store, program, {}, me)
    made.acquire()
    made.publish()
    yield made
    made.release(clear=False)


def calls(server, command):
    return server.client.info("commandstats").get(f"cmdstat_{command}", {"calls": 0})["calls"]


def test_an_empty_mailbox_costs_one_script_and_then_one_read_a_second(server, lease):
    began = time.monotonic()
    with contextlib.closing(Mailbox(lease)) as mailbox:
        assert all(mailbox.receive([], 0.001).reached for _ in range(100))

    assert calls(server, "xrange") == 1
    assert calls(server, "xread") <= 1 + time.monotonic() - began


def test_a_read_never_gets_the_answer_to_an_earlier_one_with_other_cursors(server, reader):
    assert reader.read({"old": b"0"}, 10, 0.001) == {}
    server.client.xadd("old", {"n": 1})
    entry = server.client.xadd("new", {"n": 2})

    assert reader.read({"new": b"0"}, 10, 1) == {"new": [(entry, {b"n": b"2"})]}


def test_a_read_with_no_wait_has_all_that_came_since_an_earlier_one_was_answered(server, reader):
    reader.read({"stream": b"0"}, 10, 0.001)
    entries = [server.client.xadd("stream", {"n": n}) for n in range(3)]

    assert [at for at, _ in reader.read({"stream": b"0"}, 10, 0)["stream"]] == entries


def test_an_open_read_notices_a_frozen_server(server, reader, monkeypatch):
    monkeypatch.setattr(streams, "SOCKET_TIMEOUT", 0)
    reader.read({"stream": b"0"}, 10, 0.001)
    server.process.send_signal(signal.SIGSTOP)

    with pytest.raises(Unreachable):
        wait_for(lambda: reader.read({"stream": b"0"}, 10, 0.01), "the read to fail")


@pytest.mark.parametrize("news", ["paused", "cancelled", "halt"])
def test_news_reaches_a_coordinator_that_is_not_due_to_beat(scripts, lease, monkeypatch, news):
    monkeypatch.setattr(run_lease, "_CALM_BEAT_SECONDS", 600)
    scripts.owners["run"], before = lease.names["owner"], lease.state
    scripts.submit("run", {0: []}, halt_on_failure=True)
    (grant,) = scripts.heartbeat("node", accepts=[lease.program_name]).grants

    def listen_until(condition):
        wait_for(lambda: lease.read({}, 0.01) and condition(), "a beat", 20)

    listen_until(lambda: lease.state is not before and lease.state.running)
    if news == "halt":
        scripts.commit(grant, fails=True)
    else:
        control.flag_run(scripts.store, "run", news, True)

    listen_until(lambda: getattr(lease.state, news))


def test_a_reader_leaves_a_demoted_server_that_still_answers_it(server, tmp_path):
    with contextlib.ExitStack() as stack:
        promoted = Server(tmp_path / "promoted")
        stack.callback(promoted.kill)
        address = stack.enter_context(contextlib.closing(Forwarder(server.port)))
        store = stack.enter_context(Store(Address(address.url)))
        reader = streams.StreamReader(store, generation=lambda: address.target)
        stack.callback(reader.close)
        assert reader.read({"results": b"0"}, 1, 0) == {}

        address.target = promoted.port
        entry = promoted.client.xadd("results", {"body": "new"})

        assert reader.read({"results": b"0"}, 1, 0) == {"results": [(entry, {b"body": b"new"})]}


def test_a_coordinator_that_looks_first_after_a_flush_does_not_find_the_fleet_deserted(
    server, scripts, lease
):
    scripts.heartbeat("n")
    lease.confirm()
    lease.release(clear=False)  # so that no beat comes first

    server.client.flushall()

    assert lease.survey().quiet
