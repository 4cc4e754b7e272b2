"""What a kind of run supplies so that it can be browsed: lists of rows, and a page for each row.

Links are relative to the run's own page in the viewer.
"""

import json
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import PurePosixPath
from typing import NamedTuple
from urllib.parse import quote, urlencode

from explore_cluster.base.text import shortened
from explore_cluster.reports.html.page import CodeBlock, Part, Section, Table, TableCell
from explore_cluster.reports.html.pictures import Picture, Pictures
from explore_cluster.reports.readers import Reader
from explore_cluster.runs.storage.history import History

IMAGE_TYPES = {
    ".png": "image/png",
    ".jpg": "image/jpeg",
    ".jpeg": "image/jpeg",
    ".gif": "image/gif",
    ".webp": "image/webp",
}
VIDEO_TYPES = {".mp4": "video/mp4", ".webm": "video/webm"}
_LONGEST_BLOCK = 100_000

Value = str | float | None
Command = Sequence[str]
"""A subcommand, and the words that follow the run's directory."""


class Column(NamedTuple):
    name: str
    """Also its parameter in a URL."""
    numeric: bool = False
    has_menu: bool = False
    """Whether its values are few enough to offer as a filter."""


class Row(NamedTuple):
    id: str
    values: Sequence[Value]
    """One for each column. The first leads to the row's page."""
    text: str
    """What a search looks in."""


Batches = Mapping[Hashable, Callable[[], Iterable[Row]]]
"""A list's rows, in parts. A part is read again only if its key is new."""


@dataclass(frozen=True)
class Detail:
    title: str
    facts: Sequence[tuple[str, TableCell]]
    sections: Sequence[Section]
    commands: Sequence[Command]


@dataclass(frozen=True)
class Listing:
    columns: Sequence[Column]
    command: Command
    """What prints all of its rows."""
    batches: Callable[[], Batches]
    detail: Callable[[str], Detail | None]
    """The page of the row with this id, if there is one."""


class Contents:
    """A run as of its last boundaries. Unless a kind has its own, it lists what `export` prints."""

    folders: Sequence[str] = ("artifacts",)
    """Those of the run's directory whose files may be fetched."""

    def __init__(self, reader: Reader) -> None:
        self.reader, self.directory = reader, reader.directory

    def tracks(self) -> Sequence[History]:
        return [History(self.directory, self.reader.manifest.kind)]

    def listings(self) -> Mapping[str, Listing]:
        """By the name that each has in a URL. This must read nothing."""
        columns = [Column("record", numeric=True), *map(Column, self.reader.first_columns)]
        return {"records": Listing(columns, ["export"], all_at_once(self._rows), self._row)}

    def _rows(self) -> Iterator[Row]:
        for place, row in enumerate(self.reader.rows()()):
            shown = (row.get(name) for name in self.reader.first_columns)
            values = [each if isinstance(each, str) else json.dumps(each) for each in shown]
            yield Row(str(place), [place, *values], json.dumps(row, ensure_ascii=False))

    def _row(self, place: str) -> Detail | None:
        if (start := whole_number(place)) is not None:
            for row in islice(self.reader.rows()(), start, start + 1):
                sections = [Section("Record", [json_block(row)])]
                return Detail(f"Record {place}", [], sections, [["export"]])
        return None


def all_at_once(rows: Callable[[], Iterable[Row]]) -> Callable[[], Batches]:
    """For a short list whose rows can change: it is read whole each time."""
    return lambda: {object(): rows}


def whole_number(text: str) -> int | None:
    return int(text) if text.isascii() and text.isdigit() and len(text) < 10 else None


def link_to(listing: str, **query: str) -> str:
    """With `id`, a row's page. With `q` or columns' names, the rows that match."""
    return f"{listing}?{urlencode(query, safe='/')}"


def file_url(path: str) -> str:
    return f"files/{quote(path)}"


def text_block(text: str, label: str = "") -> CodeBlock:
    if len(text) > _LONGEST_BLOCK:
        label = f"{label} (its middle is left out)".lstrip()
    return CodeBlock(shortened(text, _LONGEST_BLOCK).rstrip(), label)


def json_block(value: object, label: str = "") -> CodeBlock:
    return text_block(json.dumps(value, indent=2, ensure_ascii=False), label)


def text_sections(texts: Mapping[str, str | None]) -> list[Section]:
    """A section for each text that is not empty."""
    return [Section(title, [text_block(text)]) for title, text in texts.items() if text]


def file_parts(files: Mapping[str, str]) -> Iterator[Part]:
    """Links to files of the run, by their names. Pictures and videos are shown too."""
    pictures = []
    for name, path in files.items():
        if (suffix := PurePosixPath(path).suffix.lower()) in IMAGE_TYPES:
            pictures.append(Picture(file_url(path), name))
        elif suffix in VIDEO_TYPES:
            pictures.append(Picture("", name, video=file_url(path)))
    if pictures:
        yield Pictures(pictures, large=True)
    if files:
        rows = [[TableCell(n, link=file_url(path)), TableCell(path)] for n, path in files.items()]
        yield Table(["File", "In the run's directory"], rows)
