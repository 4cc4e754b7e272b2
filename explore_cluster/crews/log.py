"""`crews.jsonl`: a live run's churn and decisions, from which its crews are worked out again."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from pydantic import BaseModel

from explore_cluster.base.files import append_durably
from explore_cluster.crews.decisions import Decision, Provenance
from explore_cluster.crews.history import CrewHistory, CrewResult
from explore_cluster.crews.roster import ArmCrews, ChurnEvent
from explore_cluster.runs.storage.directory import RunDirectory, damaged, reading

CREW_LOG = "crews.jsonl"


class CrewLogHeader(BaseModel):
    """The first line that each coordinator of the run writes."""

    seed: int
    began: int
    """When `t` was 0, in milliseconds since 1970 on Redis's clock."""
    provenance: dict[str, Provenance]


class CrewLogEntry(BaseModel):
    """One line of the log. Exactly one of its fields is set."""

    heading: CrewLogHeader | None = None
    event: ChurnEvent | None = None
    decision: Decision | None = None


@dataclass
class CrewLog:
    """The state that the lines of `crews.jsonl` add up to."""

    began: int
    history: CrewHistory
    events: list[ChurnEvent] = field(default_factory=list)
    length: int = 0
    """The file's length in bytes, without a half-written last line."""

    @classmethod
    def headed(cls, heading: CrewLogHeader) -> "CrewLog":
        return cls(heading.began, CrewHistory.begin(heading.seed, heading.provenance))

    def follow(self, entry: CrewLogEntry) -> bool:
        """Apply an entry. Returns False if it is inconsistent with the entries before it."""
        roster, vacancy = self.history.roster, self.history.roster.vacancy()
        if heading := entry.heading:
            if not heading.provenance.keys() >= roster.arms.keys():
                return False
            for arm, latest in heading.provenance.items():
                if arm not in roster.arms:  # The run has grown.
                    roster.arms[arm] = ArmCrews(latest.size)
                    self.history.provenance[arm] = [latest]
                elif latest != self.history.provenance[arm][-1]:
                    self.history.provenance[arm].append(latest)
        elif event := entry.event:
            unknown = event.kind in ("open", "close") and event.name not in roster.arms
            if vacancy or unknown or event.t < roster.t:
                return False
            roster.note(event)
            self.events.append(event)
        elif (made := entry.decision) and vacancy and vacancy.arm == made.arm_key:
            if vacancy.pool.flaw_in(made.choice):
                return False
            self.history.decide(vacancy.arm, made)
        else:
            return False
        return True


def read_crew_log(directory: RunDirectory) -> CrewLog | None:
    """None if the run has no crews, or has not yet looked for any. The run may be going."""
    path, crew_log = directory / CREW_LOG, None
    if not path.exists():
        return None
    with reading(path), path.open("rb") as file:
        for number, line in enumerate(file, 1):
            if not line.endswith(b"\n"):
                break
            entry = CrewLogEntry.model_validate_json(line)
            if crew_log is None and entry.heading:
                crew_log = CrewLog.headed(entry.heading)
            if not (crew_log and crew_log.follow(entry)):
                raise damaged(path, f"does not follow from its earlier lines in line {number}")
            crew_log.length += len(line)
    return crew_log


def crew_results(directory: RunDirectory) -> list[CrewResult]:
    crew_log = read_crew_log(directory)
    return crew_log.history.results() if crew_log else []


def append_to_crew_log(directory: RunDirectory, entries: Sequence[CrewLogEntry]) -> None:
    """Returns once they are on disk."""
    lines = (entry.model_dump_json(exclude_none=True).encode() + b"\n" for entry in entries)
    append_durably(directory / CREW_LOG, lines)
