"""The command line. It runs in the process that the user starts, which may become a coordinator or
a node.

Commands import what they need when they run, so that `--help` is quick.
"""

import gc
import os
import sys


def main() -> None:
    gc.set_threshold(20_000)  # By default, looking for garbage takes a sixth of the imports' time.
    arguments = sys.argv[1:]
    if arguments[:2] == ["robot", "stop"]:
        # Importing the parser and every command takes several times as long as a stop does.
        from explore_cluster.cli.robot_stop import run_if_plain

        run_if_plain(arguments[2:])

    from explore_cluster.runs.registry import KINDS

    run_plugins = {"demo", "rerun", *(kind.command for kind in KINDS.values())}
    if arguments and arguments[0] in run_plugins and not os.environ.get("PYTHONHASHSEED"):
        # Fix the hash seed, so that plug-ins iterate over sets in one order here, after a resume
        # and in runners.
        command = [sys.executable, *sys.orig_argv[1:]]
        os.execve(sys.executable, command, os.environ | {"PYTHONHASHSEED": "0"})

    from explore_cluster.cli.commands import app
    from explore_cluster.cli.output import one_document

    with one_document(arguments):
        app(prog_name="explore-cluster")


def __getattr__(name: str) -> object:
    if name == "app":
        from explore_cluster.cli.commands import app

        return app
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
