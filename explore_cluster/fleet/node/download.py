"""Fetching a data set from a run's coordinator, going on from whatever is on disk already."""

import contextlib
import hashlib
import json
import secrets
import time
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from explore_cluster.base.errors import ExploreClusterError
from explore_cluster.fleet.protocol.data import (
    OFFSET,
    PIECE_BYTES,
    PIECES_A_REQUEST,
    DataRequest,
    ListedFile,
    SentData,
    request_channel,
)
from explore_cluster.fleet.store.connection import RETRY_SECONDS, Store, StoreError

_SILENCE_SECONDS = 5.0


class BadData(ExploreClusterError):
    """What came is not what the run described."""


def path_in(entry: Path, data: SentData) -> Path:
    """Where the data set is, in the cache's entry for it."""
    return entry / "files" if data.is_folder else next((entry / "files").iterdir())


class Download:
    """`report` is called often, with the share that is done, and may raise to stop the download."""

    def __init__(
        self, store: Store, run: str, data: SentData, report: Callable[[float], None]
    ) -> None:
        self._store, self._run, self._data, self._report = store, run, data, report
        self._channel = f"{request_channel(run)}:{secrets.token_hex(8)}"
        self._subscriber: Any = None
        self._at = self._asked_until = 0
        """The stream's offset of `_unread`, and the end of what has been requested."""
        self._unread = memoryview(b"")

    def fill(self, entry: Path) -> None:
        data = self._data
        try:
            self._fetch(
                entry / "listing", 0, ListedFile("", data.listing_bytes, data.sha256, False)
            )
            (entry / "files").mkdir(exist_ok=True)
            start = data.listing_bytes
            with (entry / "listing").open("rb") as listing:
                for file in (ListedFile(*json.loads(line)) for line in listing):
                    path = PurePosixPath(file.path)
                    if (
                        path.is_absolute()
                        or ".." in path.parts
                        or not 0 <= file.size <= data.size - start
                    ):
                        raise BadData(f"the listing names the file {file.path!r:.80} wrongly")
                    self._fetch(entry / "files" / path, start, file)
                    start += file.size
        finally:
            with contextlib.suppress(StoreError):
                self._request(None)
            self._unsubscribe()

    def _fetch(self, path: Path, start: int, file: ListedFile) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        for resumed in (True, False) if path.exists() else (False,):
            digest, have = hashlib.sha256(), 0
            if resumed:
                with path.open("rb") as kept:
                    digest, have = hashlib.file_digest(kept, "sha256"), path.stat().st_size
                path.chmod(0o600)
            with path.open("ab") as target:
                for piece in self._read(start + have, start + file.size):
                    digest.update(piece)
                    target.write(piece)
            if digest.hexdigest() == file.sha256:
                path.chmod(0o500 if file.executable else 0o400)  # Other runs will use it too.
                return
            path.unlink()
        raise BadData(f"{file.path or 'the listing'} does not have the hash that the run gave")

    def _read(self, start: int, end: int) -> Iterator[memoryview]:
        self._report(start / max(1, self._data.size))
        if start != self._at and start < end:
            self._at, self._asked_until, self._unread = start, start, memoryview(b"")
        while start < end:
            self._unread = self._unread or self._next_piece()
            piece, self._unread = self._unread[: end - start], self._unread[end - start :]
            self._at = start = start + len(piece)
            yield piece

    def _next_piece(self) -> memoryview:
        """The piece at `_at`. It waits out any outage of Redis or of the coordinator."""
        ask_again = time.monotonic() + _SILENCE_SECONDS
        while True:
            self._report(self._at / self._data.size)
            try:
                if self._at >= self._asked_until or time.monotonic() > ask_again:
                    heard = self._request(self._at)
                    ask_again = time.monotonic() + (_SILENCE_SECONDS if heard else RETRY_SECONDS)
                    self._asked_until = self._at + PIECES_A_REQUEST * PIECE_BYTES
                with self._store.client():
                    message = self._subscriber.get_message(timeout=RETRY_SECONDS)
            except StoreError:
                self._unsubscribe()
                time.sleep(RETRY_SECONDS)
                continue
            if message and message["type"] == "message":
                content = memoryview(message["data"])
                if content[: OFFSET.size] == OFFSET.pack(self._at):
                    return content[OFFSET.size :]

    def _request(self, offset: int | None) -> bool:
        """Returns whether a coordinator was listening."""
        request = DataRequest(reply_to=self._channel, sha256=self._data.sha256, offset=offset)
        with self._store.client() as client:
            if self._subscriber is None and offset is not None:
                self._subscriber = client.pubsub()
                self._subscriber.subscribe(self._channel)
                self._subscriber.get_message(timeout=_SILENCE_SECONDS)  # its confirmation
            return bool(client.publish(request_channel(self._run), request.model_dump_json()))

    def _unsubscribe(self) -> None:
        if self._subscriber is not None:
            self._subscriber.close()
        self._subscriber, self._asked_until = None, 0
