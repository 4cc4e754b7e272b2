"""From a URL's query to one page of a list."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from explore_cluster.base.errors import InputError, encodable
from explore_cluster.base.text import count, precise
from explore_cluster.reports.contents import Column, Value, link_to, whole_number
from explore_cluster.reports.html.page import Table, TableCell
from explore_cluster.view.row_index import PAGE_ROWS, Found, Query
from explore_cluster.view.screen import ListPage, Menu


def parse_query(arguments: Mapping[str, str], columns: Sequence[Column]) -> Query:
    given = {name: encodable(value) for name, value in arguments.items() if value}
    names = [each.name for each in columns]
    text, sort, page = given.pop("q", ""), given.pop("sort", ""), given.pop("page", "1")
    for name in [*given, *([sort.removeprefix("-")] if sort else [])]:
        if name not in names:
            raise InputError(f"This list has no column {name}; it has {', '.join(names)}.")
    if not (number := whole_number(page)):
        raise InputError(f"page must be a whole number from 1, and not {page}.")
    return Query(given, text.strip(), sort, number)


def list_page(name: str, columns: Sequence[Column], query: Query, found: Found) -> ListPage:
    def heading(column: Column) -> TableCell:
        up, down = column.name, f"-{column.name}"
        first, second = (down, up) if column.numeric else (up, down)
        arrow = {up: " ▲", down: " ▼"}.get(query.sort, "")
        resorted = replace(query, sort=second if query.sort == first else first, page=1)
        return TableCell(column.name.capitalize() + arrow, link=_link(name, resorted))

    rows = []
    for row_id, values in found.rows:
        first, *rest = map(_cell, columns, values)
        rows.append([replace(first, link=link_to(name, id=row_id)), *rest])
    before, last_page = (query.page - 1) * PAGE_ROWS, max(1, -(-found.matching // PAGE_ROWS))
    is_filtered = bool(query.equal or query.text)
    summary = count(found.total, "row")
    if is_filtered:
        summary = f"{found.matching:,} of {summary} {'matches' if found.matching == 1 else 'match'}"
    if rows and last_page > 1:
        summary += f". Shown: {before + 1:,} to {before + len(rows):,}"
    # A filter that a link set has a menu too, so that it can be seen and lifted.
    menus = [
        Menu(c.name, sorted({*choices, chosen} - {""}), chosen)
        for c in columns
        for choices, chosen in [(found.menus.get(c.name, []), query.equal.get(c.name, ""))]
        if chosen or len(choices) > 1
    ]
    previous = replace(query, page=min(query.page - 1, last_page))
    return ListPage(
        table=Table([*map(heading, columns)], rows),
        summary=f"{summary}.",
        text=query.text,
        menus=menus,
        sort=query.sort,
        clear=name if is_filtered else "",
        previous=_link(name, previous) if query.page > 1 else "",
        following=_link(name, replace(query, page=query.page + 1)) * (query.page < last_page),
    )


def _link(name: str, query: Query) -> str:
    page = str(query.page) if query.page > 1 else ""
    given = {**query.equal, "q": query.text, "sort": query.sort, "page": page}
    return link_to(name, **{n: value for n, value in given.items() if value})


def _cell(column: Column, value: Value) -> TableCell:
    text = "–" if value is None else precise(value) if isinstance(value, float) else str(value)
    return TableCell(text or "–", numeric=column.numeric)
