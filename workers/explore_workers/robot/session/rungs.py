"""The `rung` option, R0 to R4, which sets the skills that a model is given.

Each skill belongs to one layer, and a rung is a set of layers.
"""

from typing import Literal

Layer = Literal["primitive", "composite", "analytic", "learned", "reactive"]

LAYERS: dict[str, tuple[Layer, ...]] = {
    "R0": ("primitive",),
    "R1": ("primitive", "composite", "learned"),
    "R2": ("primitive", "composite", "analytic"),
    "R3": ("primitive", "composite", "analytic", "learned"),
    "R4": ("primitive", "composite", "analytic", "learned", "reactive"),
}


def allows_programs(rung: str) -> bool:
    """Whether a turn may be a whole program, and not only one call with literal arguments."""
    return "analytic" in LAYERS[rung]
