"""Units as the `submit` operation takes them, and results and pieces as streams hold them."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from pydantic import BaseModel
from pydantic_core import to_json

from explore_cluster.fleet.protocol import batch
from explore_cluster.fleet.protocol.resources import Resources
from explore_cluster.fleet.protocol.units import Result, Unit
from explore_cluster.fleet.store.blobs import Piece

# One call carries at most this much, so that it never holds Redis for long.
_UNITS_A_CALL = 250
_BYTES_A_CALL = 2**20
# Keys that fewer units of a plan share than this are not worth a group of their own.
_SHORTEST_GROUP = 16

Submission = tuple[list[bytes], dict[str, object]]


class _BatchHeader(BaseModel):
    positions: list[int]
    node: str
    began: int


def submissions(units: Mapping[int, Unit], resources: Resources) -> Iterator[Submission]:
    """The byte strings and arguments of each call. Even an empty one states the plan's options."""
    ordered = sorted(units.items(), key=lambda entry: -entry[1].priority)
    counts = Counter(tuple(unit.keys) for unit in units.values() if unit.keys)
    rare = {keys for keys, count in counts.items() if count < _SHORTEST_GROUP}
    loose = rare if len(rare) >= _SHORTEST_GROUP else set()
    start = size = 0
    for index, (_, unit) in enumerate(ordered):
        if index - start >= _UNITS_A_CALL or size >= _BYTES_A_CALL:
            yield _submission(ordered[start:index], resources, loose)
            start, size = index, 0
        size += len(unit.payload)
    yield _submission(ordered[start:], resources, loose)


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


def _submission(
    units: Sequence[tuple[int, Unit]], resources: Resources, loose: Collection[tuple[str, ...]]
) -> Submission:
    """Units whose keys are in `loose` begin in a loose group: see lua/waiting.lua."""
    content: list[bytes] = []
    groups: dict[tuple[str, str, tuple[str, ...] | None, bool], list[int]] = defaultdict(list)
    usual = resources.needs()
    usual_text = usual.encoded()
    for index, (position, unit) in enumerate(units, 1):
        needs = resources.needs(unit.resources) if unit.resources else usual
        text, keys = usual_text if needs is usual else needs.encoded(), tuple(unit.keys)
        batchable = batch.batchable(unit, limits_memory=needs.memory_mib > 0)
        about = {
            "position": position,
            "label": unit.label,
            "timeout": unit.timeout,
            "attempt": 1,
            "queue": unit.queue,
            "keys": keys,
            "batchable": batchable,
            "needs": text,
        }
        content += to_json(about), unit.payload.encode()
        groups[unit.queue, text, None if batchable and keys in loose else keys, batchable].append(
            index
        )
    return content, {
        "positions": [str(position) for position, _ in units],
        "groups": [
            {"queue": queue, "needs": text, "batchable": batchable, "indices": at}
            | {"keys": own or (), "loose": own is None}
            for (queue, text, own, batchable), at in groups.items()
        ],
    }
