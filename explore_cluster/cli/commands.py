"""Every command, under its name and its panel of the help."""

import typer

from explore_cluster.cli import (
    control,
    crews,
    drill,
    fleets,
    nodes,
    read,
    robots,
    run,
    schema,
    view,
)
from explore_cluster.cli.output import guarded
from explore_cluster.version import VERSION

app = typer.Typer(
    name="explore-cluster",
    help="Budgeted exploration experiments on a Celery and Redis fleet. Start with `demo`.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
    rich_markup_mode="markdown",
)

for _panel, _commands in {
    "Run experiments": run.COMMANDS | drill.COMMANDS | schema.COMMANDS,
    "Read run directories": read.COMMANDS | view.COMMANDS,
    "Control a fleet": control.COMMANDS,
    "Nodes and monitors": fleets.COMMANDS | nodes.COMMANDS,
}.items():
    for _name, _command in _commands.items():
        app.command(_name, rich_help_panel=_panel)(guarded(_command))

_catalog = typer.Typer(help="Edit a variant catalog.", no_args_is_help=True)
_catalog.command("add")(guarded(run.add_to_catalog))
app.add_typer(_catalog, name="catalog", rich_help_panel="Run experiments")

_crews = typer.Typer(help="Try crew policies against churn.", no_args_is_help=True)
_crews.command("replay")(guarded(crews.replay_churn))
app.add_typer(_crews, name="crews", rich_help_panel="Run experiments")

_robot = typer.Typer(help="Check, arm and stop this machine's robot.", no_args_is_help=True)
for _name, _command in robots.COMMANDS.items():
    _robot.command(_name)(guarded(_command))
app.add_typer(_robot, name="robot", rich_help_panel="Nodes and monitors")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"explore-cluster {VERSION}")
        raise typer.Exit


@app.callback()
def _options(
    _: bool = typer.Option(
        False, "--version", callback=_print_version, is_eager=True, help="Print the version."
    ),
) -> None:
    pass
