"""How a run is going, as its coordinator tells terminals and monitors."""

import math
from typing import Annotated

from pydantic import AfterValidator, BaseModel, Field

from explore_cluster.runs.caps import Spend

Minutes = Annotated[float | None, AfterValidator(lambda time: None if time == math.inf else time)]
"""None where there is no budget of time, as JSON has no infinity."""


class TrackProgress(BaseModel):
    title: str
    label: dict[str, str | int]
    epoch: int
    """The oldest epoch in flight, or the last one once the track has finished."""
    units_done: int
    units: int
    minutes_left: Minutes
    figures: dict[str, float]
    stop_reason: str | None
    crew: list[str] | None = None
    """The nodes that it is confined to, if it is. It is empty while the track waits for them."""
    tally: str = Field(default="", exclude=True)
    """A `Sized` track's. It is wording for the coordinator's terminal, and so in no JSON."""


class Progress(BaseModel):
    name: str = ""
    tracks: list[TrackProgress] = []
    """The latest track of each scheduling share. For arms, that is each arm's latest replicate."""
    tracks_done: int = 0
    track_count: int = 0
    minutes_left: Minutes = 0
    """The time left if every remaining budget is used in full."""
    busy_slots: int = 0
    slots: int = 0
    waiting: list[str] = []
    """What holds the run, or some of its units, back."""
    spend: Spend = Spend()
