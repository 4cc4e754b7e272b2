"""Checking that an experiment's models have prices, and carrying their tables to runners."""

from collections.abc import Collection, Mapping

from explore_cluster.base.errors import InputError
from explore_cluster.fleet.protocol.program import Program, ProgramModel
from explore_cluster.models.prices import cost_of
from explore_cluster.models.table import Hosted, Script, Table
from explore_cluster.runs.caps import Caps, Tokens


def check_prices(tables: Mapping[str, Table], caps: Collection[Caps]) -> None:
    """Raise `InputError` if there is a cost cap and a model whose price is not known."""
    if all(each.max_cost_usd is None for each in caps):
        return
    for name, table in tables.items():
        if isinstance(table, Hosted) and cost_of(table, Tokens(input=1, output=1)) is None:
            raise InputError(
                f'models.{name}: no price is known for "{table.model}", so max_cost_usd cannot '
                "hold; set usd_per_million_input and usd_per_million_output (0 if it is free), "
                "or cap max_tokens instead"
            )


def check_price_for(option: str, limit: float | None, name: str, table: Table) -> None:
    """Raise `InputError` if a gateway has a limit on cost, and its model no known price."""
    if limit and isinstance(table, Hosted) and cost_of(table, Tokens(input=1, output=1)) is None:
        raise InputError(
            f'models.{name}: no price is known for "{table.model}", so {option} cannot hold; set '
            "usd_per_million_input and usd_per_million_output, or limit calls instead"
        )


def for_program(tables: Mapping[str, Table]) -> dict[str, ProgramModel]:
    """The tables as they travel to nodes, and as keys are checked."""
    return {
        name: ProgramModel(
            endpoint=table.endpoint if isinstance(table, Hosted) else None,
            settings=table.model_dump(mode="json", exclude={"base_url", "api_key_env"}),
        )
        for name, table in tables.items()
    }


def tables_of(program: Program) -> dict[str, Table]:
    """A program's model tables, in a runner. Their endpoints are those that the node allowed."""
    return {
        name: Hosted.model_validate(model.settings | dict(model.endpoint))
        if model.endpoint
        else Script.model_validate(model.settings)
        for name, model in program.models.items()
    }
