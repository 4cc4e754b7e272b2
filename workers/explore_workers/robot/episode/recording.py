"""What an episode produced, and sending it to the run directory."""

import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from explore_cluster.base.errors import encodable
from explore_cluster.fleet.protocol.handlers import Attempt, trace_of
from explore_cluster.fleet.protocol.units import AttemptOutcome
from explore_cluster.kinds.episodes.jobs import TRACE, VIDEO, EpisodeDelivery
from explore_cluster.kinds.episodes.options import Videos
from explore_cluster.kinds.episodes.records import EpisodeSummary, Trace
from explore_workers.robot.errors import BadSetup, RobotFault, RobotStopped


@dataclass
class Recording:
    """All that an episode produced."""

    summary: EpisodeSummary
    trace: Trace = field(default_factory=Trace)
    frames: dict[str, bytes] = field(default_factory=dict)
    """The PNG of each of the trace's frames, by its `file`."""
    video: bytes | None = None
    outage: Exception | None = None
    """What failed, if the summary says `infrastructure_error`."""

    def fail(self, outage: Exception) -> None:
        summary, self.outage = self.summary, outage
        summary.status = "interrupted" if isinstance(outage, RobotStopped) else "error"
        summary.error, summary.infrastructure_error = encodable(str(outage)), True

    @property
    def worth_retrying(self) -> bool:
        retryable = getattr(self.outage, "retryable_infra_error", False)
        return retryable or isinstance(self.outage, RobotFault)


def deliver(recording: Recording, attempt: Attempt, videos: Videos) -> tuple[AttemptOutcome, bytes]:
    """A unit's result, with its files."""
    summary, outage, contents = recording.summary, recording.outage, dict(recording.frames)
    if contents or summary.policy is None:  # A policy's trace only lists its frames.
        contents = {TRACE: recording.trace.model_dump_json(indent=1).encode(), **contents}
    if recording.video and (videos == "all" or not summary.success):
        contents[VIDEO] = recording.video
    delivery = EpisodeDelivery(
        summary=summary,
        files={name: keep_content(attempt, name, content) for name, content in contents.items()},
        bad_setup=isinstance(outage, BadSetup),
    )
    outcome = AttemptOutcome(status="ok")
    if outage:
        outcome = unscored(outage, retry=recording.worth_retrying)
    return outcome, delivery.model_dump_json().encode()


def unscored(outage: Exception, *, retry: bool) -> AttemptOutcome:
    """The outcome of an attempt that an infrastructure failure left without a score."""
    note, trace = encodable(str(outage))[:1000], trace_of(outage.__cause__ or outage)
    return AttemptOutcome(status="error", retry=retry, note=note, trace=trace)


def keep_content(attempt: Attempt, name: str, content: bytes) -> str:
    """Send bytes to the run directory as an artifact, and return its file's name there."""
    with tempfile.NamedTemporaryFile(suffix=Path(name).suffix) as file:
        file.write(content)
        file.flush()
        return attempt.keep_file(Path(file.name))
