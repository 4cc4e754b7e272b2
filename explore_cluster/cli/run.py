"""Commands that start experiments, or prepare them."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from explore_cluster.cli.options import Json, Redis
from explore_cluster.cli.output import emit, say
from explore_cluster.cli.view import View, viewed
from explore_cluster.runs.kind import CommandOption, Kind
from explore_cluster.runs.registry import KINDS

if TYPE_CHECKING:
    from explore_cluster.runs.launch import Definition

File = Annotated[Path, Argument(metavar="FILE", help="The experiment, in TOML.")]
NewRunDir = Annotated[
    Path | None,
    Option(
        "--run-dir", metavar="DIR", help="Where the run is kept. Default: a new folder in runs/."
    ),
]
LocalSlots = Annotated[
    int | None,
    Option(metavar="N", help="Slots on this machine. Default: one a core, or none with a fleet."),
]
Overrides = Annotated[
    list[str] | None, Option("--set", metavar="A.B=V", help="Set a field of the file. Repeatable.")
]
Flower = Annotated[bool, Option("--flower", help="Serve Flower on loopback while the run lasts.")]
ExampleName = Annotated[
    str,
    Argument(
        metavar="NAME",
        help="An example: parsers, tuning, diversity, packing, agent, policies or robot.",
    ),
]


def _launch(
    definition: "Definition",
    *,
    run_dir: NewRunDir = None,
    redis: Redis = None,
    local_slots: LocalSlots = None,
    flower: Flower = False,
    view: View = False,
    detach: Annotated[
        bool, Option("--detach", help="Go on in the background, even after logout.")
    ] = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Print the eligible nodes and the total time.")
    ] = False,
    allow_code_change: Annotated[
        bool, Option("--allow-code-change", help="Resume although your code changed.")
    ] = False,
    install: Annotated[
        bool, Option("--install", help="Build an environment here for code.requirements.")
    ] = False,
    as_json: Json = False,
) -> None:
    from explore_cluster.cli.launch import finish, forecast_parts, launch_run
    from explore_cluster.fleet.store.address import Address
    from explore_cluster.runs.dry_run import forecast
    from explore_cluster.runs.launch import Launch

    launch = Launch(run_dir, Address.given(redis), local_slots, flower, allow_code_change, install)
    if dry_run:
        foreseen = forecast(definition, launch)
        emit(foreseen, forecast_parts(foreseen))
    else:
        with viewed(launch, view) as launch:
            finish(launch_run(definition, launch, detached=detach))


def command_of(kind: Kind) -> Callable[..., None]:
    """The command that takes a file, the kind's own options and those of `_launch`."""

    def command(file: File, overrides: Overrides = None, **given: Any) -> None:
        from explore_cluster.base.plugins import load_plugin

        assignments, keywords = list(overrides or ()), {}
        for option in kind.options:
            value = given.pop(option.name)
            if not option.sets_field:
                keywords[option.name] = value
            elif value is not None:
                assignments.append(f"{option.name}={value}")
        _launch(load_plugin(kind.definition)(file, assignments, **keywords), **given)

    *first, _ = inspect.signature(command).parameters.values()
    _, *shared = inspect.signature(_launch).parameters.values()
    command.__doc__ = f"{kind.help} The same command again resumes it."
    parameters = [*first, *map(_parameter_of, kind.options), *shared]
    vars(command)["__signature__"] = inspect.Signature(parameters)
    return command


def _parameter_of(option: CommandOption) -> inspect.Parameter:
    declared = Option(option.flag, metavar=option.metavar, min=option.minimum, help=option.help)
    return inspect.Parameter(
        option.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=False if option.type is bool else None,
        annotation=Annotated[option.type, declared],
    )


def demo(
    name: ExampleName = "parsers",
    run_dir: NewRunDir = None,
    redis: Redis = None,
    local_slots: LocalSlots = None,
    overrides: Overrides = None,
    flower: Flower = False,
    view: View = False,
    as_json: Json = False,
) -> None:
    """Run a shipped example, and write its report."""
    from explore_cluster.base.plugins import load_plugin
    from explore_cluster.cli.launch import finish, launch_run
    from explore_cluster.examples import find_example
    from explore_cluster.fleet.local.installing import install_bubblewrap, install_server
    from explore_cluster.fleet.protocol.built_ins import built_ins
    from explore_cluster.fleet.store.address import Address
    from explore_cluster.reports.report import write_report
    from explore_cluster.runs.launch import Launch
    from explore_cluster.runs.storage.directory import RunDirectory

    kind, file = find_example(name)
    definition = load_plugin(kind.definition)(file, overrides or ())
    launch = Launch(run_dir, Address.given(redis), local_slots, flower)
    if launch.address is None:
        install_server()
        plugins = [str(definition.fields.get("adapter"))]
        if any(built_ins().needs_sandbox(each, plugins) for each in kind.built_ins.handlers):
            install_bubblewrap()
    with viewed(launch, view) as launch:
        result = launch_run(definition, launch)
        ending = f"Report: {write_report(RunDirectory(result.run_dir)).report}"
        if as_json:
            say(ending)
        finish(result, ending)


def init(
    name: ExampleName,
    folder: Annotated[Path, Argument(metavar="DIR", help="Where to put the copy.")],
    as_json: Json = False,
) -> None:
    """Copy a shipped example, ready to edit."""
    import shlex

    from explore_cluster.examples import copy_example, find_example

    kind, _ = find_example(name)
    file = copy_example(name, folder)
    command = shlex.join(
        ["explore-cluster", kind.command, str(file), "--run-dir", str(folder / "runs/first")]
    )
    emit({"experiment": file}, [f"Copied {name} to {folder}. Run it with:\n  {command}"])


def add_to_catalog(
    catalog: Annotated[
        Path, Argument(metavar="CATALOG", help="The catalog. It is created if missing.")
    ],
    specs: Annotated[
        Path, Argument(metavar="SPECS_FILE", help="JSON: a catalog, a list of specs or one spec.")
    ],
    as_json: Json = False,
) -> None:
    """Validate specs, and append them to a catalog atomically."""
    from explore_cluster.base.text import count
    from explore_cluster.kinds.arms.catalog import add_specs

    added, total = add_specs(catalog, specs)
    emit(
        {"added": added, "total": total},
        [f"Added {count(added, 'spec')}; {catalog} now has {total}."],
    )


COMMANDS: dict[str, Callable[..., None]] = {
    "demo": demo,
    "init": init,
    **{kind.command: command_of(kind) for kind in KINDS.values()},
}
