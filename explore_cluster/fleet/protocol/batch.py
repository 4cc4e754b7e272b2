"""Shared memory in which a runner leaves the results of a batch, one by one.

Writing to it costs no system call, and the slot can read it even while the runner hangs or after
it has crashed. So the slot always knows which units have finished, and which one is running.
"""

import mmap
import struct
from collections.abc import Iterator

SIZE = 2**20
_USED = struct.Struct("!II")  # results, and their bytes
_ENTRY = struct.Struct("!dI")  # a result's seconds, and the length of the body that follows


class BatchBuffer:
    def __init__(self, descriptor: int) -> None:
        self._memory = mmap.mmap(descriptor, SIZE)

    def wipe(self) -> None:
        self._memory[: _USED.size] = _USED.pack(0, 0)

    def add(self, seconds: float, body: bytes) -> bool:
        """Returns False if there is no room."""
        count, used = _USED.unpack_from(self._memory)
        entry, start = _ENTRY.pack(seconds, len(body)) + body, _USED.size + used
        if start + len(entry) > SIZE:
            return False
        self._memory[start : start + len(entry)] = entry
        self._memory[: _USED.size] = _USED.pack(count + 1, used + len(entry))
        return True

    def read(self) -> tuple[int, bytes]:
        """How many results there are, and those results, for `split`."""
        count, used = _USED.unpack(self._memory[: _USED.size])
        return count, self._memory[_USED.size : _USED.size + used]


def split(results: bytes) -> Iterator[tuple[float, bytes]]:
    """The seconds and the body of each result."""
    end = 0
    while end < len(results):
        seconds, length = _ENTRY.unpack_from(results, end)
        end += _ENTRY.size + length
        yield seconds, results[end - length : end]
