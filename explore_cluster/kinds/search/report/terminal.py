"""What `show` prints of a search."""

from collections.abc import Iterator

from rich.console import RenderableType

from explore_cluster.kinds.search.population import leaders
from explore_cluster.kinds.search.report import tables
from explore_cluster.kinds.search.report.headline import headline, notes
from explore_cluster.kinds.search.report.result import SearchResult
from explore_cluster.reports.terminal import line, spend_parts, table

_MOST_LEADERS, _MOST_FAILURES, _MOST_TASKS = 5, 8, 20


def search_parts(result: SearchResult) -> Iterator[RenderableType]:
    yield line(headline(result), "bold")
    yield from (line(f"Note: {warning}", "yellow") for warning in result.warnings)
    yield from map(line, notes(result))
    if result.outcomes:
        yield line(f"\n{tables.tally(result)}\n")
    if result.ranking:
        yield from _shown(tables.ranking(result))
    else:
        yield from _shown(tables.outcomes(leaders(result.outcomes)), _MOST_LEADERS)
    yield from _shown(tables.gates(result))
    for sheet in tables.pass_rate_sheets(result):
        yield from _shown(sheet, _MOST_TASKS)
    yield from _shown(tables.earnings(result))
    yield from _shown(tables.failures(result), _MOST_FAILURES)
    yield from spend_parts(result.spend, {})
    if result.champion_source:
        yield line(f"Champion's tree: {result.champion_source}")


def _shown(sheet: tables.TextTable, most: int | None = None) -> Iterator[RenderableType]:
    if rows := sheet.rows[:most]:
        yield table(sheet.columns, rows)
        if more := len(sheet.rows) - len(rows):
            yield line(f"and {more:,} more; --json has them all", "dim")
        yield line("")
