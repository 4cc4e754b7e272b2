"""A run of arms in the viewer: its findings and its records."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial

from pydantic_core import to_json

from explore_cluster.base.text import count, duration, number
from explore_cluster.kinds.arms.experiment import replicate_folder
from explore_cluster.kinds.arms.origins import UnitId, job_of, member_of, with_origins
from explore_cluster.kinds.arms.records import Record, UnitEntry
from explore_cluster.kinds.arms.report.findings import (
    KIND_NOUNS,
    FindingIndex,
    FindingSummary,
    how_soon,
)
from explore_cluster.kinds.arms.report.replicates import (
    StoredReplicate,
    experiment_of,
    stored_replicates,
)
from explore_cluster.kinds.arms.sightings import symptoms_of
from explore_cluster.reports.contents import (
    Batches,
    Column,
    Command,
    Contents,
    Detail,
    Listing,
    Row,
    all_at_once,
    file_parts,
    json_block,
    link_to,
    text_block,
    text_sections,
)
from explore_cluster.reports.html.page import Paragraph, Part, Section, Table, TableCell, left_out
from explore_cluster.runs.storage.history import History

_MOST_RECORDS = 100
_FINDINGS = (
    Column("finding"),
    Column("kind", has_menu=True),
    Column("family", has_menu=True),
    Column("where"),
    Column("arms"),
    Column("records", numeric=True),
)
_RECORDS = (
    Column("unit"),
    Column("arm", has_menu=True),
    Column("item"),
    Column("family", has_menu=True),
    Column("status", has_menu=True),
    Column("node", has_menu=True),
    Column("value", numeric=True),
    Column("novelty", numeric=True),
    Column("seconds", numeric=True),
)


class ArmsContents(Contents):
    def tracks(self) -> Sequence[History]:
        experiment = experiment_of(self.directory, self.reader.manifest)
        return [
            History(self.directory, replicate_folder(arm, replicate))
            for replicate in range(experiment.replicates)
            for arm in experiment.arms
        ]

    def listings(self) -> Mapping[str, Listing]:
        findings = all_at_once(self._finding_rows)
        return {
            "findings": Listing(_FINDINGS, ["findings"], findings, self._finding),
            "records": Listing(_RECORDS, ["export", "--with-items"], self._epochs, self._unit),
        }

    @cached_property
    def _replicates(self) -> dict[tuple[str, int], StoredReplicate]:
        stored = stored_replicates(self.directory, self.reader.manifest)
        return {(each.arm_key, each.replicate): each for each in stored}

    @cached_property
    def _findings(self) -> dict[str, FindingSummary]:
        index = FindingIndex(self.directory, self._replicates.values())
        return {each.signature().id(): each for each in index.summaries()}

    def _finding_rows(self) -> Iterator[Row]:
        for name, each in self._findings.items():
            texts = each.name, KIND_NOUNS[each.kind], each.family, each.where, ", ".join(each.arms)
            yield Row(name, [*texts, each.count], " ".join(filter(None, texts)))

    def _finding(self, name: str) -> Detail | None:
        if (found := self._findings.get(name)) is None:
            return None
        facts = [
            ("Kind", TableCell(KIND_NOUNS[found.kind])),
            ("Family", TableCell(found.family)),
            *([("Where", TableCell(found.where))] if found.where else []),
            ("Seen in", TableCell(count(found.count, "record"), link=link_to("records", q=name))),
        ]
        units = {found.first_id: "First"} | {found.smallest_id: "Smallest"}
        if len(units) == 1:
            units[found.first_id] = "First and smallest"
        sections = [Section(title, [*self._specimen(name, unit)]) for unit, title in units.items()]
        by_arm = [[arm, how_soon(by)] for arm, by in found.arms.items()]
        sections.append(Section("Found by", [Table(["Arm", "What it saw"], by_arm)]))
        commands = [["findings"], *self._rerun(found.smallest_id)]
        return Detail(found.name, facts, sections, commands)

    def _specimen(self, finding: str, name: str) -> Iterator[Part]:
        if (stored := self._entry(name)) is None:
            return
        entry = stored[1]
        for record, row in zip(entry.records, with_origins(self.directory, *stored), strict=True):
            if any(each.id() == finding for each in symptoms_of(entry, record)):
                unit = TableCell(name, link=link_to("records", id=name))
                yield Table(["Unit", "Item", "Node"], [[unit, record.item_id, entry.node or "–"]])
                yield _item(row["origin"])
                break
        for label, text in [("Traceback", entry.traceback), ("Output", entry.output)]:
            if text:
                yield text_block(text, label)

    def _epochs(self) -> Batches:
        return {
            (*place, epoch): partial(self._record_rows, replicate, epoch)
            for place, replicate in self._replicates.items()
            for epoch in range(1, replicate.checkpoint.epoch + 1)
        }

    def _record_rows(self, replicate: StoredReplicate, epoch: int) -> Iterator[Row]:
        arm = replicate.arm_key
        for position, entry in enumerate(replicate.history.entries(epoch, UnitEntry)):
            unit = str(UnitId(arm, replicate.replicate, epoch, position))
            job = job_of(self.directory, entry)
            for record in entry.records:
                item = member_of(job, record).item if job else entry.refused_item
                symptoms = [*symptoms_of(entry, record)]
                words = [*(each.id() for each in symptoms), unit, record.item_id, record.family]
                words += [each.name for each in symptoms]
                words += [to_json(each).decode() for each in (item, record.private) if each]
                names = unit, arm, record.item_id, record.family, record.execution_status
                figures = record.raw_value, record.novel_value, entry.seconds
                yield Row(unit, (*names, entry.node, *figures), " ".join(words))

    def _unit(self, name: str) -> Detail | None:
        if (stored := self._entry(name)) is None:
            return None
        unit, entry = stored
        facts = [
            ("Arm", TableCell(unit.arm_key, link=link_to("records", arm=unit.arm_key))),
            ("Replicate", TableCell.of(unit.replicate)),
            ("Epoch", TableCell.of(unit.epoch)),
            ("Node", TableCell(entry.node or "–")),
            ("Attempt", TableCell.of(entry.attempt)),
            ("Time", TableCell(duration(entry.seconds / 60))),
        ]
        pairs = [*zip(entry.records, with_origins(self.directory, unit, entry), strict=True)]
        sections = [
            Section(f"Record {n}" if len(pairs) > 1 else "Record", [*_record(entry, *pair)])
            for n, pair in enumerate(pairs[:_MOST_RECORDS], 1)
        ]
        if rest := left_out(len(sections), len(pairs), "records; `export` has them all"):
            sections.append(Section("More records", [Paragraph(rest)]))
        setbacks = "\n".join(f"on {each.node}: {each.note}" for each in entry.setbacks)
        sections += text_sections(
            {"Traceback": entry.traceback, "Output": entry.output, "Earlier attempts": setbacks}
        )
        return Detail(f"Unit {name}", facts, sections, [["explain", name], *self._rerun(name)])

    def _rerun(self, name: str) -> list[Command]:
        stored = self._entry(name)
        return [["rerun", name]] if stored and stored[1].job else []

    def _entry(self, name: str) -> tuple[UnitId, UnitEntry] | None:
        unit = UnitId.parse(name)
        replicate = self._replicates.get(unit[:2]) if unit else None
        if not (unit and replicate and 1 <= unit.epoch <= replicate.checkpoint.epoch):
            return None
        entries = replicate.history.entries_at(unit.epoch, {unit.position}, UnitEntry)
        return (unit, entries[unit.position]) if entries else None


def _record(
    entry: UnitEntry, record: Record, row: dict[str, Mapping[str, object]]
) -> Iterator[Part]:
    status = TableCell(record.execution_status, tone="bad" if record.failed else "plain")
    values = TableCell(f"{number(record.novel_value)} of {number(record.raw_value)}")
    yield Table(
        ["Item", "Family", "Status", "Novelty"], [[record.item_id, record.family, status, values]]
    )
    findings = [
        [TableCell(each.name, KIND_NOUNS[each.kind], link=link_to("findings", id=each.id()))]
        for each in symptoms_of(entry, record)
    ]
    if findings:
        yield Table(["Finding"], findings)
    yield _item(row.pop("origin"))
    yield from file_parts(record.artifacts or {})
    yield json_block(row, "The record, as `export` prints it")


def _item(origin: Mapping[str, object]) -> Part:
    if origin["item"] is None:
        return Paragraph("It was stored before runs kept items, so its item is not known.")
    seed = "" if origin["seed"] is None else f", with seed {origin['seed']}"
    return json_block(origin["item"], f"The item{seed}")
