"""Commands that read run directories. None needs Redis."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from explore_cluster.base.errors import InputError
from explore_cluster.cli.options import Json, RunDir
from explore_cluster.cli.output import emit, say


def list_runs(
    root: Annotated[Path, Argument(metavar="[ROOT]", help="The folder to look under.")] = Path(),
    as_json: Json = False,
) -> None:
    """List the runs under a folder."""
    import os

    from explore_cluster.base.text import duration
    from explore_cluster.reports import listing
    from explore_cluster.reports.terminal import table

    runs = listing.list_runs(root)
    rows = (
        [
            os.path.relpath(run.run_dir),
            run.name or "",
            run.status,
            f"{run.started_at.astimezone():%Y-%m-%d %H:%M}" if run.started_at else "",
            duration(run.active_minutes or 0),
        ]
        for run in runs
    )
    shown = table(["directory", "name", "status", "started", ">active"], rows)
    emit({"runs": runs}, [shown if runs else f"There are no runs under {root.absolute()}."])


def show(run_dir: RunDir, as_json: Json = False) -> None:
    """Print a run's result, as of its last boundaries."""
    from explore_cluster.reports.readers import read_result
    from explore_cluster.reports.terminal import result_parts
    from explore_cluster.runs.storage.directory import RunDirectory

    result = read_result(RunDirectory(run_dir))
    emit(result, result_parts(result))


def verify(run_dir: RunDir, as_json: Json = False) -> None:
    """Check a run's hashes, totals, credit and spend, and name the first bad file."""
    from explore_cluster.reports import verify
    from explore_cluster.reports.terminal import spend_parts
    from explore_cluster.runs.storage.directory import RunDirectory

    found = verify.verify(RunDirectory(run_dir))
    emit(found, [*spend_parts(found.spend, {}), found.sentence()])


def report(
    run_dir: RunDir,
    figures: Annotated[
        Path | None,
        Option(metavar="DIR", help="Also write each figure there, as PDF and SVG with its CSV."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Write a run's report.html: one file that needs no network. The run may be unfinished."""
    from explore_cluster.base.text import count
    from explore_cluster.reports.report import write_report
    from explore_cluster.runs.storage.directory import RunDirectory

    written = write_report(RunDirectory(run_dir), figures)
    files = [f"Figures: {count(len(written.figures), 'file')} in {figures}"] if figures else []
    emit(written, [written.verdict, *files, f"Report: {written.report}"])


def export(
    run_dir: RunDir,
    form: Annotated[
        Literal["jsonl", "csv"], Option("--format", help="How to print them.")
    ] = "jsonl",
    tree: Annotated[
        Path | None,
        Option(metavar="DIR", help="Instead, write the tree of a search's champion there."),
    ] = None,
    candidate: Annotated[
        str | None, Option(metavar="ID", help="With --tree: this candidate, not the champion.")
    ] = None,
    with_items: Annotated[
        bool, Option("--with-items", help="Add `origin`: each record's unit id, item and seed.")
    ] = False,
) -> None:
    """Print a run's records in fold order, or write out a search's champion."""
    from explore_cluster.reports.export import write_csv, write_jsonl, write_tree
    from explore_cluster.runs.storage.directory import RunDirectory

    if tree is not None:
        print(f"Wrote {write_tree(RunDirectory(run_dir), tree.expanduser(), candidate)} to {tree}")
        return
    if candidate is not None:
        raise InputError("--candidate says whose tree to write; add --tree DIR")
    sys.stdout.reconfigure(encoding="utf-8", newline="")  # type: ignore[union-attr]
    (write_csv if form == "csv" else write_jsonl)(RunDirectory(run_dir), sys.stdout, with_items)


def findings(run_dir: RunDir, as_json: Json = False) -> None:
    """List each distinct flag, hang, crash and error, with its first and its smallest record."""
    from explore_cluster.reports.readers import reader_of
    from explore_cluster.runs.storage.directory import RunDirectory

    found = reader_of(RunDirectory(run_dir)).findings()
    emit(found, found._parts())


def rerun(
    run_dir: RunDir,
    unit_id: Annotated[str, Argument(metavar="ID", help="A unit's id, such as main/0/3/17.")],
    folder: Annotated[
        Path | None,
        Option(
            metavar="DIR",
            exists=True,
            file_okay=False,
            help="The folder of the experiment's code. Default: where it was.",
        ),
    ] = None,
    install: Annotated[
        bool, Option("--install", help="Build an environment here for code.requirements.")
    ] = False,
    yes: Annotated[
        bool, Option("--yes", help="Do not ask before it may spend, or use an owned key.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Run one unit again here, with its item and seed, so that a debugger works."""
    from explore_cluster.reports.readers import reader_of
    from explore_cluster.runs.storage.directory import RunDirectory

    reader, confirm = reader_of(RunDirectory(run_dir)), say if yes else _confirm
    again = reader.rerun(unit_id, folder=folder, install=install, confirm=confirm)
    emit(again, again._parts())


def _confirm(risk: str) -> None:
    if sys.stdin and sys.stdin.isatty():
        say(f"{risk}. Run it? [y/N]")
        if sys.stdin.readline().strip().lower() in ("y", "yes"):
            return
        raise InputError("nothing was run")
    raise InputError(f"{risk}; to run it all the same, add --yes")


def compare(
    run_dirs: Annotated[
        list[Path], Argument(metavar="RUN_DIR...", help="Two or more runs, the earliest first.")
    ],
    as_json: Json = False,
) -> None:
    """Print the verdict across runs, and the findings that are new or gone."""
    from explore_cluster.reports.readers import compare_runs
    from explore_cluster.runs.storage.directory import RunDirectory

    compared = compare_runs([RunDirectory(each) for each in run_dirs])
    emit(compared, compared._parts())


COMMANDS: dict[str, Callable[..., None]] = {
    "list": list_runs,
    "show": show,
    "verify": verify,
    "report": report,
    "export": export,
    "findings": findings,
    "rerun": rerun,
    "compare": compare,
}
