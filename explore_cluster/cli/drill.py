"""The command that rehearses failures."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from explore_cluster.base.errors import InputError
from explore_cluster.cli.options import Json
from explore_cluster.cli.output import emit
from explore_cluster.cli.run import Overrides

_USUAL_FAULTS = 5
ALSO_HELP = (
    "Another kind of fault: `freeze-node`, `kill-slot`, `freeze-slot`, `kill-runner`, "
    "`kill-redis`, `freeze-redis`, `flush-redis`, `full-redis`, `failover`, `kill-coordinator`, "
    "`freeze-coordinator` or `all`. Repeatable."
)


def drill(
    file: Annotated[Path, Argument(metavar="FILE", help="A file for run, optimize or episodes.")],
    run_dir: Annotated[
        Path | None,
        Option(metavar="DIR", help="Where the runs are kept. Default: a new folder in runs/."),
    ] = None,
    seed: Annotated[int, Option(metavar="N", help="The seed of the schedule of faults.")] = 0,
    faults: Annotated[
        int | None,
        Option(min=1, max=10_000, metavar="N", help="How many. Default: 5, or one of each kind."),
    ] = None,
    also: Annotated[list[str] | None, Option(metavar="KIND", help=ALSO_HELP)] = None,
    nodes: Annotated[
        int | None,
        Option(min=1, max=64, metavar="N", help="Default: 3, or one more than the crews take."),
    ] = None,
    slots: Annotated[int, Option(min=1, max=64, metavar="K", help="Slots on each node.")] = 1,
    overrides: Overrides = None,
    as_json: Json = False,
) -> None:
    """Run an experiment on a local fleet, then again while its nodes are killed and returned.

    Exits 1 unless the two runs have the same records. It never touches another fleet.
    """
    from explore_cluster.base.inputs import suggest
    from explore_cluster.drill.drill import run_drill
    from explore_cluster.drill.schedule import FaultKind
    from explore_cluster.drill.summary import report_parts

    names, known = set(also or ()), [*map(str, FaultKind), "all"]
    for name in sorted(names.difference(known)):
        raise InputError(f"--also: there is no fault {name}; {suggest(name, known)}")
    kinds = set(FaultKind) if "all" in names else {FaultKind.KILL_NODE, *map(FaultKind, names)}
    report = run_drill(
        file,
        run_dir,
        overrides=overrides or (),
        nodes=nodes,
        slots=slots,
        seed=seed,
        kinds=kinds,
        count=faults or max(_USUAL_FAULTS, len(kinds)),
    )
    emit(report, report_parts(report))
    raise typer.Exit(0 if report.ok else 1)


COMMANDS: dict[str, Callable[..., None]] = {"drill": drill}
