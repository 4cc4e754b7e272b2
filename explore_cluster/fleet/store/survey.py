"""What the fleet looks like at one moment, and why a unit cannot start in it.

Nothing here decides where a unit runs. lua/routing.lua does, and this explains it to people.
"""

import math
import shlex
from collections.abc import Collection, Iterator, Sequence
from typing import Annotated, Literal

from pydantic import BaseModel

from explore_cluster.fleet.protocol.built_ins import built_ins
from explore_cluster.fleet.protocol.messages import Coordinator
from explore_cluster.fleet.protocol.program import Code
from explore_cluster.fleet.protocol.resources import ONE_SLOT, WHOLE_GPU, Needs, Offer
from explore_cluster.fleet.protocol.units import FromLua, PlanOptions, Route, Setback
from explore_cluster.fleet.store.address import Address
from explore_cluster.fleet.store.connection import MEMORY_REMEDY, ScriptReply, Store

NodeState = Literal[
    "starting", "waiting", "live", "benched", "stalled", "draining", "drained", "lost", "stopped"
]
ANY_QUEUE = "*"
FULL_REASON = f"Redis is out of memory; {MEMORY_REMEDY}"
_ONE_SLOT = " --slots 1"
_WHERE = "in the experiment's folder or a copy of it"


class NodeSpec(Offer):
    """What a node says of itself in every heartbeat."""

    name: str
    incarnation: str
    host: str
    pid: int
    version: str
    queues: list[str]
    owns: list[str]
    lease: int
    inbox: str
    consuming: bool
    leaving: bool
    waiting: str | None = None
    """What its sidecar's device waits for, and how to end the wait."""
    accepts: dict[str, bool]
    """The programs that it will run."""
    refuses: dict[str, str]
    """For each program that it will not run, why."""
    preparing: dict[str, str] = {}
    """For each program whose data or environment it still needs, how that stands."""
    lent_gpus: list[str] = []
    """Those that its servers have, which no unit is granted."""
    exits_when_idle: bool = False


class _NodeCondition(BaseModel):
    state: NodeState
    busy: int
    """The slots that its grants take."""
    memory_used_mib: int = 0
    gpus_used: float = 0
    silent: int | None = None
    """Milliseconds since its last heartbeat."""


class Node(NodeSpec, _NodeCondition):
    @property
    def working(self) -> bool:
        return self.state in ("live", "benched")

    def serves(self, queue: str) -> bool:
        return queue in self.queues or ANY_QUEUE in self.queues

    def has_judged(self, program: str) -> bool:
        return program in self.accepts or program in self.refuses

    def objection(self, program: str, queue: str, needs: Needs = ONE_SLOT) -> str | None:
        """Why the node takes no unit of this program from this queue."""
        if not self.working:
            return f"it is {self.state}"
        if not self.serves(queue):
            return f"it has not joined queue {queue}"
        if shortfall := self.shortfall(needs):
            return shortfall
        if program not in self.accepts:
            unfinished = self.preparing.get(program, "it is still checking the run's code")
            return self.refuses.get(program, unfinished)
        return None


class Quarantine(BaseModel):
    node: str
    since: int


class Memory(BaseModel):
    """The server's memory, in bytes."""

    used: int = 0
    limit: int = 0
    """0 if it has no `maxmemory`."""
    nearly_full: bool = False
    """It takes no new units, files or observations, but works off what it holds."""

    @property
    def full(self) -> bool:
        """It refuses Celery's messages too, so no node gets a task."""
        return 0 < self.limit <= self.used

    @property
    def shortage(self) -> str | None:
        """What to tell people, if memory is short."""
        if not self.nearly_full:
            return None
        used, limit = self.used / 2**20, self.limit / 2**20
        return f"Redis is out of memory ({used:,.1f} of {limit:,.1f} MiB); {MEMORY_REMEDY}"


class _NodesReply(ScriptReply):
    nodes: dict[str, _NodeCondition]
    owners: dict[str, str]
    quarantine: dict[str, Quarantine]
    now: int
    quiet: bool
    leases_lost: int
    memory: Memory


class BlockedReason(BaseModel):
    reason: str
    passing: bool = False
    """It will probably clear by itself in a moment."""
    too_large: bool = False
    """The unit needs more than any node of its queue has."""


class Fleet(BaseModel):
    nodes: dict[str, Node]
    owners: dict[str, str]
    quarantine: dict[str, Quarantine]
    now: int
    quiet: bool
    leases_lost: int
    memory: Memory = Memory()

    def slots_for(self, program: str, queues: Collection[str]) -> int:
        """On the nodes that serve any of the queues, or on all if none is named."""
        able = (n for n in self.nodes.values() if n.working and program in n.accepts)
        return sum(n.slots for n in able if not queues or any(map(n.serves, queues)))

    def blocked_reason(
        self, program: str, queue: str, keys: Sequence[str], join: str, needs: Needs = ONE_SLOT
    ) -> BlockedReason | None:
        """What keeps a unit from every node, however long it waits. `join` starts a new node."""
        if self.memory.full:
            return BlockedReason(reason=FULL_REASON)
        pins = {self.owners[key]: key for key in keys if key in self.owners}
        if len(pins) > 1:
            owned = " and ".join(f"{key} (node {node})" for node, key in pins.items())
            return BlockedReason(reason=f"no one node owns both {owned}; let one node own both")
        for key in keys:
            if held := self.quarantine.get(key):
                return BlockedReason(
                    reason=f"{key} is quarantined until node {held.node} confirms that its work "
                    "has stopped; if you know it has, run: "
                    f"explore-cluster release {shlex.quote(key)}"
                )
        serving = [n for n in self.nodes.values() if (n.name in pins if pins else n.serves(queue))]
        objections = {node.name: node.objection(program, queue, needs) for node in serving}
        if None in objections.values():
            return None
        if waits := [n.waiting for n in serving if n.waiting and n.state == "waiting"]:
            return BlockedReason(reason=waits[0])
        fitting = [node for node in serving if not node.shortfall(needs)]
        passing = any(
            n.state == "starting" or (n.working and n.serves(queue) and program not in n.refuses)
            for n in fitting
        )
        join = _for_needs(join, needs)
        causes = "".join(f"; node {name}: {why}" for name, why in sorted(objections.items())[:4])
        if pins:
            ((name, key),) = pins.items()
            problem, remedy = f"{key} belongs to node {name}", self._revival(name, queue, join)
        else:
            problem = f"no node can run queue {queue}"
            problem += "" if needs == ONE_SLOT else f" for a unit that needs {needs}"
            command = f"{join} --queue {shlex.quote(queue)} --name NAME"
            remedy = f"{_WHERE}, start one with: {command}"
        if device := built_ins().device_of(queue):
            verb = "restart" if any(node.working for node in serving) else "start"
            remedy = (
                f"on the {device.noun}'s machine, {verb} its node with: "
                f"{join} {device.worker_option}"
            )
        if any(n.state == "starting" or program in n.preparing.keys() - n.refuses for n in fitting):
            remedy = "give it a moment, or read its log"
        if drained := [n.name for n in serving if n.state.startswith("drain") and not n.leaving]:
            remedy = f"run: explore-cluster undrain {drained[0]}"
        return BlockedReason(
            reason=f"{problem}{causes}; {remedy}",
            passing=passing,
            too_large=bool(serving and not fitting),
        )

    def _revival(self, name: str, queue: str, join: str) -> str:
        """How to bring back a key's owner, with all the queues and keys that it had."""
        node = self.nodes.get(name)
        queues = dict.fromkeys([*(node.queues if node else []), queue])
        owned = sorted(key for key, owner in self.owners.items() if owner == name)
        options = [f"--queue {shlex.quote(each)}" for each in queues]
        options += [f"--name {name}", *(f"--owns {shlex.quote(key)}" for key in owned)]
        verb = "restart" if node and node.working else "start"
        return f"{_WHERE}, {verb} it with: {join} {' '.join(options)}"


def _for_needs(join: str, needs: Needs) -> str:
    """The `worker` command, for a node that is large enough."""
    gpus = ",".join(map(str, range(math.ceil(needs.milli_gpus / WHOLE_GPU))))
    return join.replace(_ONE_SLOT, f" --slots {needs.slots}" + (f" --gpus {gpus}" if gpus else ""))


def join_command(address: Address, code: Code) -> str:
    """The start of a `worker` command for this code. A password must come from the environment."""
    server = "" if address.has_password else f" --redis {shlex.quote(address.url)}"
    allowed = "".join(f" --allow {name}" for name in code.plugins.values())
    return f"explore-cluster worker{server}{_ONE_SLOT}{allowed}"


def survey_fleet(store: Store, longest_lease: int | None = None) -> Fleet:
    """Without the last known `longest_lease`, a fleet that was just flushed looks deserted."""
    reply = store.call("survey_nodes", _NodesReply, longest_lease=longest_lease)
    specs = sorted(map(NodeSpec.model_validate_json, reply.blobs), key=lambda spec: spec.name)
    nodes = {spec.name: Node(**dict(spec), **dict(reply.nodes[spec.name])) for spec in specs}
    return Fleet(**dict(reply) | {"nodes": nodes})


class PlanInFleet(BaseModel):
    plan_options: PlanOptions
    routes: dict[str, int]
    submitted: int

    def waiting(self) -> Iterator[tuple[Route, int]]:
        """How many units wait, by their queue and needs."""
        for route, units in self.routes.items():
            needs, _, queue = route.partition(" ")
            yield Route(queue, needs=Needs.decoded(needs)), units


class RunInFleet(BaseModel):
    coordinator: Coordinator
    attended: bool
    paused: bool
    cancelled: bool
    program: str
    progress: str
    plans: dict[str, PlanInFleet]


class UnitInFleet(BaseModel):
    label: str
    queue: str
    keys: Annotated[list[str], FromLua]
    needs: str = ""
    """For `Needs.decoded`."""
    devices: list[str] = []
    attempt: int
    setbacks: list[Setback] = []
    node: str | None = None
    granted: int | None = None
    plan: str = ""


class Workload(ScriptReply):
    runs: dict[str, RunInFleet]
    running: dict[str, UnitInFleet] = {}


class _Running(ScriptReply):
    running: dict[str, UnitInFleet]
    cursor: str


def survey_work(store: Store) -> Workload:
    work, cursor = store.call("survey_runs", Workload), "0"
    while True:
        page = store.call("survey_running", _Running, cursor=cursor)
        work.running |= page.running
        if (cursor := page.cursor) == "0":
            return work


def unfinished_units(store: Store, plan: str, labels: Collection[str]) -> list[UnitInFleet]:
    """The plan's waiting and running units that have one of these labels."""
    with store.client() as client:
        texts = [text for _, text in client.hscan_iter(f"xc:units:{plan}", count=1000)]
    units = (UnitInFleet.model_validate_json(text) for text in texts if text != b"done")
    return [unit for unit in units if unit.label in labels]
