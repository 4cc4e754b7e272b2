"""`--dry-run`: which nodes could run an experiment, and how long it could take.

Nodes are asked whether they accept the run's code, but no unit runs and nothing is stored.
"""

import os
import socket
import time

from pydantic import BaseModel

from explore_cluster.fleet.client.run_lease import RunLease
from explore_cluster.fleet.protocol.built_ins import built_ins
from explore_cluster.fleet.protocol.messages import Coordinator
from explore_cluster.fleet.protocol.program import Program
from explore_cluster.fleet.protocol.resources import Offer
from explore_cluster.fleet.protocol.units import Route
from explore_cluster.fleet.store.address import Address
from explore_cluster.fleet.store.connection import Store
from explore_cluster.fleet.store.survey import join_command
from explore_cluster.runs import preflight
from explore_cluster.runs.data import read_data
from explore_cluster.runs.launch import Definition, Launch, Prepared
from explore_cluster.runs.loop.crews import crew_nodes
from explore_cluster.runs.progress import Minutes
from explore_cluster.runs.storage.directory import RunDirectory
from explore_cluster.runs.surroundings import surroundings

_VERDICT_PATIENCE_SECONDS = 10


class NodeForecast(Offer):
    name: str
    eligible: bool
    reason: str | None = None


class Forecast(BaseModel):
    """What `--dry-run` prints. `waiting` has the reasons for which the run would wait."""

    name: str
    resumes: bool
    total_minutes: Minutes
    """The time that the run takes if every budget is used in full."""
    needs: list[str]
    """What the first units ask for, in words."""
    nodes: list[NodeForecast]
    waiting: list[str]


def forecast(definition: Definition, launch: Launch) -> Forecast:
    directory = RunDirectory(launch.run_dir) if launch.run_dir else None
    stored, data = None, read_data(definition)
    if directory:
        directory.check_usable()
        stored = preflight.stored_manifest(directory, definition, data)
    with surroundings(definition, install=launch.install):
        prepared = definition.prepare(directory if stored else None)
        preflight.check_fleet(launch, prepared)
        usual = Route("default", needs=definition.experiment.resources.needs())
        routes = sorted(prepared.first_routes()) or [usual]
    offers = preflight.local_nodes(launch, definition, prepared, {route.needs for route in routes})
    if directory and stored:
        extension = preflight.extension_of(directory, stored, definition)
        if extension or stored.status != "passed":
            preflight.resumed_manifest(
                directory, stored, definition, prepared, data, launch, extension
            )
    program = preflight.program_of(preflight.new_run_id("dry run"), definition, prepared, data)
    nodes, waiting = (
        _ask_fleet(launch.address, program, prepared, routes, offers)
        if launch.address
        else ([], [])
    )
    needed, eligible = crew_nodes(prepared), sum(node.eligible for node in nodes) + len(offers)
    if offers:
        machine = dict(Offer.total(offers))
        nodes.append(NodeForecast(name="(this machine)", **machine, eligible=True))
    if eligible < needed:
        waiting.append(f"the crews take {needed} nodes at once, and the fleet has {eligible}")
    return Forecast(
        name=definition.name,
        resumes=stored is not None,
        total_minutes=definition.longest_minutes,
        needs=[*map(str, sorted({route.needs for route in routes}))],
        nodes=nodes,
        waiting=waiting,
    )


def _ask_fleet(
    address: Address, program: Program, prepared: Prepared, routes: list[Route], local: list[Offer]
) -> tuple[list[NodeForecast], list[str]]:
    me = Coordinator(host=socket.gethostname(), pid=os.getpid(), place="")
    with Store(address) as store:
        lease = RunLease(store, program, prepared.bundle.contents, me)
        lease.acquire()
        try:
            lease.publish()
            name, give_up = lease.program_name, time.monotonic() + _VERDICT_PATIENCE_SECONDS
            while True:
                fleet = lease.survey()
                for node in fleet.nodes.values():  # It would prepare once it had work.
                    if name in node.preparing and not node.has_judged(name):
                        node.accepts[name] = True
                undecided = any(n.working and not n.has_judged(name) for n in fleet.nodes.values())
                if not undecided or time.monotonic() > give_up:
                    break
                time.sleep(0.05)
        finally:
            lease.release(clear=True)
    nodes = []
    for node in fleet.nodes.values():
        kinds = sorted({(route.queue, route.needs) for route in routes})
        objections = [node.objection(name, *each) for each in kinds]
        reason = objections[0] if all(objections) else None
        nodes.append(NodeForecast(**dict(node), eligible=not reason, reason=reason))
    if local:  # Those nodes will join one queue, and own no key.
        joined = built_ins().home_queue(program.handler, program.code.plugins.values())
        routes = [
            route
            for route in routes
            if route.queue != joined
            or fleet.owners.keys() & route.keys
            or local[0].shortfall(route.needs)
        ]
    join = join_command(address, program.code)
    blocks = (fleet.blocked_reason(name, r.queue, r.keys, join, r.needs) for r in routes)
    return nodes, sorted({block.reason for block in blocks if block})
