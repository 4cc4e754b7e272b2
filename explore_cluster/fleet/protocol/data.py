"""A run's data sets, as nodes know them, and the messages in which they travel.

A data set that is sent is one stream of bytes: a listing, with a line of JSON for each file, and
then those files in that order. Its hash is the listing's. A node asks for the stream by offset, so
it can go on from wherever it was stopped.

Requests and pieces go by Redis's publish and subscribe, which stores nothing and writes nothing to
Redis's disk. A message that is lost is asked for again.
"""

import json
import os
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import BaseModel, Field, StringConstraints

MAX_DATA_FILES = 250_000
MAX_LISTING_BYTES = 128 * 2**20
PIECE_BYTES = 2**19
PIECES_A_REQUEST = 8
OFFSET = struct.Struct("!Q")
"""It starts each piece."""

_PATHS_VARIABLE = "EXPLORE_CLUSTER_DATA_PATHS"

DATA_NAME = r"[A-Za-z][A-Za-z0-9_-]{0,63}"
DataName = Annotated[str, StringConstraints(pattern=f"^{DATA_NAME}$")]
Sha256 = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]


class SentData(BaseModel):
    sha256: Sha256
    listing_bytes: int = Field(ge=0, le=MAX_LISTING_BYTES)
    size: int
    """Of the whole stream."""
    is_folder: bool
    """If not, the listing has one file, and that file is the data set."""


class NodeData(BaseModel):
    """Data that is on the nodes already."""

    path: str


DataSet = SentData | NodeData


class ListedFile(NamedTuple):
    path: str
    size: int
    sha256: str
    executable: bool

    def line(self) -> bytes:
        return json.dumps(self).encode() + b"\n"


class DataRequest(BaseModel):
    reply_to: str
    sha256: str
    offset: int | None
    """None says that the node wants no more."""


def request_channel(run: str) -> str:
    return f"xc:data:{run}"


def variable_of(name: str) -> str:
    return f"EXPLORE_DATA_{name.upper().replace('-', '_')}"


def data_variables(paths: Mapping[str, Path]) -> dict[str, str]:
    """The variables that tell a process, and the sandboxes that it starts, where the data is."""
    texts = {name: str(path) for name, path in paths.items()}
    return {variable_of(n): path for n, path in texts.items()} | {
        _PATHS_VARIABLE: json.dumps(texts)
    }


def data_paths() -> dict[str, Path]:
    """Each data set of the run that this process works for, by name."""
    return {n: Path(p) for n, p in json.loads(os.environ.get(_PATHS_VARIABLE, "{}")).items()}


def data_keyword() -> dict[str, dict[str, Path]]:
    """The context keyword `data`. A run with no data has none, as `**context` may not expect it."""
    return {"data": paths} if (paths := data_paths()) else {}
