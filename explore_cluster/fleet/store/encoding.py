"""Units as the `submit` operation takes them, and results and pieces as streams hold them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from pydantic import BaseModel
from pydantic_core import to_json

from explore_cluster.fleet.protocol import batch
from explore_cluster.fleet.protocol.resources import Resources
from explore_cluster.fleet.protocol.units import Result, Unit
from explore_cluster.fleet.store.blobs import Piece

# One call carries at most this much, so that it never holds Redis for long.
_UNITS_A_CALL = 250
_BYTES_A_CALL = 2**20

Submission = tuple[list[bytes], dict[str, object]]


class _BatchHeader(BaseModel):
    positions: list[int]
    node: str
    began: int


def submissions(units: Mapping[int, Unit], resources: Resources) -> Iterator[Submission]:
    """The byte strings and arguments of each call. Even an empty one states the plan's options."""
    part: list[tuple[int, Unit]] = []
    size = 0
    for entry in sorted(units.items(), key=lambda entry: -entry[1].priority):
        if len(part) >= _UNITS_A_CALL or size >= _BYTES_A_CALL:
            yield _submission(part, resources)
            part, size = [], 0
        part.append(entry)
        size += len(entry[1].payload)
    yield _submission(part, resources)


def results_in(entry: Mapping[bytes, bytes]) -> Iterator[Result]:
    if b"about" in entry:
        result = Result.model_validate_json(entry[b"about"])
        result.body = entry[b"body"]
        yield result
        return
    header, offset = _BatchHeader.model_validate_json(entry[b"batch"]), 0.0
    for position, (seconds, body) in zip(
        header.positions, batch.split(entry[b"body"]), strict=True
    ):
        began, offset = header.began + int(offset * 1000), offset + seconds
        yield Result(
            status="ok",
            seconds=seconds,
            position=position,
            node=header.node,
            began=began,
            body=body,
        )


def piece_in(entry: bytes, fields: Mapping[bytes, bytes]) -> Piece:
    named = {name.decode(): value for name, value in fields.items()}
    return Piece.model_validate(named | {"entry": entry})


def _submission(units: Sequence[tuple[int, Unit]], resources: Resources) -> Submission:
    content: list[bytes] = []
    groups, usual = defaultdict(list), resources.needs().encoded()
    for index, (position, unit) in enumerate(units, 1):
        needs = resources.needs(unit.resources).encoded() if unit.resources else usual
        batchable = batch.batchable(unit)
        about = {"position": position, "label": unit.label, "timeout": unit.timeout, "attempt": 1}
        about |= {"queue": unit.queue, "keys": unit.keys, "batchable": batchable, "needs": needs}
        content += to_json(about), unit.payload.encode()
        groups[unit.queue, needs, tuple(unit.keys), batchable].append(index)
    return content, {
        "positions": [str(position) for position, _ in units],
        "groups": [
            {"queue": queue, "needs": needs, "keys": keys, "batchable": batchable, "indices": at}
            for (queue, needs, keys, batchable), at in groups.items()
        ],
    }
