"""Checks of this machine and of a fleet's server."""

import contextlib
import subprocess
import sys
from collections.abc import Iterator
from typing import Any, Literal

from pydantic import BaseModel

from explore_cluster.base.errors import ExploreClusterError
from explore_cluster.fleet.local.installing import find_server
from explore_cluster.fleet.protocol import sandboxing
from explore_cluster.fleet.store.address import Address
from explore_cluster.fleet.store.connection import MEMORY_REMEDY, Store, StoreError
from explore_cluster.fleet.store.probes import check_rights
from explore_cluster.fleet.store.survey import survey_fleet, survey_work
from explore_cluster.version import VERSION

_AILING = ("lost", "stalled", "benched")
_MEMORY_WARNING_SHARE = 0.8


class Check(BaseModel):
    name: str
    status: Literal["ok", "warning", "failed"]
    detail: str


def examine(address: Address | None) -> list[Check]:
    python = f"Explore Cluster {VERSION} on Python {sys.version.split()[0]}"
    checks = [_ok("version", python)]
    if sys.platform != "linux":
        loose = "on this system, a process that leaves its runner's group can outlive its grant"
        checks.append(_warning("system", loose))
    checks.append(check_sandbox())
    if address is None:
        return [*checks, _check_server_program()]
    try:
        with Store.reach(address) as store:
            checks += _check_server(store)
            checks += _check_fleet(store)
            check_rights(store)
    except ExploreClusterError as error:
        checks.append(Check(name="redis", status="failed", detail=str(error)))
    return checks


def _ok(name: str, detail: str) -> Check:
    return Check(name=name, status="ok", detail=detail)


def _warning(name: str, detail: str) -> Check:
    return Check(name=name, status="warning", detail=detail)


def check_sandbox() -> Check:
    """Only a warning at worst, because arms with adapters of their own need no sandbox."""
    try:
        mode = sandboxing.working_mode()
    except ExploreClusterError as error:
        return _warning("sandbox", str(error))
    off = f"programs run with all of your rights, because {sandboxing.MODE_VARIABLE}=none"
    return _check("sandbox", mode != "none", f"programs run under {mode}", off)


def _check(name: str, sound: bool, good: str, bad: str) -> Check:
    return _ok(name, good) if sound else _warning(name, bad)


def _check_server_program() -> Check:
    if server := find_server():
        said = subprocess.run([server, "--version"], capture_output=True, text=True, check=False)
        if said.returncode == 0:
            detail = f"{server}: {said.stdout.partition(' sha=')[0]}"
            return _ok("local server", detail)
    detail = "no valkey-server or redis-server runs here; run `explore-cluster setup`"
    return Check(name="local server", status="failed", detail=detail)


def _check_server(store: Store) -> Iterator[Check]:
    with store.client() as client:
        info: Any = client.info()  # Unlike CONFIG, a node's user may run this.
    version = info.get("valkey_version", info["redis_version"])
    yield _ok("redis", f"{store.address} answers, version {version}")
    policy = info.get("maxmemory_policy")
    yield _check(
        "eviction",
        policy == "noeviction",
        "the server never evicts keys",
        f"maxmemory-policy is {policy}, so the server may evict grants; set it to noeviction",
    )
    yield _check(
        "persistence",
        bool(info.get("aof_enabled")),
        "the append-only file is on",
        "appendonly is off, so a restart of the server repeats each epoch in flight; "
        "set appendonly yes",
    )
    if (memory := survey_fleet(store).memory).shortage:
        yield Check(name="memory", status="failed", detail=memory.shortage)
    elif memory.limit and memory.used > _MEMORY_WARNING_SHARE * memory.limit:
        used = f"{info['used_memory_human']} of {info['maxmemory_human']} is in use"
        yield _warning("memory", f"{used}; {MEMORY_REMEDY}")
    if store.address.remote:
        yield _check(
            "password",
            not _admits_anyone(store.address),
            "the server asks for a password",
            "the server asks for no password, so whoever reaches it can run work on its nodes",
        )
        yield _check(
            "encryption",
            store.address.encrypted,
            "the connection uses TLS",
            "the connection is not encrypted; between sites, use rediss://",
        )


def _check_fleet(store: Store) -> Iterator[Check]:
    fleet = survey_fleet(store)
    live = [node for node in fleet.nodes.values() if node.working]
    count = f"{len(live)} live, with {sum(node.slots for node in live)} slots"
    yield _check("nodes", bool(live), count, "none is live; start `explore-cluster worker`")
    if ailing := [f"{n.name} is {n.state}" for n in fleet.nodes.values() if n.state in _AILING]:
        advice = "read its log, or remove a lost one with `explore-cluster forget NODE`"
        yield _warning("health", f"{', '.join(ailing)}; {advice}")
    if fleet.quarantine:
        advice = "start its node, or once its work has stopped run `explore-cluster release KEY`"
        yield _warning("quarantine", f"{', '.join(fleet.quarantine)} is quarantined; {advice}")
    if odd := [node.name for node in live if node.lease != round(store.lease * 1000)]:
        advice = "give the whole fleet one EXPLORE_CLUSTER_LEASE_SECONDS"
        yield _warning("leases", f"{', '.join(odd)} use another lease; {advice}")
    if left := [run for run, about in survey_work(store).runs.items() if not about.attended]:
        advice = "resume each, or remove it with `explore-cluster clear RUN`"
        yield _warning("runs", f"no coordinator has {', '.join(left)}; {advice}")


def _admits_anyone(address: Address) -> bool:
    """A URL with a user's password says nothing of whether the default user is still on."""
    with contextlib.suppress(StoreError), Store(address.without_login()) as stranger:
        survey_fleet(stranger)
        return True
    return False
