"""Waiting on Redis's streams in short turns, without asking Redis again in each."""

import time
from collections.abc import Callable, Mapping
from typing import Any

import redis

from explore_cluster.fleet.store.address import SOCKET_TIMEOUT
from explore_cluster.fleet.store.connection import Store

_BLOCK_SECONDS = 1

Entry = tuple[bytes, dict[bytes, bytes]]


class StreamReader:
    """For one thread. A read that finds nothing stays open, and the next one takes it over.

    A demoted server goes on answering reads. So it connects afresh whenever `generation`, which
    must come from a connection that writes, has changed.
    """

    def __init__(self, store: Store, generation: Callable[[], object]) -> None:
        self._store, self._generation, self._connected_in = store, generation, generation()
        with store.client() as client:
            self._connection: Any = client.connection_pool.make_connection()
        self._unanswered: tuple[object, ...] | None = None
        self._give_up = 0.0

    def read(self, cursors: Mapping[str, bytes], count: int, wait: float) -> dict[str, list[Entry]]:
        """Up to `count` entries after each stream's cursor. With no `wait`, as they are now."""
        block = ("BLOCK", _BLOCK_SECONDS * 1000) if wait else ()
        command = ("XREAD", *block, "COUNT", count, "STREAMS", *cursors, *cursors.values())
        if (generation := self._generation()) != self._connected_in:
            self.close()
            self._connected_in = generation
        with self._store.client():
            try:
                streams = self._ask(command, wait)
            except BaseException:
                self.close()
                raise
        return {
            stream.decode(): [(at, dict(zip(f[::2], f[1::2], strict=True))) for at, f in entries]
            for stream, entries in streams or ()
        }

    def close(self) -> None:
        self._connection.disconnect()
        self._unanswered = None

    def _ask(self, command: tuple[object, ...], wait: float) -> Any:
        if self._unanswered != command:
            if self._unanswered:  # Only hanging up withdraws it.
                self.close()
            self._connection.send_command(*command)
            self._unanswered = command
            self._give_up = time.monotonic() + _BLOCK_SECONDS + SOCKET_TIMEOUT
        if wait and not self._connection.can_read(wait):
            if time.monotonic() > self._give_up:
                raise redis.TimeoutError("Timeout reading from socket")
            return None
        self._unanswered = None
        return self._connection.read_response()
