"""Commands that join a fleet, monitor it, or check a machine for it."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from explore_cluster.base.errors import InputError
from explore_cluster.cli.options import AnyRun, Host, Json, Node, Port, Redis
from explore_cluster.cli.output import emit
from explore_cluster.cli.robots import robot_node

_LOOPBACK = "127.0.0.1"


def worker(
    name: Annotated[
        str | None, Option(metavar="N", help="The node's name, unique in the fleet.")
    ] = None,
    slots: Annotated[
        int | None, Option(metavar="K", help="How many units it runs at once.")
    ] = None,
    queue: Annotated[
        list[str] | None, Option(metavar="Q", help="A queue to join. Default: default.")
    ] = None,
    owns: Annotated[
        list[str] | None, Option(metavar="KEY", help="A key whose units run only here.")
    ] = None,
    allow: Annotated[
        list[str] | None,
        Option(metavar="MODULE:ATTR", help="An adapter in this folder that runs may use."),
    ] = None,
    accept_code: Annotated[
        bool, Option("--accept-code", help="Run any code that a run sends.")
    ] = False,
    endpoint: Annotated[
        list[str] | None,
        Option(
            metavar="[VARIABLE=]URL",
            help="A model endpoint that runs may call, with the variable whose key goes to it.",
        ),
    ] = None,
    gpus: Annotated[
        str | None,
        Option(metavar="0,1", help="The GPUs to offer, or `none`. Default: all that it finds."),
    ] = None,
    memory_mib: Annotated[
        int | None, Option(metavar="N", help="The memory to offer. Default: the machine's.")
    ] = None,
    install: Annotated[
        bool, Option("--install", help="With --accept-code: install each run's requirements.")
    ] = False,
    data: Annotated[
        list[Path] | None, Option(metavar="PATH", help="A folder that on_node data may lie in.")
    ] = None,
    servers: Annotated[
        Path | None, Option(metavar="FILE", help="A file of the [servers] that runs may use here.")
    ] = None,
    exit_when_idle: Annotated[
        float | None, Option(metavar="SECONDS", help="Leave the fleet after so long without work.")
    ] = None,
    work_dir: Annotated[
        Path | None, Option(metavar="DIR", help="Where the node keeps its files.")
    ] = None,
    robot: Annotated[
        Path | None, Option(metavar="PROFILE", help="Serve this physical robot, and nothing else.")
    ] = None,
    redis: Redis = None,
) -> None:
    """Join the fleet as a node. SIGTERM drains it, and a second one stops it."""
    from explore_cluster.base.forks import fork_spares
    from explore_cluster.fleet.node.supervisor import run_node
    from explore_cluster.fleet.protocol.settings import URL_VARIABLE, NodeSettings, read_settings
    from explore_cluster.fleet.store.address import Address

    given: dict[str, object] = {
        "name": name,
        "slots": slots,
        "queues": queue or None,
        "owns": owns or None,
        "allow": allow or None,
        "accept_code": accept_code or None,
        "endpoints": endpoint or None,
        "gpus": gpus,
        "memory_mib": memory_mib,
        "install": install or None,
        "data": data or None,
        "servers": servers,
        "exit_when_idle": exit_when_idle,
        "work_dir": work_dir,
    }
    fork_spares("explore_cluster.fleet.consumer")
    if robot:
        settings, sidecar = robot_node(robot, given)
    else:
        settings, sidecar = read_settings(NodeSettings, **given), None
    address = Address.given(redis)
    if address is None:
        raise InputError(f"a node needs a fleet to join; give --redis URL, or set {URL_VARIABLE}")
    run_node(settings, address, sidecar)


def health(
    node: Node,
    timeout: Annotated[float, Option(min=0, metavar="SECONDS", help="How long to wait.")] = 5,
    redis: Redis = None,
    as_json: Json = False,
) -> None:
    """Prove that a node takes tasks. Exits 1 if it does not."""
    from explore_cluster.fleet.client.control import check_health
    from explore_cluster.reports.target import Target

    with Target.find(None, redis).connect() as store:
        state = check_health(store, node, timeout).state
    emit({"ok": True, "node": node, "state": state}, [f"Node {node} takes tasks, and is {state}."])


def flower(
    run: AnyRun = None, redis: Redis = None, host: Host = _LOOPBACK, port: Port = 5555
) -> None:
    """Serve Flower for a fleet, read-only."""
    from explore_cluster.fleet.client.flower import serve
    from explore_cluster.reports.target import Target

    with Target.find(run, redis).connect() as store:
        address = store.address
    serve(address, host, [port])


def metrics(
    run: AnyRun = None,
    redis: Redis = None,
    host: Host = _LOOPBACK,
    port: Port = 9464,
    once: Annotated[bool, Option("--once", help="Print one scrape, and exit.")] = False,
) -> None:
    """Serve a fleet's metrics for Prometheus."""
    from explore_cluster.reports.metrics import scrape, serve
    from explore_cluster.reports.target import Target

    with Target.find(run, redis).connect() as store:
        if once:
            print(scrape(store), end="")
        else:
            serve(store, host, port)


def doctor(redis: Redis = None, as_json: Json = False) -> None:
    """Check this machine, or a fleet's server. Exits 1 if a check fails."""
    from explore_cluster.fleet.local.doctor import examine
    from explore_cluster.fleet.store.address import Address

    checks = examine(Address.given(redis))
    sound = all(check.status != "failed" for check in checks)
    emit({"ok": sound, "checks": checks}, (f"{c.status:8}{c.name}: {c.detail}" for c in checks))
    raise typer.Exit(0 if sound else 1)


def setup(as_json: Json = False) -> None:
    """Install the server that a local cluster needs, and bubblewrap, if they are missing."""
    from explore_cluster.fleet.local.doctor import check_sandbox
    from explore_cluster.fleet.local.installing import install_bubblewrap, install_server

    server = install_server()
    install_bubblewrap()
    sandbox = check_sandbox()
    lines = [f"Local clusters will use {server}.", f"Sandbox: {sandbox.detail}."]
    emit({"server": server, "sandbox": sandbox}, lines)


COMMANDS: dict[str, Callable[..., None]] = {
    command.__name__: command for command in (worker, health, flower, metrics, doctor, setup)
}
