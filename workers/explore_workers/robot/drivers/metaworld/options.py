"""The `metaworld` driver's options. A coordinator checks them, and need not have the simulator."""

from typing import Literal

from pydantic import Field

from explore_cluster.base.inputs import Options

CameraName = Literal["front", "side", "top"]


class MetaWorldOptions(Options):
    max_steps: int = Field(default=500, ge=1, le=100_000)
    """An episode's length, at 80 steps a second. Meta-World's own is 500."""
    cameras: list[CameraName] = ["front"]
    image_size: int = Field(default=256, ge=16, le=1024)
