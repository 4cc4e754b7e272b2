"""What commands that start runs share: show progress, print the result, and say how to resume."""

import shlex
import sys
from collections.abc import Iterator
from dataclasses import replace

import typer
from rich.console import RenderableType

from explore_cluster.base.text import duration
from explore_cluster.cli.detach import detach
from explore_cluster.cli.output import INTERRUPTED, emit, say
from explore_cluster.cli.progress import shown_progress
from explore_cluster.fleet.local.cluster import fork_nodes_early
from explore_cluster.fleet.protocol.resources import ONE_SLOT
from explore_cluster.reports.readers import read_result
from explore_cluster.reports.results import RunResult
from explore_cluster.reports.terminal import result_parts, table
from explore_cluster.runs.caps import SPEND_EXHAUSTED
from explore_cluster.runs.coordinator import coordinate
from explore_cluster.runs.dry_run import Forecast
from explore_cluster.runs.launch import Definition, Launch
from explore_cluster.runs.storage.directory import RunDirectory
from explore_cluster.runs.storage.manifest import Manifest

_EXIT_STATUS = {"passed": 0, "failed": 1, "aborted": 3}


def launch_run(definition: Definition, launch: Launch, *, detached: bool = False) -> RunResult:
    let_go = detach() if detached else None
    if launch.address is None or launch.local_slots:
        fork_nodes_early()
    started: list[RunDirectory] = []

    def on_start(directory: RunDirectory, manifest: Manifest) -> None:
        started.append(directory)
        launch.on_start(directory, manifest)
        if let_go:
            let_go(directory, manifest)
        say(f"Run {manifest.run_id} is in {directory.path}")

    try:
        with shown_progress(plain=detached) as on_progress:
            directory = coordinate(
                definition, replace(launch, on_start=on_start, on_progress=on_progress)
            )
    except KeyboardInterrupt:
        say(f"Interrupted. {_how_to_resume(launch, started[0] if started else None)}")
        if started:
            emit(read_result(started[0]))
        raise typer.Exit(INTERRUPTED) from None
    result = read_result(directory)
    if result.status != "passed":
        if trace := directory.read_manifest().traceback:
            say(f"The traceback is in {directory.path}/manifest.json, and ends:\n{_end_of(trace)}")
        if result.reason == SPEND_EXHAUSTED:
            say(
                "The run stopped at a cap in [spend], which had no room for what would come next. "
                "Raise that cap first, in the file or with --set."
            )
        elif result.reason == "max_new_iterations":
            say("The run stopped at max_new_iterations.")
        else:
            say(f"The run {f'failed: {result.error}' if result.error else f'was {result.reason}.'}")
        say(_how_to_resume(launch, directory))
    return result


def finish(result: RunResult, *last_lines: str) -> None:
    emit(result, [*result_parts(result), *last_lines])
    raise typer.Exit(_EXIT_STATUS.get(result.status, 1))


def forecast_parts(forecast: Forecast) -> Iterator[RenderableType | str]:
    verb = "would resume, and take in all" if forecast.resumes else "would take"
    minutes = forecast.total_minutes
    if minutes is None:
        yield f"{forecast.name} {verb} as long as it needs, as it has no limit of time.\n"
    else:
        yield f"{forecast.name} {verb} up to {duration(minutes)} ({minutes:g} minutes).\n"
    if forecast.needs != [str(ONE_SLOT)]:
        yield f"A unit needs: {'; or '.join(forecast.needs)}.\n"
    rows = (
        [
            n.name,
            str(n.slots),
            f"{n.memory_mib:,}",
            str(len(n.gpus)),
            "yes" if n.eligible else f"no: {n.reason}",
        ]
        for n in forecast.nodes
    )
    yield (
        table(["node", ">slots", ">memory MiB", ">GPUs", "eligible"], rows)
        if forecast.nodes
        else "The fleet has no nodes."
    )
    yield from (f"It would wait: {reason}" for reason in forecast.waiting)


def _end_of(trace: str) -> str:
    return "\n".join([line for line in trace.splitlines() if line.strip(" ^~")][-3:])


def _how_to_resume(launch: Launch, directory: RunDirectory | None) -> str:
    words = ["explore-cluster", *sys.argv[1:]]
    if directory and launch.run_dir is None:
        words += ["--run-dir", str(directory.path)]
    if launch.address:  # before quoting, which could split a password
        words = [launch.address.scrub(word) if "://" in word else word for word in words]
    return f"To resume, run: {shlex.join(words)}"
