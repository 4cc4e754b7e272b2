"""A run's records, one at a time, as JSON lines or CSV; and a search's trees."""

import csv
import json
from pathlib import Path
from typing import TextIO

from explore_cluster.base.errors import InputError
from explore_cluster.base.text import spreadsheet_cell
from explore_cluster.reports.readers import reader_of
from explore_cluster.runs.storage.directory import RunDirectory

_MAX_COLUMNS = 2000


def write_jsonl(directory: RunDirectory, output: TextIO, with_items: bool = False) -> None:
    reader = reader_of(directory)
    rows = reader.rows_with_items() if with_items else reader.rows()
    # In ASCII, so that no reader takes a character such as U+2028 for the end of a line.
    output.writelines(json.dumps(row) + "\n" for row in rows())


def write_csv(directory: RunDirectory, output: TextIO, with_items: bool = False) -> None:
    """Reads the records twice, because the first line must name every column."""
    reader = reader_of(directory)
    columns = dict.fromkeys(reader.first_columns)
    rows = reader.rows_with_items() if with_items else reader.rows()
    for row in rows():
        columns.update(dict.fromkeys(row))
        if len(columns) > _MAX_COLUMNS:
            raise InputError(f"the records have over {_MAX_COLUMNS} fields; use --format jsonl")
    writer = csv.writer(output)
    writer.writerow(map(spreadsheet_cell, columns))
    for row in rows():
        writer.writerow([spreadsheet_cell(row.get(name)) for name in columns])


def write_tree(directory: RunDirectory, folder: Path, candidate: str | None) -> str:
    """Write a candidate's tree, by default the champion's. Returns the candidate's id."""
    name, write = reader_of(directory).tree(candidate)
    try:
        if folder.exists() and any(folder.iterdir()):
            raise InputError(f"{folder} is not empty; give --tree a new folder")
        write(folder)
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}; choose another") from None
    return name
