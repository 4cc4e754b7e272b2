"""The `aloha` driver's options. A coordinator checks them, and need not have the simulator."""

from typing import Literal

from pydantic import Field

from explore_cluster.base.inputs import Options


class AlohaOptions(Options):
    max_steps: int = Field(default=1500, ge=1, le=100_000)
    """An episode's length, at 50 steps a second. Skills take longer than gym-aloha's own 300."""
    cameras: list[Literal["angle", "top", "front_close", "left_wrist", "right_wrist"]] = ["angle"]
    image_size: int = Field(default=256, ge=16, le=1024)
