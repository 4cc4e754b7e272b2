"""Shared memory through which a node's heartbeat renews the leases of all its slots at once.

A slot that holds a grant keeps posting a proof of that. The supervisor takes the fresh proofs to
Redis, and posts which were renewed. A frozen slot posts none, so its lease runs out while its node
lives. A slot that hears nothing back calls Redis itself.
"""

import json
import mmap
import struct
import zlib
from pathlib import Path
from typing import NamedTuple

_RECORD_BYTES = 512
_HEADER = struct.Struct("!IH")  # A checksum shows a record that was read while it was written.


class Proof(NamedTuple):
    unit: str
    token: str
    claimant: str
    at: float
    """Monotonic time."""
    renewed: bool = False
    """In an answer: the lease now counts from `at`."""


class LeaseBoard:
    def __init__(self, path: Path) -> None:
        with path.open("r+b") as file:
            self._memory = mmap.mmap(file.fileno(), 0)
        self.slots = len(self._memory) // (2 * _RECORD_BYTES)

    @classmethod
    def create(cls, path: Path, slots: int) -> "LeaseBoard":
        path.unlink(missing_ok=True)
        path.write_bytes(bytes(2 * _RECORD_BYTES * slots))
        return cls(path)

    def prove(self, slot: int, proof: Proof) -> None:
        self._write(2 * slot, proof)

    def proof(self, slot: int) -> Proof | None:
        return self._read(2 * slot)

    def answer(self, slot: int, proof: Proof) -> None:
        self._write(2 * slot + 1, proof)

    def answer_for(self, slot: int) -> Proof | None:
        return self._read(2 * slot + 1)

    def _write(self, index: int, proof: Proof) -> None:
        content, start = json.dumps(proof).encode(), index * _RECORD_BYTES
        record = _HEADER.pack(zlib.crc32(content), len(content)) + content
        self._memory[start : start + _RECORD_BYTES] = record.ljust(_RECORD_BYTES)

    def _read(self, index: int) -> Proof | None:
        record = self._memory[index * _RECORD_BYTES : (index + 1) * _RECORD_BYTES]
        checksum, length = _HEADER.unpack_from(record)
        content = record[_HEADER.size :][:length]
        return Proof(*json.loads(content)) if length and zlib.crc32(content) == checksum else None
