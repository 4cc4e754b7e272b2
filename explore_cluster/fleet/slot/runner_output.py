"""What runners print. It goes to the node's log, up to a limit, so that it cannot fill a disk."""

import contextlib
import logging
import os
import select
import threading
from typing import BinaryIO

MAX_LOGGED_MIB = 16
"""For each run on a node. Its slots share that equally."""
_TAIL_BYTES = 4096
_READ_BYTES = 2**20  # more than a pipe holds, so that one read empties it

log = logging.getLogger(__name__)


class RunnerOutput:
    """The standard output and error of one slot's runners for one run."""

    def __init__(self, slots: int) -> None:
        self._reader, writer = os.pipe()
        os.set_blocking(self._reader, False)
        self.pipe: BinaryIO = os.fdopen(writer, "wb")
        self._room = MAX_LOGGED_MIB * 2**20 // slots
        self._unlogged = b""
        self._lock = threading.Lock()
        threading.Thread(target=self._copy_until_closed, daemon=True).start()

    def log_tail(self) -> None:
        """Log the end of what the limit has held back, which may say why a runner died."""
        with self._lock:
            self._copy()
            tail, self._unlogged = self._unlogged, b""
        if tail:
            log.warning("a runner's last output", extra={"output": tail.decode(errors="replace")})

    def close(self) -> None:
        self.pipe.close()

    def _copy_until_closed(self) -> None:
        readable = select.poll()
        readable.register(self._reader, select.POLLIN)
        while readable.poll():
            with self._lock:
                if not self._copy():
                    os.close(self._reader)
                    return

    def _copy(self) -> bool:
        """Returns False once nothing can write to the pipe any more."""
        try:
            printed = os.read(self._reader, _READ_BYTES)
        except BlockingIOError:
            return True
        logged = printed[: self._room]
        self._room -= len(logged)
        self._unlogged = (self._unlogged + printed[len(logged) :][-_TAIL_BYTES:])[-_TAIL_BYTES:]
        if logged:
            with contextlib.suppress(OSError), open(2, "wb", closefd=False) as node_log:
                node_log.write(logged + b"\n" * (not self._room))
            if not self._room:
                log.warning("a run has printed too much, so the rest of its output is dropped")
        return bool(printed)
