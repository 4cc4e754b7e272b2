import threading

from explore_cluster.base.threads import repeating_thread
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


def test_a_run_whose_check_raises_is_refused_with_the_cause_and_the_next_is_accepted(
    server, tmp_path
):
    address, programs = Address(server.url), {}
    for run, requirements in {"bad": ["not a requirement"], "good": []}.items():
        code = gather(tmp_path, {}, [], requirements).code
        program = Program(run=run, handler=ADAPTER_HANDLER, settings="{}", code=code)
        lease = RunLease(Store(address), program, {}, Coordinator(host="here", pid=1, place=""))
        lease.publish()
        programs[run] = lease.program_name
    settings = NodeSettings(name="n", slots=1, accept_code=True)
    workspace = Workspace(tmp_path / "node", tmp_path / "keys")
    admission = Admission(NodeTerms.of(settings), workspace, Store(address), threading.Event())

    admission.want(programs)

    wait_for(lambda: len(admission.verdicts) == 2, lambda: admission.verdicts, 20)
    assert "raised InvalidRequirement" in admission.verdicts[programs["bad"]]
    assert admission.verdicts[programs["good"]] is None


def test_a_repeating_thread_goes_on_after_an_error_and_logs_it_once(caplog):
    divisors, quotients = [0, 0, 1], []
    thread = repeating_thread(
        "Dividing", lambda: divisors, lambda: quotients.append(1 / divisors.pop(0))
    )

    thread.start()
    thread.join()

    assert quotients == [1]
    assert caplog.text.count("Dividing failed, and goes on: ZeroDivisionError") == 1
