"""What a fleet is doing: its nodes, queues, keys and runs."""

import time
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from pydantic import BaseModel

from explore_cluster.base.errors import InputError
from explore_cluster.fleet.client.control import unknown_run
from explore_cluster.fleet.protocol.units import shown_key
from explore_cluster.fleet.store.connection import Incompatible, Store, StoreError
from explore_cluster.fleet.store.survey import (
    ANY_QUEUE,
    Fleet,
    Node,
    NodeState,
    RunInFleet,
    Workload,
    survey_fleet,
    survey_work,
)
from explore_cluster.reports.target import Target
from explore_cluster.runs.progress import Progress
from explore_cluster.runs.spend.audit import with_latest_spend
from explore_cluster.runs.storage.directory import RunDirectory


class NodeStatus(BaseModel):
    name: str
    state: NodeState
    slots: int
    busy: int
    memory_mib: int = 0
    memory_used_mib: int = 0
    """What its running units have asked for."""
    gpus: list[str] = []
    gpus_used: float = 0
    queues: list[str]
    owns: list[str]
    host: str
    pid: int
    version: str
    waiting: str | None = None
    refuses: dict[str, str]
    """For each run that the node takes no work from, why."""
    preparing: dict[str, str] = {}
    """For each run whose data or environment it still needs, how that stands."""


class QueueStatus(BaseModel):
    name: str
    waiting: int = 0
    running: int = 0
    slots: int = 0
    oldest_seconds: float = 0


class Holder(BaseModel):
    key: str
    run_id: str
    item: str
    node: str
    seconds: float


class RunStatus(Progress):
    run_id: str
    status: str
    error: str | None = None
    """Why a failed run failed. Only its directory knows."""
    coordinator: str | None = None
    expected_finish: datetime | None = None
    """At the latest, if nothing holds the run back."""


class FleetStatus(BaseModel):
    redis: str | None = None
    redis_full: bool = False
    """Redis is out of memory, so it takes no new work."""
    nodes: list[NodeStatus] = []
    queues: list[QueueStatus] = []
    key_holders: list[Holder] = []
    quarantined_keys: list[str] = []
    leases_lost: int = 0
    runs: list[RunStatus] = []


def read_status(target: Target, store: Store | None) -> FleetStatus:
    """`store` is None for a run that is on no fleet."""
    if store is None:
        return FleetStatus(runs=[_at_rest(target.directory)] if target.directory else [])
    fleet, work = survey_fleet(store), survey_work(store)
    runs = {name: run for name, run in sorted(work.runs.items()) if target.run_id in (None, name)}
    if target.run_id and not runs and target.directory is None:
        raise unknown_run(store, target.run_id)
    shown = [_run(name, run, fleet.now) for name, run in runs.items()]
    if target.directory and not any(run.attended for run in runs.values()):
        stored = _at_rest(target.directory)
        if stored.error or not shown:  # To Redis, a failed run looks merely abandoned.
            shown = [stored]
    return FleetStatus(
        redis=str(store.address),
        redis_full=fleet.memory.nearly_full,
        nodes=[_node(node, runs) for node in fleet.nodes.values()],
        queues=_queues(fleet, work),
        key_holders=_holders(fleet, work),
        quarantined_keys=sorted(fleet.quarantine),
        leases_lost=fleet.leases_lost,
        runs=shown,
    )


def follow_status(target: Target, interval: float) -> Iterator[FleetStatus | str]:
    """The status again and again, or why it cannot be read, until the target's run has ended."""
    with target.consult() as store:
        yield read_status(target, store)
        while store:
            time.sleep(interval)
            if target.directory and not target.directory.has_owner:
                yield read_status(target, None)
                return
            try:
                yield read_status(target, store)
            except StoreError as error:
                yield str(error)
            except Incompatible:
                raise
            except InputError:
                yield f"Run {target.run_id} is no longer on the fleet."
                return


def _at_rest(directory: RunDirectory) -> RunStatus:
    manifest = with_latest_spend(directory, directory.read_manifest())
    return RunStatus(
        run_id=manifest.run_id,
        name=manifest.name,
        status=directory.shown_status(manifest),
        error=manifest.error,
        spend=manifest.spend,
    )


def _run(name: str, run: RunInFleet, now: int) -> RunStatus:
    progress = Progress.model_validate_json(run.progress)
    if not run.attended:
        remedy = f"no coordinator has it; resume it, or run: explore-cluster clear {name}"
        progress.busy_slots, progress.waiting = 0, [remedy]
        return RunStatus(
            **dict(progress), run_id=name, status="cancelled" if run.cancelled else "interrupted"
        )
    status = "cancelled" if run.cancelled else "paused" if run.paused else "running"
    finish = None
    if status == "running" and progress.track_count and progress.minutes_left is not None:
        left = timedelta(seconds=round(min(progress.minutes_left, 1e8) * 60))
        finish = datetime.fromtimestamp(now // 1000, UTC) + left
    return RunStatus(
        **dict(progress),
        run_id=name,
        status=status,
        coordinator=f"pid {run.coordinator.pid} on {run.coordinator.host}",
        expected_finish=finish,
    )


def _node(node: Node, runs: dict[str, RunInFleet]) -> NodeStatus:
    refuses = {
        name: node.refuses[r.program] for name, r in runs.items() if r.program in node.refuses
    }
    preparing = {
        name: node.preparing[r.program] for name, r in runs.items() if r.program in node.preparing
    }
    return NodeStatus(**dict(node) | {"refuses": refuses, "preparing": preparing})


def _queues(fleet: Fleet, work: Workload) -> list[QueueStatus]:
    running = Counter(unit.queue for unit in work.running.values())
    waiting, oldest = Counter[str](), dict[str, int]()
    for plan in (plan for run in work.runs.values() for plan in run.plans.values()):
        for (queue, _, _), units in plan.waiting():
            waiting[queue] += units
            oldest[queue] = min(plan.submitted, oldest.get(queue, plan.submitted))
    joined = {queue for node in fleet.nodes.values() for queue in node.queues} - {ANY_QUEUE}
    return [
        QueueStatus(
            name=name,
            waiting=waiting[name],
            running=running[name],
            slots=sum(n.slots for n in fleet.nodes.values() if n.working and n.serves(name)),
            oldest_seconds=max(0, fleet.now - oldest.get(name, fleet.now)) / 1000,
        )
        for name in sorted({*joined, *waiting, *running})
    ]


def _holders(fleet: Fleet, work: Workload) -> list[Holder]:
    holders = [
        Holder(
            key=shown_key(key),
            run_id=unit.plan.rpartition(".")[0],
            item=unit.label,
            node=unit.node or "",
            seconds=max(0, fleet.now - (unit.granted or fleet.now)) / 1000,
        )
        for unit in work.running.values()
        for key in unit.keys
    ]
    return sorted(holders, key=lambda holder: -holder.seconds)
