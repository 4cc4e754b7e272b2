"""Commands that make a fleet: its server, and nodes from a batch system."""

import shlex
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from explore_cluster.base.errors import InputError
from explore_cluster.base.text import count
from explore_cluster.cli.options import Host, Json, Port, Redis
from explore_cluster.cli.output import emit, say

if TYPE_CHECKING:
    from explore_cluster.fleet.store.address import Address

_PORT = 7379  # Debian starts a server of its own on Redis's usual port.
_MOST_JOBS = 10_000
_AS_FOR_A_WORKER = "As for `worker`."


def serve(
    folder: Annotated[
        Path, Argument(metavar="DIR", help="Where the server keeps its data and its secrets.")
    ],
    host: Host = "127.0.0.1",
    port: Port = _PORT,
    advertise: Annotated[
        str | None,
        Option(metavar="HOST", help="The name by which others reach it. Default: --host."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Run a fleet's server with passwords, and with TLS unless on loopback. Prints its URL."""
    from explore_cluster.fleet.local import serving

    serving.serve(folder, host, port, advertise, _announce)


def _announce(address: "Address") -> None:
    from explore_cluster.fleet.protocol.settings import URL_VARIABLE

    if address.encrypted:
        say(f"Serving {address}. Whoever has this line can use the fleet:")
    else:
        say(f"Serving {address} to this machine alone; for others, use --host 0.0.0.0.")
    emit({"url": address.url}, [f"export {URL_VARIABLE}={shlex.quote(address.url)}"])


def slurm(
    nodes: Annotated[
        int, Option(min=1, max=_MOST_JOBS, metavar="N", help="The most jobs at one time.")
    ],
    slots: Annotated[
        int | None, Option(metavar="K", help="Each node's slots, and its job's CPUs.")
    ] = None,
    sbatch: Annotated[
        list[str] | None, Argument(metavar="SBATCH_OPTIONS", help="After `--`: options for sbatch.")
    ] = None,
    name: Annotated[
        str, Option(metavar="TEXT", help="The start of the nodes' names. A job's id follows.")
    ] = "slurm",
    queue: Annotated[list[str] | None, Option(metavar="Q", help=_AS_FOR_A_WORKER)] = None,
    allow: Annotated[list[str] | None, Option(metavar="MODULE:ATTR", help=_AS_FOR_A_WORKER)] = None,
    accept_code: Annotated[bool, Option("--accept-code", help=_AS_FOR_A_WORKER)] = False,
    endpoint: Annotated[
        list[str] | None, Option(metavar="[VARIABLE=]URL", help=_AS_FOR_A_WORKER)
    ] = None,
    install: Annotated[bool, Option("--install", help=_AS_FOR_A_WORKER)] = False,
    data: Annotated[list[Path] | None, Option(metavar="PATH", help=_AS_FOR_A_WORKER)] = None,
    servers: Annotated[Path | None, Option(metavar="FILE", help=_AS_FOR_A_WORKER)] = None,
    gpus: Annotated[
        str | None, Option(metavar="0,1", help="The GPUs to offer. Default: the job's.")
    ] = None,
    memory_mib: Annotated[
        int | None, Option(metavar="N", help="The memory to ask for and offer. Default: the job's.")
    ] = None,
    exit_when_idle: Annotated[
        float, Option(metavar="SECONDS", help="A node ends its job after so long without work.")
    ] = 60,
    work_dir: Annotated[
        Path | None, Option(metavar="DIR", help="Where the nodes keep their folders and a cache.")
    ] = None,
    redis: Redis = None,
) -> None:
    """Keep nodes as Slurm jobs while the fleet has work for them. Its end cancels them."""
    from explore_cluster.fleet.local.slurm import Slurm
    from explore_cluster.fleet.local.slurm_nodes import SlurmNodes
    from explore_cluster.fleet.protocol.settings import URL_VARIABLE, NodeSettings, read_settings
    from explore_cluster.fleet.store.address import Address
    from explore_cluster.fleet.store.connection import Store

    settings = read_settings(
        NodeSettings,
        name=name,
        slots=slots,
        queues=queue or None,
        allow=allow or None,
        accept_code=accept_code or None,
        endpoints=endpoint or None,
        install=install or None,
        gpus=gpus,
        memory_mib=memory_mib,
        exit_when_idle=exit_when_idle,
        work_dir=work_dir,
    )
    read_settings(NodeSettings, name=f"{name}-{2**32}", slots=settings.slots)  # with a job's id
    if settings.install and not settings.accept_code:
        raise InputError("--install runs packages that a run names; add --accept-code")
    values: dict[str, list[object]] = {
        "slots": [settings.slots],
        "queue": [*settings.queues],
        "allow": [*settings.allow],
        "endpoint": [*(endpoint or ())],
        "data": [path.absolute() for path in data or ()],
        "servers": [servers and servers.absolute()],
        "gpus": [None if settings.gpus is None else settings.gpus or "none"],
        "memory-mib": [settings.memory_mib],
        "exit-when-idle": [exit_when_idle],
    }
    options = [f"--{flag}={v}" for flag, each in values.items() for v in each if v is not None]
    options += ["--accept-code"] * accept_code + ["--install"] * install
    address = Address.given(redis)
    if address is None:
        raise InputError(f"the nodes need a fleet to join; set {URL_VARIABLE} to its URL")
    jobs = Slurm(settings, address, options, sbatch or [])
    with Store.reach(address) as store:
        jobs.check()
        if not address.remote:
            say(f"Only a job on this machine can reach {address}.")
        size = f"{count(nodes, 'node')} of {count(settings.slots, 'slot')}"
        say(f"Keeping up to {size} for {address}, as jobs named {jobs.job_name}.")
        SlurmNodes(jobs, settings, nodes).keep(store)


COMMANDS: dict[str, Callable[..., None]] = {"serve": serve, "slurm": slurm}
