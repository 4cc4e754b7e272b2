"""A run's findings: each distinct flag, hang, crash and error, over all its arms and replicates."""

import json
import shlex
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, get_args

from pydantic import BaseModel, PrivateAttr
from rich.console import RenderableType

from explore_cluster.base.text import count, duration, shortened
from explore_cluster.kinds.arms.origins import UnitId, with_origins
from explore_cluster.kinds.arms.records import UnitEntry
from explore_cluster.kinds.arms.report.replicates import StoredReplicate
from explore_cluster.kinds.arms.sightings import FindingKind, Sighting, Symptom, sightings_of
from explore_cluster.kinds.arms.state import EpochHead
from explore_cluster.reports.results import Printed
from explore_cluster.reports.terminal import line, table
from explore_cluster.runs.storage.directory import RunDirectory

MOST_OF_A_KIND = 2000
KIND_NOUNS = {"crashed": "crash", "timeout": "hang", "adapter_error": "error", "flag": "flag"}
NO_ITEMS = "Some records were stored before runs kept items, so theirs are not known."
_MOST_IN_A_TERMINAL = 50
_WIDEST_NAME, _WIDEST_ITEM = 70, 300


class FoundBy(BaseModel):
    """What one arm saw of a finding."""

    count: int
    replicates: int
    """How many of its replicates found it."""
    units: float
    """The median, over those, of the units up to the first that showed it."""
    minutes: float
    """The same for the active time at that unit's boundary."""


class FindingSummary(BaseModel):
    kind: FindingKind
    name: str
    """The flag, or the first error's type and message."""
    family: str
    where: str | None
    """The function and file in which an error was raised, or a runner crashed."""
    count: int
    arms: dict[str, FoundBy]
    first_id: str
    smallest_id: str

    def signature(self) -> Symptom:
        return Symptom(self.kind, self.name, self.family, self.where).signature()


class Finding(FindingSummary):
    first: dict[str, Any]
    smallest: dict[str, Any]


class Findings(Printed):
    findings: list[Finding]
    left_out: int
    """Sightings that are in no finding, as their kind had reached its limit."""
    notes: list[str]
    _run_dir: Path = PrivateAttr()

    def _parts(self) -> Iterator[RenderableType]:
        yield line(tally(self.findings), "bold")
        for each in self.findings[:_MOST_IN_A_TERMINAL]:
            where = f", in {each.where}" if each.where else ""
            item = each.smallest["origin"]["item"]
            shown = shortened(json.dumps(item, ensure_ascii=False), _WIDEST_ITEM)
            yield line(f"\n{KIND_NOUNS[each.kind]}: {each.name}", "bold")
            yield line(f"  {count(each.count, 'record')} of family {each.family}{where}")
            yield from (line(f"  {arm}: {how_soon(by)}") for arm, by in each.arms.items())
            yield line(f"  first     {each.first_id}")
            yield line(f"  smallest  {each.smallest_id}{'' if item is None else f'  {shown}'}")
        if (more := len(self.findings) - _MOST_IN_A_TERMINAL) > 0:
            yield line(f"\nand {more:,} more; --json has them all", "dim")
        for each in [f for f in self.findings if f.smallest["origin"]["seed"] is not None][:1]:
            command = shlex.join(["explore-cluster", "rerun", str(self._run_dir), each.smallest_id])
            yield line(f"\nTo run one again here: {command}")
        yield from (line(f"Note: {note}", "yellow") for note in self.notes)


class RecordPlace(NamedTuple):
    unit: UnitId
    number: int


@dataclass
class _Gathered:
    symptom: Symptom
    first: RecordPlace
    smallest: RecordPlace
    size: int
    counts: Counter[str] = field(default_factory=Counter)
    reached: dict[str, dict[int, tuple[int, float]]] = field(default_factory=dict)
    """By arm and replicate, the units and minutes that it took."""

    def summary(self) -> FindingSummary:
        arms = {
            arm: FoundBy(
                count=self.counts[arm],
                replicates=len(own),
                units=statistics.median(units for units, _ in own.values()),
                minutes=statistics.median(minutes for _, minutes in own.values()),
            )
            for arm, own in self.reached.items()
        }
        ids = {"first_id": str(self.first.unit), "smallest_id": str(self.smallest.unit)}
        return FindingSummary(**self.symptom._asdict(), count=self.counts.total(), arms=arms, **ids)


class FindingIndex:
    """It reads the heads of epoch files, and holds no record, so its memory is bounded."""

    def __init__(self, directory: RunDirectory, replicates: Iterable[StoredReplicate]) -> None:
        self._directory = directory
        self._replicates = {(each.arm_key, each.replicate): each for each in replicates}
        self._found: dict[Symptom, _Gathered] = {}
        self._kinds: Counter[str] = Counter()
        self.left_out = 0
        for replicate in self._replicates.values():
            self._read(replicate)
        kinds = get_args(FindingKind)
        self._ranked = sorted(
            self._found.values(), key=lambda f: (kinds.index(f.symptom.kind), -f.counts.total())
        )

    def summaries(self) -> list[FindingSummary]:
        """Crashes, hangs, errors and then flags, each from the commonest down."""
        return [each.summary() for each in self._ranked]

    def findings(self, most: int | None = None) -> Findings:
        ranked = self._ranked[:most]
        places = {place for each in ranked for place in (each.first, each.smallest)}
        rows = {place: row for place, _, row in self._records(places)}
        notes = [NO_ITEMS] if any(row["origin"]["item"] is None for row in rows.values()) else []
        if self.left_out:
            notes.append(
                f"Only the first {MOST_OF_A_KIND:,} findings of a kind are told apart, which "
                f"leaves out {count(self.left_out, 'sighting')}; `export` has every record."
            )
        findings = [
            Finding(**dict(each.summary()), first=rows[each.first], smallest=rows[each.smallest])
            for each in ranked
        ]
        found = Findings(findings=findings, left_out=self.left_out, notes=notes)
        found._run_dir = self._directory.path
        return found

    def evidence(self, most: int) -> dict[str, UnitEntry]:
        """The smallest unit of each of the first findings, for its traceback and output."""
        places = {each.smallest for each in self._ranked[:most]}
        return {str(place.unit): entry for place, entry, _ in self._records(places)}

    def _records(
        self, places: Iterable[RecordPlace]
    ) -> Iterator[tuple[RecordPlace, UnitEntry, dict[str, Any]]]:
        by_epoch: dict[tuple[str, int, int], list[RecordPlace]] = defaultdict(list)
        for place in places:
            by_epoch[place.unit[:3]].append(place)
        for (arm, replicate, epoch), wanted in by_epoch.items():
            history = self._replicates[arm, replicate].history
            entries = history.entries_at(epoch, {p.unit.position for p in wanted}, UnitEntry)
            for place in wanted:
                entry = entries[place.unit.position]
                rows = list(with_origins(self._directory, place.unit, entry))
                yield place, entry, rows[place.number]

    def _read(self, replicate: StoredReplicate) -> None:
        units_before = 0
        for epoch in range(1, replicate.checkpoint.epoch + 1):
            head = replicate.history.summary(epoch, EpochHead)
            if (sightings := head.sightings) is None:
                entries = replicate.history.entries(epoch, UnitEntry)
                sightings = sightings_of(self._directory, entries)
            for sighting in sightings:
                units = min(units_before + sighting.first.position + 1, head.point.unit_count_cum)
                self._add(replicate, epoch, sighting, (units, head.point.elapsed_minutes))
            units_before = head.point.unit_count_cum

    def _add(
        self, replicate: StoredReplicate, epoch: int, sighting: Sighting, when: tuple[int, float]
    ) -> None:
        arm, symptom, size = replicate.arm_key, sighting.symptom, sighting.smallest.size
        first, smallest = (
            RecordPlace(UnitId(arm, replicate.replicate, epoch, each.position), each.number)
            for each in (sighting.first, sighting.smallest)
        )
        if (found := self._found.get(key := symptom.signature())) is None:
            if self._kinds[symptom.kind] == MOST_OF_A_KIND:
                self.left_out += sighting.records
                return
            self._kinds[symptom.kind] += 1
            found = self._found[key] = _Gathered(symptom, first, smallest, size)
        if size < found.size:
            found.size, found.smallest = size, smallest
        found.counts[arm] += sighting.records
        found.reached.setdefault(arm, {}).setdefault(replicate.replicate, when)


def tally(findings: Sequence[FindingSummary]) -> str:
    return tally_of(Counter(each.kind for each in findings))


def tally_of(counts: dict[FindingKind, int]) -> str:
    kinds = [
        f"{n:,} crashes" if kind == "crashed" and n > 1 else count(n, KIND_NOUNS[kind])
        for kind, n in counts.items()
    ]
    if not kinds:
        return "No findings: no record has a flag, and none is a hang, a crash or an error."
    return f"{count(sum(counts.values()), 'finding')}: {', '.join(kinds)}"


def how_soon(by: FoundBy) -> str:
    several = f" in {by.replicates:,} replicates" if by.replicates > 1 else ""
    return (
        f"{count(by.count, 'record')}{several}, first after "
        f"{count(round(by.units), 'unit')} ({duration(by.minutes)})"
    )


def findings_table(findings: Sequence[FindingSummary]) -> RenderableType:
    rows = (
        [
            KIND_NOUNS[each.kind],
            shortened(each.name, _WIDEST_NAME),
            shortened(each.family, 30),
            f"{each.count:,}",
            ", ".join(f"{arm} {by.units:,.0f}" for arm, by in each.arms.items()),
            each.smallest_id,
        ]
        for each in findings
    )
    return table(["kind", "finding", "family", ">records", "units to find it", "smallest"], rows)
