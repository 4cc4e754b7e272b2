"""What a drill reads of a run: the records that it compares, and each unit's failed attempts."""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple, Self

from pydantic import JsonValue

from explore_cluster.fleet.protocol.units import Setback


class ComparedRecord(NamedTuple):
    place: str
    """Which record this is, in words for a message."""
    fields: dict[str, JsonValue]

    @classmethod
    def of(cls, place: str, row: Mapping[str, JsonValue], ignored: Collection[str]) -> Self:
        """A row of `export`, without the fields that tell where it ran and how long it took."""
        return cls(place, {name: value for name, value in row.items() if name not in ignored})


class ComparedTrack(NamedTuple):
    records: Iterable[ComparedRecord]
    limited: bool
    """Time or a cap stopped the track, so another run may have got further."""


class UnitSetbacks(NamedTuple):
    setbacks: list[Setback]
    began: int | None = None
    """When the attempt that counts began, if the run keeps that."""
