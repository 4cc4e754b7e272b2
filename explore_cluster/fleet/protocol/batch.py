"""Batches: running many tiny units under one grant, so that each costs no call to Redis.

A slot whose last unit was tiny asks for a batch (`request_after`). The script gives it several
units that are `batchable`, and the runner takes them in turn (`run_in_runner`), for `SECONDS` at
most. It leaves each result in shared memory (`BatchBuffer`), which costs no system call, and which
the slot can read even while the runner hangs or after it has crashed. So the slot always knows
which units have finished, and which one is running. If that one is slow, fails or makes a request,
it goes on under a grant of its own. The units behind it then wait again, and their keys are freed.

After a unit that was short but not tiny, a slot asks only for a *chain*: a batch of units that
share a key. Those would run one after another anyway, and so that key needs no hand-over.
"""

import contextlib
import io
import mmap
import os
import struct
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from explore_cluster.fleet.protocol.handlers import Attempt
from explore_cluster.fleet.protocol.messages import OUTPUT_MARK, Assignment
from explore_cluster.fleet.protocol.units import AttemptOutcome, Unit

SECONDS = 0.02
CHAIN_SECONDS = 0.25
SIZE = 2**20
_TINY_UNIT_SECONDS = 0.001
_SHORT_UNIT_SECONDS = 0.05
# A chain is asked for that should fill this share of its time, so that it is seldom cut short.
_CHAIN_SHARE = 0.7
_MOST_UNITS = 500
_MOST_KEYS = 4
# Neither a timeout nor a limit on memory is enforced until a unit has left its batch.
_SHORTEST_TIMEOUT_SECONDS = 1.0
_LARGEST_PAYLOAD = 2**13
_USED = struct.Struct("!II")  # results, and their bytes
_ENTRY = struct.Struct("!dI")  # a result's seconds, and the length of the body that follows


class BatchRequest(NamedTuple):
    size: int
    chain: bool

    @property
    def seconds(self) -> float:
        return CHAIN_SECONDS if self.chain else SECONDS


def batchable(unit: Unit, *, limits_memory: bool) -> bool:
    small = len(unit.payload) <= _LARGEST_PAYLOAD and len(unit.keys) <= _MOST_KEYS
    return small and unit.timeout >= _SHORTEST_TIMEOUT_SECONDS and not limits_memory


def request_after(pace: float) -> BatchRequest | None:
    """What to ask for after units that took `pace` seconds each."""
    if not 0 < pace < _SHORT_UNIT_SECONDS:
        return None
    if pace < _TINY_UNIT_SECONDS:
        return BatchRequest(min(_MOST_UNITS, int(SECONDS / pace)), chain=False)
    return BatchRequest(int(_CHAIN_SHARE * CHAIN_SECONDS / pace), chain=True)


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


def run_in_runner(
    run: Callable[[], tuple[AttemptOutcome, bytes]],
    attempt: Attempt,
    assignment: Assignment,
    buffer: BatchBuffer,
) -> tuple[AttemptOutcome, bytes]:
    """Point `attempt` at each unit in turn, and `run` it.

    A unit that is more than a plain success ends the batch, and its outcome is returned.
    """
    payloads = io.BytesIO(attempt.payload)
    for length in assignment.batch:
        attempt.payload = payloads.read(length)
        if assignment.marks_output:
            with contextlib.suppress(OSError):
                os.write(2, OUTPUT_MARK)
        outcome, body = run()
        plain = outcome.status == "ok" and not (
            outcome.files or outcome.retires or attempt.requester.used
        )
        if not (plain and buffer.add(outcome.seconds, body)):
            return outcome, body
        # The clock is read after the buffer is written. So a slot that reads the buffer after
        # `until` knows the last unit that may still start.
        if time.monotonic() >= assignment.until:
            break
        attempt.fence += 1
    return AttemptOutcome(status="ok", ends_batch=True), b""


def split(results: bytes) -> Iterator[tuple[float, bytes]]:
    """The seconds and the body of each result."""
    end = 0
    while end < len(results):
        seconds, length = _ENTRY.unpack_from(results, end)
        end += _ENTRY.size + length
        yield seconds, results[end - length : end]
