"""The events that a motion can end in, and the trace that it returns."""

from dataclasses import dataclass

COMPLETED = "COMPLETED"
PREDICATE_SATISFIED = "PREDICATE_SATISFIED"
TIMEOUT = "TIMEOUT"
BLOCKED = "BLOCKED"
REGION_EXIT = "REGION_EXIT"
GUARD_TRIGGERED = "GUARD_TRIGGERED"
SHIELD_REJECTED = "SHIELD_REJECTED"
REACTIVE_FAULT = "REACTIVE_FAULT"
SKILL_ERROR = "SKILL_ERROR"
EPISODE_ENDED = "EPISODE_ENDED"

NOMINAL = (COMPLETED, PREDICATE_SATISFIED)
KINDS = (
    *(*NOMINAL, TIMEOUT, BLOCKED, REGION_EXIT, GUARD_TRIGGERED),
    *(SHIELD_REJECTED, REACTIVE_FAULT, SKILL_ERROR, EPISODE_ENDED),
)
MAX_NAME, MAX_DETAIL = 100, 1000


@dataclass(frozen=True)
class Event:
    kind: str
    source: str
    """The skill or guard that it came from, or `shield` or `robot`."""
    detail: str
    tick: int

    def __str__(self) -> str:
        said = f"{self.kind} from {self.source} at tick {self.tick}"
        return f"{said}: {self.detail}" if self.detail else said


@dataclass(frozen=True)
class Trace:
    """What came of one execution. It is true if it is `ok`."""

    skill: str
    parameters: str
    start_tick: int
    end_tick: int
    event: Event
    within: str | None = None
    """The skill that the program called, if that one called this."""

    @property
    def ok(self) -> bool:
        return self.event.kind in NOMINAL

    def __bool__(self) -> bool:
        return self.ok


class Ending(Exception):
    """Ends the execution that is running. With no source, the event is the skill's own."""

    def __init__(self, kind: str, detail: str = "", source: str | None = None) -> None:
        super().__init__(detail)
        self.kind, self.detail, self.source = kind, detail[:MAX_DETAIL], source
