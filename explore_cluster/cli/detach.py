"""`--detach`: the run goes on in a new session, once it is known that its input is good."""

import os
import shlex
import signal
from collections.abc import Callable

import typer

from explore_cluster.cli.output import emit, leave_result_to_child, release_streams
from explore_cluster.runs.storage.directory import RunDirectory
from explore_cluster.runs.storage.manifest import Manifest

_LOG = "coordinator.log"


def detach() -> Callable[[RunDirectory, Manifest], None]:
    """Fork. The child returns a callback to call once the run has started, and the parent then
    exits."""
    listening, telling = os.pipe()
    if child := os.fork():
        os.close(telling)
        leave_result_to_child()
        try:
            under_way = os.read(listening, 1)
        except KeyboardInterrupt:
            os.kill(child, signal.SIGINT)
            raise
        raise typer.Exit(0 if under_way else os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    os.close(listening)
    os.setsid()

    def let_go(directory: RunDirectory, manifest: Manifest) -> None:
        log = directory / _LOG
        about = {"run_id": manifest.run_id, "run_dir": directory.path, "status": "running"}
        emit(
            about | {"pid": os.getpid(), "log": log},
            [
                f"Run {manifest.run_id} goes on as pid {os.getpid()}, and logs to {log}",
                f"Watch it with: explore-cluster status {shlex.quote(str(directory.path))} --watch",
            ],
        )
        with log.open("a", encoding="utf-8") as file:
            release_streams(file)
        os.write(telling, b"!")
        os.close(telling)

    return let_go
