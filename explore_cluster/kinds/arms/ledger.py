"""The novelty ledger: what a replicate has seen so far, and the credit that each record earns.

A claim is a ledger key for one observation key or one flag. Only its first sighting is novel.
"""

import functools
import hashlib
import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

from explore_cluster.fleet.client.run_lease import RunLease
from explore_cluster.kinds.arms.records import Record, UnitEntry

_LONGEST_CLAIM = 80  # A longer one is hashed, so that memory follows the number of keys.
_BUCKETS = 2**14
_SEPARATOR = b"\xff"  # UTF-8 has no such byte.


class Ledger(Protocol):
    def first_seen(self, claims: dict[str, str]) -> set[str]:
        """Add claims, each with the place where it was seen, and return those that are new."""


@dataclass(frozen=True, slots=True)
class RouterSample:
    """One observation for the router: a record, or a whole episode group."""

    family: str
    raw: float
    novel: float
    minutes: float
    accepted: int
    judged: int
    """How many records could have been accepted: a group's suffixes, if it has any."""
    infra_error: bool


@dataclass(frozen=True)
class Credit:
    """What an epoch earned: its samples for the router, and its count of new keys."""

    samples: list[RouterSample]
    new_keys: int


def credit(
    ledger: Ledger, epoch: int, entries: Sequence[UnitEntry], *, for_router: bool = True
) -> Credit:
    """Set each record's raw and novel value, in fold order. Only a router needs the samples."""
    fresh = ledger.first_seen(claims_of(epoch, entries))
    samples, new_keys = [], 0
    for entry in entries:
        for records in _sample_groups(entry):
            keys = 0
            for record in records:
                keys += _credit_record(record, fresh)
            if for_router:
                samples.append(_router_sample(records, keys, fresh))
            new_keys += keys
    return Credit(samples, new_keys)


def claims_of(epoch: int, entries: Iterable[UnitEntry]) -> dict[str, str]:
    """The epoch's claims, each with the `epoch:position` at which it first appears."""
    claims: dict[str, str] = {}
    for position, entry in enumerate(entries):
        place = f"{epoch}:{position}"
        for records in _sample_groups(entry):
            for record in records:
                for key in record.observation_keys:
                    claims.setdefault(_key_claim(key), place)
                for flag in record.weighted_flags:
                    claims.setdefault(_flag_claim("f", record.family, flag), place)
                    claims.setdefault(_flag_claim("p", records[0].family, flag), place)
    return claims


class RedisLedger:
    """A ledger in a Redis table. If Redis loses any of it, it is rebuilt from `past`, which gives
    the claims of every folded epoch."""

    def __init__(self, lease: RunLease, table: str, past: Callable[[], Iterable[dict[str, str]]]):
        self._lease, self._table, self._past = lease, table, past
        # Unknown at first: a dead coordinator may have left claims of an epoch it never finished.
        self._size: int | None = None

    def first_seen(self, claims: dict[str, str]) -> set[str]:
        while (fresh := self._extend(claims)) is None:
            self._rebuild()
        return fresh

    def discard(self) -> None:
        self._lease.forget(self._table)
        self._size = None

    def _extend(self, claims: dict[str, str]) -> set[str] | None:
        """Add claims and return the new ones, or None if the table's size shows that it is
        stale."""
        if self._size is None:
            return None
        firsts, size = self._lease.remember(self._table, list(claims.items()))
        if size != self._size + sum(firsts):
            self._size = None
            return None
        self._size = size
        return {claim for claim, first in zip(claims, firsts, strict=True) if first}

    def _rebuild(self) -> None:
        self.discard()
        self._size = 0
        for claims in self._past():
            if self._extend(claims) is None:
                return


class MemoryLedger:
    """A ledger in memory, against which `verify` checks what Redis decided.

    A set would spend about 100 bytes on each claim besides its text. So the claims are kept whole
    but end to end, in buckets by their hash, and cost one byte each.
    """

    def __init__(self) -> None:
        self._buckets: defaultdict[int, bytearray] = defaultdict(lambda: bytearray(_SEPARATOR))

    def first_seen(self, claims: dict[str, str]) -> set[str]:
        fresh = set()
        for claim in claims:
            bucket = self._buckets[hash(claim) % _BUCKETS]
            ended = claim.encode(errors="surrogatepass") + _SEPARATOR
            if _SEPARATOR + ended not in bucket:
                bucket += ended
                fresh.add(claim)
        return fresh


def total(values: Iterable[float]) -> float:
    """Added from left to right. The last bit of `sum` depends on the version of Python."""
    return functools.reduce(operator.add, values, 0.0)


def _credit_record(record: Record, fresh: set[str]) -> int:
    """Set a record's values and remove its claims from `fresh`. Returns its count of new keys."""
    before, flags = len(fresh), record.weighted_flags
    fresh.difference_update(map(_key_claim, record.observation_keys))
    keys = before - len(fresh)
    raw, novel = float(len(record.observation_keys)), float(keys)
    if flags:
        raw += total(flags.values())
        novel = total([keys, *_take_flags("f", record.family, flags, fresh)])
    record.raw_value, record.novel_value = raw, novel
    return keys


def _take_flags(kind: str, family: str, flags: dict[str, float], fresh: set[str]) -> list[float]:
    """Remove the flags' claims from `fresh`, and return the weights of those that were there."""
    weights = []
    for flag, weight in flags.items():
        if (claim := _flag_claim(kind, family, flag)) in fresh:
            fresh.remove(claim)
            weights.append(weight)
    return weights


def _sample_groups(entry: UnitEntry) -> list[list[Record]]:
    """An entry's records, split by router sample: a whole episode group, or one record each."""
    if entry.records[0].execution_group_id is not None:
        return [entry.records]
    return [[record] for record in entry.records if record.execution_status != "skipped"]


def _router_sample(records: list[Record], new_keys: int, fresh: set[str]) -> RouterSample:
    first, flags = records[0], dict[str, float]()
    for record in records:
        for flag, weight in record.weighted_flags.items():
            flags[flag] = max(weight, flags.get(flag, weight))
    grouped = first.execution_group_id is not None
    keys = (
        {key for r in records for key in r.observation_keys} if grouped else first.observation_keys
    )
    new_flags = _take_flags("p", first.family, flags, fresh)
    judged = [record for record in records if record.record_kind == "episode_suffix"] or records
    return RouterSample(
        family=first.family,
        raw=len(keys) + total(flags.values()),
        novel=total([new_keys, *new_flags]),
        minutes=total(record.duration_minutes for record in records),
        accepted=sum(record.accepted for record in judged),
        judged=len(judged),
        infra_error=any(record.retryable_infra_error for record in records),
    )


def _key_claim(key: str) -> str:
    return _shortened("k" + key)


def _flag_claim(kind: str, family: str, flag: str) -> str:
    """A flag's claim. `kind` is "f" for a record's credit, and "p" for a router sample.

    Samples claim flags separately, because a whole episode group counts under one family.
    """
    return _shortened(f"{kind}{len(family)}:{family}{flag}")


def _shortened(claim: str) -> str:
    if len(claim) <= _LONGEST_CLAIM:
        return claim
    return "#" + hashlib.sha256(claim.encode()).hexdigest()
