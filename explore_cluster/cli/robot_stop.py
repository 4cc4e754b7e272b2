"""`robot stop`. The arm keeps moving while this loads, so it avoids all slow imports.

It must not import typer, rich, numpy or pydantic.
"""

import contextlib
import json
import os
import sys
import threading
import time
from typing import Any, TextIO

from explore_cluster.base.errors import ExploreClusterError
from explore_cluster.base.text import printable
from explore_workers.robot.physical.discovery import Server, find_servers, possibly_meant
from explore_workers.robot.physical.operating import CUT_POWER, stop_robot
from explore_workers.robot.physical.place import UNHELD

_WARN_AFTER_SECONDS = 0.5


def run_if_plain(arguments: list[str]) -> None:
    """Run the command and exit, unless the arguments need the parser, as `--help` does."""
    targets = [word for word in arguments if word != "--json"]
    if len(targets) > 1 or any(word.startswith("-") for word in targets):
        return
    try:
        document, lines = stop_robots(targets[0] if targets else None)
    except KeyboardInterrupt:
        _write(f"Interrupted. THE ARM MAY STILL BE MOVING; {CUT_POWER}.", sys.stderr)
        sys.exit(130)
    for line in [json.dumps(document)] if "--json" in arguments else lines:
        _write(line, sys.stdout)
    sys.exit(1 if "error" in document else 0)


def stop_robots(target: str | None) -> tuple[dict[str, Any], list[str]]:
    """Stop the robots that a profile or name means, or all. Returns the result as JSON and text."""
    known = find_servers()
    servers = possibly_meant(target, known) if target else known
    failures = _stop_at_once(servers)
    stopped = [server.name for server in servers if server not in failures]
    errors = [f"robot {s.name} MAY STILL BE MOVING: {cause}" for s, cause in failures.items()]
    if not servers:
        errors.append(_none_found(target, known))
    for error in errors:
        _write(f"Error: {error}", sys.stderr)
    document: dict[str, Any] = {"robot": None, "armed": False, "stopped": stopped}
    if errors:
        document = {"ok": False, "error": "\n".join(errors), "stopped": stopped}
    elif len(stopped) == 1:
        document["robot"] = stopped[0]
    if target and len(servers) <= 1:
        del document["stopped"]
    return document, [f"Robot {name} is stopped and disarmed." for name in stopped]


def _stop_at_once(servers: list[Server]) -> dict[Server, str]:
    """Stop each robot in its own thread, so a hung one delays no other. Returns failures'
    causes."""
    failures = dict.fromkeys(servers, f"the stop was not confirmed; {CUT_POWER}")

    def stop(server: Server) -> None:
        try:
            if not server.running:
                raise ExploreClusterError(
                    f"its server ended without holding the arm; {CUT_POWER}. To clear this, "
                    f"start its node again, or delete {server.folder / UNHELD}"
                )
            stop_robot(server.name, "an operator stopped it", server.folder)
            del failures[server]
        except ExploreClusterError as error:
            failures[server] = str(error)

    threads = {s: threading.Thread(target=stop, args=[s], daemon=True) for s in servers}
    for thread in threads.values():
        thread.start()
    warn_at = time.monotonic() + _WARN_AFTER_SECONDS
    for server, thread in threads.items():
        thread.join(max(0, warn_at - time.monotonic()))
        if thread.is_alive():
            _write(
                f"Robot {server.name} has not answered yet. Be ready to switch it off.", sys.stderr
            )
    for thread in threads.values():
        thread.join()
    return failures


def _none_found(target: str | None, known: list[Server]) -> str:
    start = "NOTHING WAS STOPPED, and an arm MAY STILL BE MOVING"
    if running := ", ".join(server.name for server in known if server.running):
        return (
            f"{start}: {target} is not the profile or name of a running robot; {CUT_POWER}. "
            f"To stop all that are running ({running}), run: explore-cluster robot stop"
        )
    return f"{start}: there is no node running a robot on this machine as this user; {CUT_POWER}"


def _write(line: str, stream: TextIO | None) -> None:
    """Print a line. A closed or ASCII-only stream must not affect the stop or its exit status."""
    if stream:
        with contextlib.suppress(OSError):
            text = f"{printable(line)}\n".encode(stream.encoding, "backslashreplace")
            os.write(stream.fileno(), text)
