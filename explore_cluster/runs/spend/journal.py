"""`accounting.jsonl`: what a run has reserved and spent, one entry a line, only ever added to."""

import re
import zlib
from collections.abc import Callable, Sequence
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from explore_cluster.base.files import append_durably
from explore_cluster.fleet.protocol.units import Sender
from explore_cluster.runs.caps import CallKind, Tokens
from explore_cluster.runs.spend.reservations import Account, Reservation
from explore_cluster.runs.storage.directory import damaged, reading
from explore_cluster.runs.storage.manifest import now

JOURNAL = "accounting.jsonl"
_LINE = re.compile(rb'(\{.*),"crc32":"([0-9a-f]{8})"\}\n')


class SpendChange(BaseModel):
    """What one journal entry adds to the totals. `caps.Figures` says what the fields mean."""

    cost_usd: Decimal = Decimal(0)
    calls: int = 0
    unpriced_calls: int = 0
    refused_calls: int = 0
    scripted_calls: int = 0
    open_calls: int = 0
    tokens: Tokens = Field(default_factory=Tokens)
    reserved_usd: Decimal = Decimal(0)
    reserved_tokens: int = 0
    scoring_cells: int = 0

    def add(self, other: "SpendChange") -> None:
        for mine, theirs in [(vars(self), vars(other)), (vars(self.tokens), vars(other.tokens))]:
            for name, amount in theirs.items():
                if name != "tokens" and amount:
                    mine[name] += amount


class JournalEntry(BaseModel):
    number: int = 0
    """Its place in the journal, from 1, so that a missing line shows."""
    id: str
    """Entries with one id count once. Settling and abandoning an attempt share an id, so only the
    first of the two counts."""
    step: Literal["reserve", "settle", "abandon", "deny", "count"]
    at: datetime
    account: Account
    kind: CallKind | None = None
    change: SpendChange
    attempt: str | None = None
    reservation: Reservation | None = None
    grant: Sender | None = None
    """The grant of the unit that holds the reservation, or None if the coordinator holds it."""
    response_id: str | None = None

    @classmethod
    def about(
        cls, reservation: Reservation, step: str, change: SpendChange, /, **more: object
    ) -> "JournalEntry":
        stage = "close" if step in ("settle", "abandon") else step
        fields = {"id": f"{reservation.attempt}:{stage}", "step": step, "at": now()}
        whose = {"account": reservation.account, "kind": reservation.kind}
        return cls.model_validate(fields | whose | {"change": change} | more)


def read_journal(path: Path, known: int, fold: Callable[[JournalEntry], object]) -> int:
    """Give `fold` each entry once, and return the journal's length without a half-written last
    line.

    `known` is how many entries the manifest has counted. Any other damage raises `DamagedRunError`.
    """
    if not (known or path.exists()):
        return 0
    length, ids = 0, set[str]()
    with reading(path), path.open("rb") as file:
        for place, line in enumerate(file, 1):
            if not line.endswith(b"\n"):
                break
            parts = _LINE.fullmatch(line)
            if parts is None or zlib.crc32(parts[1]) != int(parts[2], 16):
                raise damaged(path, f"is damaged in line {place}")
            entry = JournalEntry.model_validate_json(line)
            if entry.id not in ids:
                ids.add(entry.id)
                if entry.number != len(ids):
                    raise damaged(path, f"lacks an entry before line {place}")
                fold(entry)
            length += len(line)
    if len(ids) < known:
        raise damaged(path, f"has {len(ids)} whole entries, but the manifest has counted {known}")
    return length


def append_to_journal(path: Path, entries: Sequence[JournalEntry]) -> None:
    """Append entries, and return once they are on disk. After an error, append nothing more."""
    if entries[0].number > 1 and not path.exists():
        raise damaged(path, "was removed while the run went on")
    bodies = (e.model_dump_json(exclude_defaults=True).encode().removesuffix(b"}") for e in entries)
    append_durably(path, (b'%s,"crc32":"%08x"}\n' % (body, zlib.crc32(body)) for body in bodies))
