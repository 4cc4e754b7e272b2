"""The section on spend, which the report of any kind of run has if it called a model."""

from collections.abc import Mapping

from explore_cluster.reports.html.page import Paragraph, Section, Table, TableCell
from explore_cluster.reports.spend import has_calls, spend_notes, spend_table
from explore_cluster.runs.caps import Spend


def spend_sections(spend: Spend, novelty_per_usd: Mapping[str, float | None]) -> list[Section]:
    if not has_calls(spend):
        return []
    shown = spend_table(spend, novelty_per_usd)
    rows = [
        [TableCell(text, numeric=place >= len(shown.names)) for place, text in enumerate(row)]
        for row in shown.rows
    ]
    caption = "Sums over the whole run. Each retry is a call."
    if any(rate is not None for rate in novelty_per_usd.values()):
        caption += " Novelty per dollar is an interquartile mean over replicates."
    table = Table([name.capitalize() for name in (*shown.names, *shown.figures)], rows, caption)
    return [Section("Spend", [table, *map(Paragraph, spend_notes(spend))])]
