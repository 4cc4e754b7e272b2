"""A scorer's result before it is cut to size, and conversions of the values in it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import SupportsFloat


class ScorerBroken(Exception):
    """The scorer cannot work on this node, so the failure says nothing about the candidate."""


@dataclass
class Score:
    reward: float
    metrics: dict[str, float] = field(default_factory=dict)
    feedback: str = ""
    artifacts: dict[str, bytes] = field(default_factory=dict)


def as_number(value: object) -> float | None:
    """A number of any type, or an array of one, as a float that may not be finite. Else None."""
    if hasattr(value, "tolist"):
        value = value.tolist()
        while isinstance(value, list) and len(value) == 1:
            value = value[0]
    try:
        return float(value) if isinstance(value, SupportsFloat) else None
    except OverflowError:
        return math.inf
    except (TypeError, ValueError):
        return None


def as_text(value: object) -> str:
    if isinstance(value, bytes | bytearray):
        return value.decode(errors="replace")
    return str(value.tolist() if hasattr(value, "tolist") else value)


def as_bytes(artifact: object) -> bytes:
    if isinstance(artifact, bytes | bytearray | memoryview):
        return bytes(artifact)
    return as_text(artifact).encode(errors="backslashreplace")


def numbers_in(metrics: Mapping[str, object]) -> dict[str, float]:
    numbers = {str(name): as_number(value) for name, value in metrics.items()}
    return {name: number for name, number in numbers.items() if number is not None}
