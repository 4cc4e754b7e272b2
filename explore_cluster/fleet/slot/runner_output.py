"""What runners print. It goes to the node's log, up to a limit, so that it cannot fill a disk.

The end of what each unit printed is also kept, for the run's `keep_output` and for tracebacks.
"""

import contextlib
import logging
import os
import select
import threading
from typing import BinaryIO

from explore_cluster.fleet.protocol.messages import OUTPUT_MARK

MAX_LOGGED_MIB = 16
"""For each run on a node. Its slots share that equally."""
KEPT_BYTES = 16 * 1024
"""Of each unit."""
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
        self._unlogged = self._of_unit = b""
        self._left_out = 0
        self.has_printed = False
        self._lock = threading.Lock()
        threading.Thread(target=self._copy_until_closed, daemon=True).start()

    def of_unit(self) -> str:
        """What has been printed since `begin_unit`."""
        with self._lock:
            self._copy()
            cut = f"[{self._left_out:,} earlier bytes are not kept]\n" if self._left_out else ""
            return cut + self._of_unit.decode(errors="replace")

    def begin_unit(self) -> None:
        with self._lock:
            self._copy()
            self._of_unit, self._left_out = b"", 0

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
        if not printed:
            return False
        *earlier, latest = printed.split(OUTPUT_MARK)
        if earlier:
            printed, self._of_unit, self._left_out = b"".join([*earlier, latest]), b"", 0
        self._left_out += max(0, len(self._of_unit) + len(latest) - KEPT_BYTES)
        self._of_unit, self.has_printed = (self._of_unit + latest[-KEPT_BYTES:])[-KEPT_BYTES:], True
        logged = printed[: self._room]
        self._room -= len(logged)
        self._unlogged = (self._unlogged + printed[len(logged) :][-_TAIL_BYTES:])[-_TAIL_BYTES:]
        if logged:
            with contextlib.suppress(OSError), open(2, "wb", closefd=False) as node_log:
                node_log.write(logged + b"\n" * (not self._room))
            if not self._room:
                log.warning("a run has printed too much, so the rest of its output is dropped")
        return True
