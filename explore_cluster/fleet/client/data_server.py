"""A coordinator's end of sending data sets to nodes. protocol/data.py describes the messages."""

import bisect
import contextlib
import itertools
import os
import threading
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from explore_cluster.base.errors import ExploreClusterError
from explore_cluster.base.threads import repeating_thread
from explore_cluster.fleet.protocol.data import (
    OFFSET,
    PIECE_BYTES,
    PIECES_A_REQUEST,
    DataRequest,
    SentData,
    request_channel,
)
from explore_cluster.fleet.store.address import Address
from explore_cluster.fleet.store.connection import RETRY_SECONDS, Store, StoreError

# Redis buffers what a node has not yet read. A node's next request shows that it has read the last
# answer, and only so many answers may be unread. That bounds Redis's memory, for any fleet.
_MOST_UNREAD_ANSWERS = 3
_FORGET_UNREAD_SECONDS = 10.0


class DataChanged(ExploreClusterError):
    """A file is no longer what it was when the run hashed it."""


@dataclass(frozen=True, slots=True)
class SourceFile:
    path: str
    size: int
    modified_ns: int

    def read(self, offset: int, length: int) -> bytes:
        with contextlib.suppress(FileNotFoundError), open(self.path, "rb", buffering=0) as file:  # noqa: PTH123
            content, now = os.pread(file.fileno(), length, offset), os.fstat(file.fileno())
            if (now.st_size, now.st_mtime_ns) == (self.size, self.modified_ns):
                return content
        raise DataChanged(f"{self.path} has changed since the run began; undo that to resume it")


@dataclass(frozen=True)
class DataSource:
    """A data set on the coordinator's machine."""

    path: Path
    data: SentData
    listing: bytes
    files: Sequence[SourceFile]

    def read(self, offset: int) -> bytes:
        """The piece of the stream that starts there."""
        piece = bytearray(self.listing[offset : offset + PIECE_BYTES])
        index = max(0, bisect.bisect_right(self._starts, offset) - 1)
        while len(piece) < PIECE_BYTES and index < len(self.files):
            within = offset + len(piece) - self._starts[index]
            piece += self.files[index].read(within, PIECE_BYTES - len(piece))
            index += 1
        return bytes(piece)

    @cached_property
    def _starts(self) -> list[int]:
        return [*itertools.accumulate((f.size for f in self.files), initial=len(self.listing))]


class DataServer:
    """Answers requests in a thread of its own, in the order in which nodes asked."""

    def __init__(self, address: Address, run: str, sources: Iterable[DataSource]) -> None:
        self._store, self._channel = Store(address), request_channel(run)
        self._sources = {source.data.sha256: source for source in sources}
        self._subscriber: Any = None
        self._requests: dict[str, DataRequest] = {}
        self._unread: dict[str, float] = {}
        self._failure: ExploreClusterError | None = None
        self._closing = threading.Event()
        self._thread = repeating_thread(
            "Sending data", lambda: not self._closing.is_set(), self._step
        )
        if self._sources:
            self._thread.start()

    def check(self) -> None:
        """Raises if a data set could not be read."""
        if self._failure:
            raise self._failure

    def close(self) -> None:
        self._closing.set()
        if self._thread.is_alive():
            self._thread.join()
        self._unsubscribe()
        self._store.close()

    def _step(self) -> None:
        now = time.monotonic()
        self._unread = {
            n: at for n, at in self._unread.items() if now - at < _FORGET_UNREAD_SECONDS
        }
        can_answer = self._requests and len(self._unread) < _MOST_UNREAD_ANSWERS
        try:
            if not self._listen(0 if can_answer else RETRY_SECONDS) and can_answer:
                self._answer(self._requests.pop(next(iter(self._requests))))
        except StoreError:  # Nodes ask again.
            self._unsubscribe()
            self._closing.wait(RETRY_SECONDS)
        except DataChanged as error:
            self._failure = error
        except OSError as error:
            self._failure = ExploreClusterError(f"cannot read {error.filename}: {error.strerror}")

    def _listen(self, wait: float) -> bool:
        """Take one message, and return whether there was one."""
        with self._store.client() as client:
            if self._subscriber is None:
                self._subscriber = client.pubsub()
                self._subscriber.subscribe(self._channel)
            message = self._subscriber.get_message(timeout=wait)
        if message and message["type"] == "message":
            with contextlib.suppress(ValidationError):
                request = DataRequest.model_validate_json(message["data"])
                self._unread.pop(request.reply_to, None)
                self._requests[request.reply_to] = request
        return message is not None

    def _answer(self, request: DataRequest) -> None:
        source, first = self._sources.get(request.sha256), request.offset
        if source is None or first is None or first < 0:
            return
        for offset in range(first, source.data.size, PIECE_BYTES)[:PIECES_A_REQUEST]:
            piece = OFFSET.pack(offset) + source.read(offset)
            with self._store.client() as client:
                if not client.publish(request.reply_to, piece):  # The node has gone.
                    return
        self._unread[request.reply_to] = time.monotonic()

    def _unsubscribe(self) -> None:
        if self._subscriber is not None:
            self._subscriber.close()
            self._subscriber = None
