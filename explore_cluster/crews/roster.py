"""Who is in which crew. It is pure, and live runs, resumes and replays all drive it alike:

for event in events:
    roster.note(event)
    while vacancy := roster.vacancy():
        roster.fill(vacancy.arm, choose(vacancy.pool))
"""

import bisect
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Literal, NamedTuple

from explore_cluster.crews.policies import Pool

ChurnKind = Literal["kill", "drain", "spawn"]
EventKind = Literal[ChurnKind, "open", "close"]


class ChurnEvent(NamedTuple):
    """A node dies, drains or joins; or an arm begins (`open`) or ends (`close`)."""

    t: int
    kind: EventKind
    name: str


class EmittedEvent(NamedTuple):
    """A line of a replay's `events.jsonl`."""

    t: int
    event: Literal["churn_kill", "churn_spawn", "rebuild_start", "rebuild_done"]
    node: str
    """In a rebuild, the node that dropped."""
    arm: str | None = None
    crew: Sequence[str] | None = None
    drained: bool | None = None


@dataclass
class Stint:
    """The time during which an arm had one particular crew."""

    since: int
    crew: Sequence[str]
    until: int | None = None


@dataclass
class Drop:
    """A member's death or drain, and the wait for a new crew. It is deferred if it had to wait."""

    t: int
    node: str
    until: int | None = None
    """When the wait ended: the crew was rebuilt, or the arm ended."""
    crew: Sequence[str] | None = None
    deferred: bool = True


@dataclass
class ArmCrews:
    """One arm's crews."""

    size: int
    stints: list[Stint] = field(default_factory=list)
    drops: list[Drop] = field(default_factory=list)

    @property
    def crew(self) -> Sequence[str]:
        return self.stints[-1].crew if self.stints and self.stints[-1].until is None else ()

    @property
    def open_drop(self) -> Drop | None:
        return self.drops[-1] if self.drops and self.drops[-1].until is None else None


class Vacancy(NamedTuple):
    """An arm that needs a crew, and the pool to choose it from."""

    arm: str
    pool: Pool


class Roster:
    """Tracks live nodes and each arm's crew. Events are cheap: only a vacancy copies the pool."""

    def __init__(self, sizes: Mapping[str, int], seed: int, live: Iterable[str] = ()) -> None:
        self.arms = {arm: ArmCrews(size) for arm, size in sizes.items()}
        self.live = set(live)
        self.open: set[str] = set()
        self.arm_of: dict[str, str] = {}
        """The arm of each node that is in a crew."""
        self.emitted: list[EmittedEvent] = []
        self.t = 0
        self.idle_events = 0
        """Those that changed nothing, such as the kill of a dead node."""
        self._seed = seed
        self._free = sorted(self.live)
        self._deaths = dict.fromkeys(self.live, 0)
        self._waiting: dict[str, None] = {}
        """The arms that have no crew, those that have waited longest first."""
        self._fresh: Drop | None = None
        """The drop that the latest event caused."""

    @property
    def free_count(self) -> int:
        return len(self._free)

    def note(self, event: ChurnEvent) -> None:
        self.t, kind, name = event
        self._fresh = None
        if kind == "open":
            self.open.add(name)
            self._waiting[name] = None
        elif kind == "close":
            self._close(name)
        elif (kind == "spawn") == (name in self.live):
            self.idle_events += 1
        elif kind == "spawn":
            self._join(name)
        else:
            self._leave(name, drained=kind == "drain")

    def vacancy(self) -> Vacancy | None:
        """The arm that has waited longest, of those whose crew can be built now."""
        for arm in self._waiting:
            crews = self.arms[arm]
            if crews.size <= len(self._free):
                live, deaths = tuple(self._free), MappingProxyType(self._deaths)
                return Vacancy(arm, Pool(live, crews.size, self._seed, deaths, len(crews.stints)))
        return None

    def fill(self, arm: str, crew: Sequence[str]) -> None:
        """Give the arm of the vacancy a crew from its pool."""
        crews = self.arms[arm]
        del self._waiting[arm]
        for name in crew:
            self._take(name)
            self.arm_of[name] = arm
        crews.stints.append(Stint(self.t, crew))
        if drop := crews.open_drop:
            drop.until, drop.crew, drop.deferred = self.t, crew, drop is not self._fresh
            self.emitted.append(EmittedEvent(self.t, "rebuild_done", drop.node, arm, crew))

    def _join(self, name: str) -> None:
        self.live.add(name)
        self._deaths.setdefault(name, 0)
        bisect.insort(self._free, name)
        self.emitted.append(EmittedEvent(self.t, "churn_spawn", name))

    def _leave(self, name: str, *, drained: bool) -> None:
        """A drain says nothing of a node's reliability, so it is not a death."""
        self.live.remove(name)
        self._deaths[name] += not drained
        self.emitted.append(EmittedEvent(self.t, "churn_kill", name, drained=drained or None))
        if (arm := self.arm_of.get(name)) is not None:
            self._disband(arm)
            self._waiting[arm] = None
            self._fresh = Drop(self.t, name)
            self.arms[arm].drops.append(self._fresh)
            self.emitted.append(EmittedEvent(self.t, "rebuild_start", name, arm))
        self._take(name)

    def _close(self, arm: str) -> None:
        self.open.discard(arm)
        self._waiting.pop(arm, None)
        if self.arms[arm].crew:
            self._disband(arm)
        elif drop := self.arms[arm].open_drop:
            drop.until = self.t

    def _disband(self, arm: str) -> None:
        """Free the whole crew, so that two partial crews cannot wait for each other's nodes."""
        stint = self.arms[arm].stints[-1]
        stint.until = self.t
        for name in stint.crew:
            del self.arm_of[name]
            bisect.insort(self._free, name)

    def _take(self, name: str) -> None:
        del self._free[bisect.bisect_left(self._free, name)]
