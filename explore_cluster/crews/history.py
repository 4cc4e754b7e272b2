"""What came of some churn: figures for each arm, the emitted events, and `selector.json`."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel
from pydantic_core import to_json

from explore_cluster.base.files import write_atomically
from explore_cluster.crews.decisions import CrewChoice, Decision, Provenance, Source
from explore_cluster.crews.roster import ChurnEvent, Roster, Vacancy

SELECTOR = "selector.json"

Shared = TypeVar("Shared")
Rename = Callable[[str], str]


class Rebuild(BaseModel):
    t: int
    dropped: str
    crew: list[str]


class CrewResult(BaseModel):
    """One arm's crews. In a live run, a step is a millisecond."""

    arm_key: str
    policy: str
    size: int
    exploratory: bool
    initial_crew: list[str]
    """Empty if none was ever built."""
    rebuilds: list[Rebuild]
    drops: int
    deferred: int
    steps_without_crew: int
    every_drop_rebuilt: bool
    sources: dict[Source, int]
    """How many decisions came from each."""


class SelectorFile(BaseModel):
    """`policy`, `size` and `provenance` are None where arms differ in them."""

    policy: str | None
    seed: int
    size: int | None
    provenance: Provenance | None
    arms: dict[str, list[Provenance]]
    """An arm has several if a resume found another version, or other code."""
    events_sha256: str
    decisions: list[Decision]


@dataclass
class CrewHistory:
    """A roster, and the decisions that chose its crews."""

    seed: int
    provenance: dict[str, list[Provenance]]
    roster: Roster
    decisions: list[Decision] = field(default_factory=list)

    @classmethod
    def begin(
        cls, seed: int, provenance: Mapping[str, Provenance], live: Iterable[str] = ()
    ) -> "CrewHistory":
        roster = Roster({arm: each.size for arm, each in provenance.items()}, seed, live)
        return cls(seed, {arm: [each] for arm, each in provenance.items()}, roster)

    def decide(self, arm: str, choice: CrewChoice) -> Decision:
        self.roster.fill(arm, choice.choice)
        self.decisions.append(Decision(**vars(choice) | {"t": self.roster.t, "arm_key": arm}))
        return self.decisions[-1]

    def play(self, events: Iterable[ChurnEvent], choose: Callable[[Vacancy], CrewChoice]) -> None:
        for event in events:
            self.roster.note(event)
            while vacancy := self.roster.vacancy():
                self.decide(vacancy.arm, choose(vacancy))

    def results(self, rename: Rename = str) -> list[CrewResult]:
        return [self._result(arm, rename) for arm in self.roster.arms]

    def event_lines(self, rename: Rename = str) -> Iterator[bytes]:
        for t, event, node, arm, crew, drained in self.roster.emitted:
            fields: dict[str, object] = {"t": t, "event": event}
            if arm is None:
                fields["node"] = rename(node)
            else:
                fields |= {"arm_key": arm, "dropped": rename(node)}
            if crew:
                fields["crew"] = list(map(rename, crew))
            if drained:
                fields["drained"] = True
            yield to_json(fields) + b"\n"

    def events_sha256(self) -> str:
        return hashlib.sha256(b"".join(self.event_lines())).hexdigest()

    def selector_file(self, events_sha256: str) -> SelectorFile:
        latest = [each[-1] for each in self.provenance.values()]
        return SelectorFile(
            policy=_shared([each.policy for each in latest]),
            seed=self.seed,
            size=_shared([each.size for each in latest]),
            provenance=_shared(latest),
            arms=self.provenance,
            events_sha256=events_sha256,
            decisions=self.decisions,
        )

    def _result(self, arm: str, rename: Rename) -> CrewResult:
        crews, provenance = self.roster.arms[arm], self.provenance[arm]
        rebuilds = [
            Rebuild(t=drop.until, dropped=rename(drop.node), crew=list(map(rename, drop.crew)))
            for drop in crews.drops
            if drop.crew and drop.until is not None
        ]
        waits = ((self.roster.t if d.until is None else d.until) - d.t for d in crews.drops)
        return CrewResult(
            arm_key=arm,
            policy=provenance[-1].policy,
            size=crews.size,
            exploratory=any(each.exploratory for each in provenance),
            initial_crew=list(map(rename, crews.stints[0].crew)) if crews.stints else [],
            rebuilds=rebuilds,
            drops=len(crews.drops),
            deferred=sum(drop.deferred for drop in crews.drops),
            steps_without_crew=sum(waits),
            every_drop_rebuilt=bool(crews.stints) and len(rebuilds) == len(crews.drops),
            sources=Counter(each.source for each in self.decisions if each.arm_key == arm),
        )


def write_selector(path: Path, content: SelectorFile) -> None:
    """Raises `FileExistsError` rather than replace one."""
    write_atomically(path, content.model_dump_json(indent=1).encode() + b"\n", immutable=True)


def _shared(values: list[Shared]) -> Shared | None:
    return values[0] if all(value == values[0] for value in values) else None
