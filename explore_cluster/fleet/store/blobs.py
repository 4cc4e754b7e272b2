"""Files in Redis, by hash, in pieces small enough to cross a slow link within a lease."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from pydantic import BaseModel

from explore_cluster.base.errors import ExploreClusterError
from explore_cluster.fleet.store.connection import Store

PIECE_BYTES = 256 * 1024


class BlobLost(ExploreClusterError):
    """Redis no longer has the file whole."""


class Piece(BaseModel):
    """Part of a file that a slot sends to its run's directory."""

    entry: str
    """Its id in the run's stream of uploads."""
    name: str
    offset: int
    body: bytes


def offsets(size: int) -> range:
    """Where each piece of a file of this size starts."""
    return range(0, size, PIECE_BYTES)


def read_piece(path: Path, offset: int) -> bytes:
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(PIECE_BYTES)


def piece_names(name: str, size: int) -> list[str]:
    return [f"{name}:{index}" for index in range(len(offsets(size)))]


def split(name: str, size: int, file: BinaryIO) -> Iterator[tuple[str, bytes]]:
    for piece in piece_names(name, size):
        yield piece, file.read(PIECE_BYTES)


def fetch_piece(store: Store, holder: str, piece: str) -> bytes:
    """`holder` is the id of the run or plan that the file belongs to."""
    with store.client() as client:
        content: Any = client.hget(f"xc:blobs:{holder}", piece)
    if content is None:
        raise BlobLost(f"Redis does not have {piece}")
    return bytes(content)


def fetch(store: Store, holder: str, name: str, size: int) -> Iterator[bytes]:
    """The pieces of the file whose name starts with its SHA-256, which is checked at the end."""
    digest = hashlib.sha256()
    for piece in piece_names(name, size):
        content = fetch_piece(store, holder, piece)
        digest.update(content)
        yield content
    if not name.startswith(digest.hexdigest()):
        raise BlobLost(f"the file {name} in Redis does not match its hash")
