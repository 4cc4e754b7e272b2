"""A node judges every run, and fetches the code of only those that it may work for."""

import threading

import pytest

from explore_cluster.fleet.client.run_lease import RunLease
from explore_cluster.fleet.node.admission import Admission
from explore_cluster.fleet.node.provisions import NodeTerms
from explore_cluster.fleet.protocol.code import gather
from explore_cluster.fleet.protocol.messages import Coordinator
from explore_cluster.fleet.protocol.program import Program
from explore_cluster.fleet.protocol.settings import NodeSettings
from explore_cluster.fleet.protocol.workspace import Workspace
from explore_cluster.fleet.store.address import Address
from explore_cluster.fleet.store.connection import Store
from explore_cluster.kinds.arms.kind import ADAPTER_HANDLER
from tests.support.waiting import wait_for


@pytest.fixture
def admit(server, tmp_path):
    """Shows a run that sends one file to a node of this queue."""

    def admit(queue, **changes):
        (tmp_path / "words.txt").write_text("sent")
        address, bundle = Address(server.url), gather(tmp_path, {}, ["words.txt"], [])
        code = bundle.code.model_copy(update=changes)
        program = Program(run="run", handler=ADAPTER_HANDLER, settings="{}", code=code)
        me = Coordinator(host="here", pid=1, place="")
        RunLease(Store(address), program, bundle.contents, me).publish()
        terms = NodeTerms.of(NodeSettings(name="n", slots=1, accept_code=True, queues=[queue]))
        workspace = Workspace(tmp_path / "node", tmp_path / "keys")
        admission = Admission(terms, workspace, Store(address), threading.Event())
        admission.want({"run": program.digest()})
        return admission, program.digest(), workspace.files(program.digest()) / "words.txt"

    return admit


def test_a_node_of_the_programs_usual_queue_fetches_its_code_at_once(admit):
    admission, program, file = admit("default")

    assert wait_for(lambda: admission.verdicts, "a verdict") == {program: None}
    assert file.read_text() == "sent"


def test_a_node_of_another_queue_fetches_the_code_only_once_work_waits_for_it(admit):
    admission, program, file = admit("other")
    wait_for(lambda: program in admission._unfetched or admission.verdicts, "it to be judged")
    assert (admission.verdicts, list(admission.preparing), file.exists()) == ({}, [program], False)

    admission.want({"run": program}, [program])

    assert wait_for(lambda: admission.verdicts, "a verdict") == {program: None}
    assert (admission.preparing, file.read_text()) == ({}, "sent")


def test_a_node_of_another_queue_still_says_at_once_why_it_would_refuse(admit):
    admission, program, file = admit("other", installed={"absent": "0" * 64})

    assert "installed package absent" in wait_for(lambda: admission.verdicts, "a verdict")[program]
    assert not file.exists()
