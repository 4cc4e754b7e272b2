"""The `view` command, and the `--view` of commands that start runs."""

import contextlib
import os
import socket
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from explore_cluster.base.errors import InputError
from explore_cluster.cli.options import Host, Port, Redis
from explore_cluster.cli.output import INTERRUPTED, say

if TYPE_CHECKING:
    from explore_cluster.runs.launch import Launch
    from explore_cluster.runs.storage.directory import RunDirectory

_LOOPBACK, _PORT = "127.0.0.1", 8765

View = Annotated[bool, Option("--view", help="Serve the run's pages on loopback, as `view` does.")]


def view(
    root: Annotated[
        Path, Argument(metavar="[ROOT]", help="A run's directory, or the folder to look under.")
    ] = Path(),
    redis: Redis = None,
    host: Host = _LOOPBACK,
    port: Port = _PORT,
) -> None:
    """Watch and browse runs, and their fleet, in a web browser. It changes nothing."""
    from explore_cluster.fleet.store.address import Address
    from explore_cluster.view.server import serve, token_for
    from explore_cluster.view.site import Site

    site = Site(root, Address.given(redis))
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except (OSError, TypeError) as error:
        why = getattr(error, "strerror", "").partition(" (")[0] or error
        raise InputError(f"cannot listen on {host}:{port}: {why}; use --host or --port") from None
    address, port = listener.getsockname()[:2]
    if token := token_for(address):
        name = socket.gethostname() if address in ("0.0.0.0", "::") else host
        say(f"The viewer is at {_origin(name, port)}/?token={token}")
        say("Whoever has that URL can read the runs, and it is sent unencrypted.")
    else:
        say(f"The viewer is at {_origin(address, port)}/")
    serve(site, listener, token)


@contextlib.contextmanager
def viewed(launch: "Launch", wanted: bool) -> Iterator["Launch"]:
    """The launch, with a viewer that starts when the run does.

    On a terminal, it goes on after the command's result, until Ctrl-C.
    """
    import signal
    from dataclasses import replace

    from explore_cluster.base.child import Child, module_command
    from explore_cluster.fleet.protocol.settings import child_environment

    children: list[Child] = []

    def start(directory: "RunDirectory", _: object) -> None:
        try:
            listener = socket.create_server((_LOOPBACK, _PORT))
        except OSError:
            listener = socket.create_server((_LOOPBACK, 0))
        with listener, Path(os.devnull).open("wb") as nowhere:
            handle = listener.fileno()
            command = module_command("explore_cluster.view", str(directory.path), str(handle))
            environment = child_environment(launch.address.url if launch.address else None)
            # With our streams, it would hold the pipes of whoever waits for `--detach`.
            children.append(
                Child(command, environment=environment, output=nowhere, inherits=[handle])
            )
            say(f"The viewer is at {_origin(*listener.getsockname())}/")

    try:
        yield replace(launch, on_start=start) if wanted else launch
    except typer.Exit as ending:
        if children and ending.exit_code != INTERRUPTED and sys.stdout.isatty():
            say("The viewer goes on. Press Ctrl-C to end it.")
            with contextlib.suppress(KeyboardInterrupt):
                signal.signal(signal.SIGINT, signal.default_int_handler)
                while True:
                    signal.pause()
        raise
    finally:
        for child in children:
            child.close()


def _origin(host: str, port: int) -> str:
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


COMMANDS: dict[str, Callable[..., None]] = {"view": view}
