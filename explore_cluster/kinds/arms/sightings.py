"""What one epoch saw of each finding: a distinct flag, hang, crash or error.

They are counted at the boundary and kept in the head of the epoch's file, so that a summary need
not read the records.
"""

import hashlib
import re
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath
from typing import Literal, NamedTuple

from pydantic_core import to_json

from explore_cluster.base.stacks import frames_of
from explore_cluster.kinds.arms.origins import job_of, member_of
from explore_cluster.kinds.arms.records import Record, UnitEntry
from explore_cluster.runs.storage.directory import RunDirectory

_MOST_IN_A_HEAD = 500
# Numbers, and text in quotes, which usually come from the input. The last quote may be cut off.
_PARTICULARS = re.compile(r"""0x[0-9a-f]+|\d+|(?<!\w)b?(['"])(?>(?:\\.|(?!\1)[^\\])*)(?:\1|\\?$)""")

FindingKind = Literal["crashed", "timeout", "adapter_error", "flag"]


class Symptom(NamedTuple):
    kind: FindingKind
    name: str
    family: str
    where: str | None = None
    """The function and file in which an error was raised, or a runner crashed."""

    def signature(self) -> "Symptom":
        """What the records of one finding have in common."""
        if self.kind == "flag":
            return self
        error, colon, message = self.name.partition(":")
        return self._replace(name=error + colon + _PARTICULARS.sub("_", message))

    def id(self) -> str:
        """Names the finding in the viewer's URLs, however the run goes on."""
        return f"finding-{hashlib.sha256(to_json(self.signature())).hexdigest()[:12]}"


class Specimen(NamedTuple):
    """One record of an epoch."""

    size: int
    """Bytes of its item and of the adapter's own fields, as JSON."""
    position: int
    number: int
    """Among its unit's records."""


class Sighting(NamedTuple):
    symptom: Symptom
    records: int
    first: Specimen
    smallest: Specimen


def sightings_of(directory: RunDirectory, entries: Iterable[UnitEntry]) -> list[Sighting]:
    found: dict[Symptom, Sighting] = {}
    for position, entry in enumerate(entries):
        job = None
        for number, record in enumerate(entry.records):
            if not (record.weighted_flags or record.adapter_error):
                continue
            job = job or job_of(directory, entry)
            item = member_of(job, record).item if job else entry.refused_item
            specimen = Specimen(len(to_json([item, record.private])), position, number)
            for symptom in symptoms_of(entry, record):
                key = symptom.signature()
                first, records, earliest, least = found.get(key) or (symptom, 0, specimen, specimen)
                found[key] = Sighting(first, records + 1, earliest, min(least, specimen))
    return list(found.values())


def sightings_for_head(
    directory: RunDirectory, entries: Iterable[UnitEntry]
) -> list[Sighting] | None:
    """None if they are too many, as every reader of the run parses each head."""
    found = sightings_of(directory, entries)
    return found if len(found) <= _MOST_IN_A_HEAD else None


def symptoms_of(entry: UnitEntry, record: Record) -> Iterator[Symptom]:
    yield from (Symptom("flag", flag, record.family) for flag in record.weighted_flags)
    status, error = record.execution_status, record.adapter_error
    if error and status != "ok" and status != "skipped":
        name = f"{error.type}: {error.message}".removesuffix(": ")
        # A hang is stopped at any point of its loop, so its stack tells none from another.
        yield Symptom(status, name, record.family, None if status == "timeout" else _where(entry))


def _where(entry: UnitEntry) -> str | None:
    """Without the folder or line, so that it is the same on every node and after an edit."""
    frames = frames_of(entry.traceback or "")
    if not frames or sum(record.failed for record in entry.records) > 1:
        return None
    return f"{frames[-1].function} in {PurePosixPath(frames[-1].file).name}"
