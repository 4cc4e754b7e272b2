"""A real slot and runner, with this test as their coordinator."""

import contextlib
import hashlib
import threading

import pytest

from explore_cluster.fleet.client.mail import Mailbox
from explore_cluster.fleet.client.run_lease import RunLease
from explore_cluster.fleet.protocol.code import gather
from explore_cluster.fleet.protocol.messages import Coordinator
from explore_cluster.fleet.protocol.program import Installation, Program
from explore_cluster.fleet.protocol.units import PlanOptions, Route, Unit
from explore_cluster.fleet.protocol.workspace import Workspace
from explore_cluster.fleet.slot.slot import Slot, UnitsFailed
from explore_cluster.fleet.store.address import Address
from explore_cluster.fleet.store.connection import Store
from explore_cluster.fleet.store.survey import survey_work
from tests.support.scripts import Scripts
from tests.support.waiting import wait_for

HANDLER = """
from concurrent.futures import ThreadPoolExecutor
from explore_cluster.fleet.protocol.units import AttemptOutcome

def both(attempt):
    with ThreadPoolExecutor() as pool:
        return b"".join(pool.map(attempt.ask, [b"one", b"two"]))

def make(place):
    ok = AttemptOutcome(status="ok")
    return lambda attempt: (ok, eval(attempt.payload, globals() | locals()))
"""


class Bench:
    def __init__(self, server, folder):
        (folder / "handler.py").write_text(HANDLER)
        bundle = gather(folder, {"handler": "handler:make"}, [], [])
        program = Program(run="run", handler="handler:make", settings="{}", code=bundle.code)
        self.scripts, self.address = Scripts(server), Address(server.url)
        me = Coordinator(host="here", pid=1, place="")
        self.lease = RunLease(Store(self.address), program, bundle.contents, me)
        self.lease.acquire()
        self.lease.publish()
        self.mailbox = Mailbox(self.lease)
        self.workspace, name = Workspace(folder / "node", folder / "keys"), program.digest()
        self.workspace.files(name).mkdir(parents=True)
        (self.workspace.files(name) / "handler.py").write_text(HANDLER)
        installed = Installation(program=program, folder=str(folder), origins=bundle.origins)
        self.workspace.installation(name).write_text(installed.model_dump_json())

    def submit(self, *units):
        plan_options = PlanOptions(run="run", label={"arm": "a"}, share="a")
        self.lease.submit("run.plan", plan_options, dict(enumerate(units)), closed=False)

    def start(self, expression, timeout=600):
        self.submit(Unit(label="item", payload=expression, timeout=timeout))
        (grant,) = self.scripts.heartbeat("n", accepts=[self.lease.program_name]).grants
        store = Store(self.address)
        slot = Slot(store, self.workspace, node="n", incarnation="n", index=0, owns=[])

        def run():
            with contextlib.suppress(UnitsFailed):
                slot.run(grant.unit, grant.token)

        self.task = threading.Thread(target=run, daemon=True)
        self.task.start()

    def result(self):
        return wait_for(lambda: self.lease.read({"run.plan": b"0"}, 0.05)[0], "a result")[0][1]

    def message(self, body):
        def arrived():
            return [m for m in self.mailbox.receive([], 0.05).messages if m.body == body]

        return wait_for(arrived, body)[0]


@pytest.fixture
def bench(server, tmp_path):
    made = Bench(server, tmp_path)
    yield made
    made.workspace.installation(made.lease.program_name).unlink()  # The slot retires its runner.
    made.lease.release(clear=False)


def test_questions_are_repeated_until_answered_in_any_order_and_cost_no_timeout(bench):
    bench.start("both(attempt)", timeout=1.5)
    for _ in range(3):  # Each repeat takes a second.
        first = bench.message(b"one")
    bench.mailbox.answer(bench.message(b"two"), b"2")
    bench.mailbox.answer(first, b"1 ")

    assert (first.label, first.node, first.plan_label) == ("item", "n", {"arm": "a"})
    assert bench.result().body == b"1 2"


def test_a_grant_is_seen_to_end_only_after_all_that_it_told(bench, server):
    bench.start("[attempt.ask(b'?'), *(attempt.tell(b'%d' % n) for n in range(450))][0]")
    question = bench.message(b"?")
    bench.mailbox.answer(question, b"go")
    bench.mailbox.answer(question, b"go")
    bench.result()

    told, ended = [], []
    while not ended:
        delivery = bench.mailbox.receive([question.sender], 0)
        told += [message.body for message in delivery.messages if message.question is None]
        ended = delivery.ended

    assert told == [b"%d" % n for n in range(450)]
    bench.lease.release(clear=True)
    assert not [key for key in server.keys() if "mail" in key or "answers" in key]  # noqa: SIM118


def test_a_unit_whose_question_has_no_coordinator_waits_again(bench):
    bench.start("attempt.ask(b'?')")
    bench.message(b"?")
    bench.lease.release(clear=False)
    bench.task.join()

    work = survey_work(bench.lease.store)
    assert not work.running
    assert dict(work.runs["run"].plans["run.plan"].waiting()) == {Route("default"): 1}


def test_a_unit_fetches_a_file_of_its_plan_by_hash(bench, tmp_path):
    content = bytes(range(256)) * 3000
    digest = hashlib.sha256(content).hexdigest()
    (tmp_path / "data").write_bytes(content)
    bench.submit()
    bench.lease.attach("run.plan", digest, tmp_path / "data")
    bench.start(f"attempt.file({digest!r}).read_bytes()")

    assert bench.result().body == content
