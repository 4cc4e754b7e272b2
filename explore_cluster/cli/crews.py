"""The command that replays churn with no fleet."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from explore_cluster.cli.options import Json
from explore_cluster.cli.output import emit
from explore_cluster.cli.run import NewRunDir, Overrides


def replay_churn(
    file: Annotated[
        Path, Argument(metavar="FILE", help="A replay file in TOML, or a run's directory.")
    ],
    run_dir: NewRunDir = None,
    seeds: Annotated[
        int | None,
        Option(min=2, max=100_000, metavar="N", help="Compare the policies over N seeds."),
    ] = None,
    fingerprints: Annotated[
        bool, Option("--fingerprints", help="Replace the names of nodes, for publishing.")
    ] = False,
    overrides: Overrides = None,
    as_json: Json = False,
) -> None:
    """Run a crew policy over a schedule of churn, with no fleet.

    Given a run's directory, it exits 1 unless it arrives at that run's crews.
    """
    from explore_cluster.crews.replay import replay
    from explore_cluster.crews.scenario import read_scenario
    from explore_cluster.reports.crews import replay_parts
    from explore_cluster.runs.preflight import DEFAULT_ROOT, new_run_id

    scenario = read_scenario(file, overrides or ())
    folder = run_dir or DEFAULT_ROOT / new_run_id("replay")
    result = replay(scenario, folder, fingerprints=fingerprints, seeds=seeds)
    emit(result, replay_parts(result))
    raise typer.Exit(1 if result.matches_run is False else 0)
