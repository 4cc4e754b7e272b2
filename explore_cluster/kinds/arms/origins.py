"""Where a record came from: its unit's id, its item and its seed.

An entry keeps its unit's job. A sweep runs the same items in every epoch, so a large one is kept
only once, in `items/` under its hash.
"""

import hashlib
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from pydantic_core import from_json, to_json

from explore_cluster.base.files import write_atomically
from explore_cluster.kinds.arms.items import JOB, Identity, ItemJob, JobMember
from explore_cluster.kinds.arms.records import Record, UnitEntry
from explore_cluster.runs.storage.directory import RunDirectory
from explore_cluster.runs.storage.seals import check_seal

_LARGEST_JOB = 16 * 2**10
_UNIT_ID = re.compile(r"(.+)/([0-9]{1,9})/([0-9]{1,9})/([0-9]{1,9})")


class UnitId(NamedTuple):
    arm_key: str
    replicate: int
    epoch: int
    position: int
    """In the epoch's fold order, from 0."""

    def __str__(self) -> str:
        return "/".join(map(str, self))

    @classmethod
    def parse(cls, text: str) -> "UnitId | None":
        parts = _UNIT_ID.fullmatch(text)
        return cls(parts[1], *map(int, parts.groups()[1:])) if parts else None


def set_large_items_aside(directory: RunDirectory, entries: Iterable[UnitEntry]) -> None:
    for entry in entries:
        if entry.job and len(entry.job) > _LARGEST_JOB:
            job, entry.item_files = JOB.validate_json(entry.job), []
            for member in job.members:
                content, member.item = to_json(member.item), {}
                entry.item_files.append(hashlib.sha256(content).hexdigest())
                if not (path := directory / _item_file(entry.item_files[-1])).exists():
                    write_atomically(path, content)
            entry.job = job.encoded()


def job_of(directory: RunDirectory, entry: UnitEntry) -> ItemJob | None:
    """None for an item that was refused, and in epochs that were stored before jobs were."""
    if entry.job is None:
        return None
    job = JOB.validate_json(entry.job)
    for member, digest in zip(job.members, entry.item_files or (), strict=False):
        check_item_file(directory, digest)
        member.item = from_json((directory / _item_file(digest)).read_bytes())
    return job


def check_item_file(directory: RunDirectory, digest: str) -> None:
    check_seal(directory / _item_file(digest), digest)


def member_of(job: ItemJob, record: Record) -> JobMember:
    """The member that a record is of. A record of a whole group is its seed's."""
    named = (m for m in job.members[1:] if Identity.of(m.item).item_id == record.item_id)
    return next(named, job.members[0])


def exported(unit: UnitId, entry: UnitEntry) -> Iterator[dict[str, Any]]:
    """An entry's records as `export` prints them."""
    place = {"arm_key": unit.arm_key, "replicate": unit.replicate, "epoch": unit.epoch}
    ran = {"node": entry.node, "attempt": entry.attempt}
    return (place | record.exported() | place | ran for record in entry.records)


def with_origins(
    directory: RunDirectory, unit: UnitId, entry: UnitEntry
) -> Iterator[dict[str, Any]]:
    """The same, as `export --with-items` prints them."""
    job = job_of(directory, entry)
    for record, row in zip(entry.records, exported(unit, entry), strict=True):
        member = job and member_of(job, record)
        item, seed = (member.item, member.seed) if member else (entry.refused_item, None)
        yield row | {"origin": {"id": str(unit), "item": item, "seed": seed}}


def _item_file(digest: str) -> str:
    return f"items/{digest}.json"
