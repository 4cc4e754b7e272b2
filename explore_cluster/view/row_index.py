"""A list's rows in a temporary SQLite file, to filter, sort and page them in bounded memory."""

import itertools
import sqlite3
import threading
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from explore_cluster.base.errors import DamagedRunError, ExploreClusterError
from explore_cluster.reports.contents import Batches, Column, Row, Value

PAGE_ROWS = 50
_SEARCHED_CHARACTERS, _LONGEST_MENU, _CHUNK_ROWS = 2000, 200, 500


@dataclass(frozen=True)
class Query:
    equal: Mapping[str, str] = field(default_factory=dict)
    """Values by the names of their columns."""
    text: str = ""
    sort: str = ""
    """A column's name, after a minus sign for the largest first."""
    page: int = 1


@dataclass(frozen=True)
class Found:
    rows: list[tuple[str, Sequence[Value]]]
    """Those of the page: each one's id and values."""
    matching: int
    total: int
    menus: dict[str, list[str]]


class RowIndex:
    """One thread may update it while others search."""

    def __init__(self, columns: Sequence[Column]) -> None:
        self._columns, self._lock = columns, threading.Lock()
        self._fields = {column.name: f"c{place}" for place, column in enumerate(columns)}
        # SQLite keeps a database that has no name in a file that it has already unlinked.
        self._db = sqlite3.connect("", check_same_thread=False)
        typed = (f"c{n} {'NUMERIC' if c.numeric else 'TEXT'}" for n, c in enumerate(columns))
        # The texts are apart, so that a filter on a column need not read them.
        self._db.executescript(
            f"PRAGMA journal_mode = OFF; CREATE TABLE rows (id, {', '.join(typed)});"
            "CREATE TABLE texts (text)"
        )
        self._spans: dict[Hashable, range] = {}
        self._next = self._total = 0
        self._menus = {n: set[Value]() for n, column in enumerate(columns) if column.has_menu}

    def update(self, batches: Batches) -> None:
        """Read the batches that are new. If some are damaged, raise after reading the others."""
        damage = []
        try:
            gone = [self._spans.pop(key) for key in self._spans.keys() - batches.keys()]
            try:
                for key, read in batches.items():
                    if key not in self._spans:
                        try:
                            self._spans[key] = self._add(read(), gone)
                        except DamagedRunError as error:
                            damage.append(str(error))
            finally:
                with self._lock:
                    self._remove(gone)
        except sqlite3.OperationalError as error:
            raise ExploreClusterError(
                f"cannot index the rows: {error}; set TMPDIR to a folder with room, and restart"
            ) from None
        if damage:
            more = f". So are {len(damage) - 1:,} more parts" if damage[1:] else ""
            raise DamagedRunError(f"Rows are missing, as the run is damaged: {damage[0]}{more}")

    def find(self, query: Query) -> Found:
        """Rows are in the order in which they were read, unless they are sorted."""
        tests = [f"{self._fields[name]} = ?" for name in query.equal]
        given = [*query.equal.values()]
        direction = "DESC" if query.sort.startswith("-") else "ASC"
        sorted_by = (
            f"{self._fields[query.sort.removeprefix('-')]} {direction} NULLS LAST, "
            if query.sort
            else ""
        )
        with self._lock:
            if query.text:
                # Searching the texts is the slow step, so both statements below share its result.
                self._db.executescript(
                    "DROP TABLE IF EXISTS hits; CREATE TABLE hits (row INTEGER PRIMARY KEY)"
                )
                self._db.execute(
                    "INSERT INTO hits SELECT rowid FROM texts WHERE instr(text, ?)",
                    [query.text.casefold()],
                )
                tests.append("rowid IN hits")
            source = f"FROM rows WHERE {' AND '.join(tests)}" if tests else "FROM rows"
            rows = self._db.execute(
                f"SELECT * {source} ORDER BY {sorted_by}rowid LIMIT ? OFFSET ?",
                [*given, PAGE_ROWS, (query.page - 1) * PAGE_ROWS],
            ).fetchall()
            (matching,) = self._db.execute(f"SELECT count(*) {source}", given).fetchone()
            menus = {
                self._columns[place].name: sorted(str(each) for each in seen if each is not None)
                for place, seen in self._menus.items()
                if len(seen) <= _LONGEST_MENU
            }
            return Found([(name, values) for name, *values in rows], matching, self._total, menus)

    def _add(self, rows: Iterable[Row], gone: list[range]) -> range:
        """The spans in `gone` stay until the first new rows take their place."""
        start, remaining = self._next, iter(rows)
        try:
            while chunk := [*itertools.islice(remaining, _CHUNK_ROWS)]:
                with self._lock:
                    self._remove(gone)
                    self._insert(chunk)
        except BaseException:
            with self._lock:
                self._remove([range(start, self._next)])
            raise
        return range(start, self._next)

    def _insert(self, rows: Sequence[Row]) -> None:
        numbered = [*enumerate(rows, self._next)]
        self._next, self._total = self._next + len(rows), self._total + len(rows)
        fields = ["rowid", "id", *self._fields.values()]
        with self._db:
            self._db.executemany(
                f"INSERT INTO rows ({', '.join(fields)}) VALUES ({', '.join('?' * len(fields))})",
                [(n, row.id, *row.values) for n, row in numbered],
            )
            self._db.executemany(
                "INSERT INTO texts (rowid, text) VALUES (?, ?)",
                [(n, row.text[:_SEARCHED_CHARACTERS].casefold()) for n, row in numbered],
            )
        for place, seen in self._menus.items():
            if len(seen) <= _LONGEST_MENU:
                seen.update(row.values[place] for row in rows)

    def _remove(self, spans: list[range]) -> None:
        with self._db:
            while spans:
                span = spans.pop()
                self._total -= len(span)
                for table in ("rows", "texts"):
                    self._db.execute(
                        f"DELETE FROM {table} WHERE rowid >= ? AND rowid < ?",
                        [span.start, span.stop],
                    )
