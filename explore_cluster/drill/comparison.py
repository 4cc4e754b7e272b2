"""Whether two runs of one experiment have the same records, as far as they can be compared."""

import itertools

from pydantic import BaseModel

from explore_cluster.reports.drill_records import ComparedRecord
from explore_cluster.reports.readers import reader_of
from explore_cluster.runs.storage.directory import RunDirectory


class Difference(BaseModel):
    place: str
    """Which record, in words."""
    fields: list[str]
    """Empty if only one of the runs has the record there."""


class RunComparison(BaseModel):
    records: int = 0
    """Those that were found equal."""
    limited: bool = False
    """Time or a cap stopped a track, so only what both runs completed counts."""
    difference: Difference | None = None
    """The first, in fold order."""


def compare_runs(one: RunDirectory, other: RunDirectory) -> RunComparison:
    comparison = RunComparison()
    for ours, theirs in zip(
        reader_of(one).compared_tracks(), reader_of(other).compared_tracks(), strict=True
    ):
        limited = ours.limited or theirs.limited
        comparison.limited |= limited
        for pair in itertools.zip_longest(ours.records, theirs.records):
            if limited and None in pair:
                break
            if pair[0] != pair[1]:
                comparison.difference = _difference(*filter(None, pair))
                return comparison
            comparison.records += 1
    return comparison


def _difference(one: ComparedRecord, other: ComparedRecord | None = None) -> Difference:
    if other is None or other.place != one.place:
        return Difference(place=one.place, fields=[])
    ours, theirs = one.fields, other.fields
    names = [name for name in ours | theirs if ours.get(name, ...) != theirs.get(name, ...)]
    return Difference(place=one.place, fields=sorted(names))
