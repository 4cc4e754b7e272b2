"""An episode as a unit: what goes to a node, and what comes back."""

from collections.abc import Iterable
from typing import Annotated

from pydantic import BaseModel, StringConstraints

from explore_cluster.kinds.episodes.experiment import RobotTable
from explore_cluster.kinds.episodes.kind import ROBOT_QUEUE
from explore_cluster.kinds.episodes.library import Library
from explore_cluster.kinds.episodes.names import address_of
from explore_cluster.kinds.episodes.options import EpisodeOptions, PolicyTable, Served, Videos
from explore_cluster.kinds.episodes.records import EpisodeSummary
from explore_cluster.models.table import Hosted, Script

TRACK = "episodes"
DRIVER_ROLE = "driver"
TRACE = "trace.json"
VIDEO = "video.mp4"
_STARTING_SECONDS = 600

FileName = Annotated[
    str, StringConstraints(pattern=r"^(trace\.json|video\.mp4|frames/[\w%-]{1,80}\.png)$")
]


class Settings(BaseModel):
    """What the episode handler is given once for a whole run."""

    robot: RobotTable
    options: EpisodeOptions
    library: Library
    videos: Videos = "none"
    served: dict[str, Served] = {}
    """The policies and services that are in servers, by role."""
    policies: dict[str, PolicyTable] = {}
    instructions: dict[str, str] = {}
    stop_at_success: bool = False


class EpisodeJob(BaseModel):
    task: str
    seed: int
    policy: str | None = None
    scripts: dict[str, Script] | None = None
    """A recording's replies, in place of the run's models."""


class EpisodeDelivery(BaseModel):
    summary: EpisodeSummary
    files: dict[FileName, str] = {}
    """For each file of the episode's folder, its name among the run's artifacts."""
    bad_setup: bool = False
    """Whether the error lies in the experiment or on the node, so that any episode would fail."""


def unit_timeout(options: EpisodeOptions, tables: Iterable[Hosted | Script]) -> float:
    """A timeout longer than the episode's own limits, since a killed unit leaves no record of
    why."""
    hosted = (each for each in tables if isinstance(each, Hosted))
    last_call = max((each.retry_seconds + each.timeout_seconds for each in hosted), default=0)
    return options.max_minutes * 60 + last_call + _STARTING_SECONDS


def route_of(robot: RobotTable) -> tuple[str, tuple[str, ...]]:
    """A unit's queue and keys."""
    if robot.name:
        return address_of(robot.name), (address_of(robot.name),)
    return ROBOT_QUEUE, ()
