"""`--dry-run`: which nodes could run an experiment, and how long it could take.

Nodes are asked whether they accept the run's code, but no unit runs and nothing is stored.
"""

import os
import socket
import time

from pydantic import BaseModel

from explore_cluster.fleet.client.run_lease import RunLease
from explore_cluster.fleet.local.cluster import default_slots, node_slots
from explore_cluster.fleet.protocol.built_ins import built_ins
from explore_cluster.fleet.store.address import Address
from explore_cluster.fleet.store.connection import Store
from explore_cluster.fleet.store.survey import Coordinator, join_command
from explore_cluster.runs import preflight
from explore_cluster.runs.launch import Definition, Launch, Prepared
from explore_cluster.runs.loop.crews import crew_nodes
from explore_cluster.runs.progress import Minutes
from explore_cluster.runs.storage.directory import RunDirectory

_VERDICT_PATIENCE_SECONDS = 10


class NodeForecast(BaseModel):
    name: str
    slots: int
    eligible: bool
    reason: str | None = None


class Forecast(BaseModel):
    """What `--dry-run` prints. `waiting` has the reasons for which the run would wait."""

    name: str
    resumes: bool
    total_minutes: Minutes
    """The time that the run takes if every budget is used in full."""
    nodes: list[NodeForecast]
    waiting: list[str]


def forecast(definition: Definition, launch: Launch) -> Forecast:
    directory = RunDirectory(launch.run_dir) if launch.run_dir else None
    stored = None
    if directory:
        directory.check_usable()
        stored = preflight.stored_manifest(directory, definition)
    prepared = definition.prepare(directory if stored else None)
    preflight.check_fleet(launch, prepared)
    if directory and stored and stored.status != "passed":
        preflight.resumed_manifest(directory, stored, definition, prepared, launch)
    nodes, waiting = _ask_fleet(launch.address, prepared, launch) if launch.address else ([], [])
    needed, eligible = crew_nodes(prepared), sum(node.eligible for node in nodes)
    if launch.local_slots or not launch.address:
        shares = node_slots(launch.local_slots or default_slots(), 0 if launch.address else needed)
        nodes.append(NodeForecast(name="(this machine)", slots=sum(shares), eligible=True))
        eligible += len(shares)
    if eligible < needed:
        waiting.append(f"the crews take {needed} nodes at once, and the fleet has {eligible}")
    return Forecast(
        name=definition.name,
        resumes=stored is not None,
        total_minutes=definition.longest_minutes,
        nodes=nodes,
        waiting=waiting,
    )


def _ask_fleet(
    address: Address, prepared: Prepared, launch: Launch
) -> tuple[list[NodeForecast], list[str]]:
    routes = sorted(prepared.first_routes()) or [("default", ())]
    program = preflight.program_of(preflight.new_run_id("dry run"), prepared)
    me = Coordinator(host=socket.gethostname(), pid=os.getpid(), place="")
    with Store(address) as store:
        lease = RunLease(store, program, prepared.bundle.contents, me)
        lease.acquire()
        try:
            lease.publish()
            name, give_up = lease.program_name, time.monotonic() + _VERDICT_PATIENCE_SECONDS
            while True:
                fleet = lease.survey()
                undecided = any(n.working and not n.has_judged(name) for n in fleet.nodes.values())
                if not undecided or time.monotonic() > give_up:
                    break
                time.sleep(0.05)
        finally:
            lease.release(clear=True)
    nodes = []
    for node in fleet.nodes.values():
        objections = [node.objection(name, queue) for queue in sorted({q for q, _ in routes})]
        reason = objections[0] if all(objections) else None
        nodes.append(
            NodeForecast(name=node.name, slots=node.slots, eligible=not reason, reason=reason)
        )
    if launch.local_slots:  # Those nodes will join one queue, and own no key.
        joined = built_ins().home_queue(program.handler, program.code.plugins.values())
        routes = [(q, keys) for q, keys in routes if q != joined or fleet.owners.keys() & keys]
    join = join_command(address, program.code)
    blocks = (fleet.blocked_reason(name, queue, keys, join) for queue, keys in routes)
    return nodes, sorted({block.reason for block in blocks if block})
