"""What an operator can do to a fleet. Each function raises `InputError` for an unknown name."""

import contextlib
import time

from explore_cluster.base.errors import ExploreClusterError, InputError
from explore_cluster.base.inputs import suggest
from explore_cluster.fleet.protocol.messages import Coordinator
from explore_cluster.fleet.store.connection import ScriptReply, Store, Unreachable
from explore_cluster.fleet.store.probes import Probe
from explore_cluster.fleet.store.survey import Node, survey_fleet, survey_work


class _Found(ScriptReply):
    found: bool = False
    alive: bool = False
    cleared: bool = False
    rival: Coordinator | None = None


def flag_run(store: Store, run: str, flag: str, on: bool) -> None:
    """`flag` is "paused" or "cancelled"."""
    if not store.call("flag_run", _Found, run=run, flag=flag, on=on or None).found:
        raise unknown_run(store, run)


def unknown_run(store: Store, run: str) -> InputError:
    known = suggest(run, survey_work(store).runs)
    return InputError(f"Redis at {store.address} has no unfinished run {run}; {known}")


def clear_run(store: Store, run: str, owner: str | None = None) -> None:
    """Stop a run's units and remove all that Redis holds of it."""
    while not (reply := store.call("clear", _Found, run=run, owner=owner)).cleared:
        if reply.rival:
            raise InputError(
                f"run {run} has a live coordinator (pid {reply.rival.pid} on {reply.rival.host}); "
                "cancel the run first"
            )
        time.sleep(0.05)


def drain(store: Store, node: str, on: bool) -> None:
    if not store.call("drain", _Found, node=node, on=on or None).found:
        raise _unknown_node(store, node)


def find_node(store: Store, name: str) -> Node:
    if node := survey_fleet(store).nodes.get(name):
        return node
    raise _unknown_node(store, name)


def wait_until_idle(store: Store, name: str) -> None:
    """Return once the node holds no grant. It waits out an outage of Redis."""
    while True:
        with contextlib.suppress(Unreachable):
            if not find_node(store, name).busy:
                return
        time.sleep(0.1)


def forget_node(store: Store, node: str) -> None:
    reply = store.call("forget_node", _Found, node=node)
    if not reply.found:
        raise _unknown_node(store, node)
    if reply.alive:
        raise InputError(f"node {node} is alive or still holds a lease; stop it first")


def release_key(store: Store, key: str) -> None:
    if not store.call("release_key", _Found, key=key).found:
        quarantined = ", ".join(survey_fleet(store).quarantine) or "none"
        raise InputError(f"{key} is not quarantined; quarantined keys: {quarantined}")


def check_health(store: Store, name: str, patience: float) -> Node:
    """The node, if its heart beats and a task sent to it is taken within `patience` seconds.

    A free slot must take the task. If all are busy, their leases show that they are alive.
    """
    probe, give_up = Probe(store, name), time.monotonic() + patience
    while True:
        fleet = survey_fleet(store)
        node = fleet.nodes.get(name)
        if node is None or node.state in ("lost", "stopped", "stalled"):
            state = node.state if node else "not in the fleet"
            raise ExploreClusterError(f"node {name} is {state}")
        if probe.answered(0.25, by_slot=node.busy < node.slots):
            return node
        if time.monotonic() > give_up:
            cause = fleet.memory.shortage or "see its log"
            raise ExploreClusterError(f"node {name} took no task in {patience:g} s; {cause}")


def _unknown_node(store: Store, node: str) -> InputError:
    return InputError(f"the fleet has no node {node}; {suggest(node, survey_fleet(store).nodes)}")
