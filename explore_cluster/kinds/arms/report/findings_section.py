"""The report's section on findings."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from explore_cluster.base.text import count, duration, shortened
from explore_cluster.kinds.arms.records import Record, UnitEntry
from explore_cluster.kinds.arms.report.arms import ShownArm
from explore_cluster.kinds.arms.report.findings import KIND_NOUNS, Finding, FindingIndex, tally
from explore_cluster.reports.contents import link_to
from explore_cluster.reports.html.page import (
    CodeBlock,
    Fold,
    Paragraph,
    Part,
    Table,
    TableCell,
    left_out,
)

_MOST_FINDINGS = 50
_MOST_OPEN_ROWS = 12
_LONGEST_BLOCK = 4000
_OUR_FIELDS = {*Record.model_fields, "arm_key", "replicate", "epoch", "node", "attempt", "origin"}


def finding_parts(index: FindingIndex, arms: Sequence[ShownArm]) -> Iterator[Part]:
    """Nothing, if the run has no findings."""
    if not (everything := index.summaries()):
        return
    found, evidence = index.findings(_MOST_FINDINGS), index.evidence(_MOST_FINDINGS)
    shown = found.findings
    head: list[TableCell | str] = ["Finding", "Family", "Records", *(arm.cell for arm in arms)]
    rows = [_row(each, arms) for each in shown]
    yield Paragraph(f"{tally(everything)}.")
    yield Table(
        head,
        rows[:_MOST_OPEN_ROWS],
        "For each arm: the replicates that found it, and the median of the units and time that "
        "they needed." + left_out(len(shown), len(everything), "findings; `findings` lists all"),
    )
    if rest := rows[_MOST_OPEN_ROWS:]:
        yield Table(head, rest, folded_under=f"{len(rest):,} more")
    yield Fold(
        [TableCell("The first and the smallest record of each")],
        [
            Paragraph("To run a unit again, with its id: explore-cluster rerun RUN_DIR ID"),
            *(_details(each, evidence[each.smallest_id]) for each in shown),
        ],
    )
    yield from (Paragraph(note, "warning") for note in found.notes)


def record_blocks(title: str, row: Mapping[str, Any]) -> Iterator[Part]:
    """A record's item, and the adapter's own fields."""
    origin = row["origin"]
    seed = "" if origin["seed"] is None else f", with seed {origin['seed']}"
    own = {name: value for name, value in row.items() if name not in _OUR_FIELDS}
    parts = {"item": origin["item"]} | ({"record": own} if own else {})
    lines = (f"{name}: {json.dumps(each, ensure_ascii=False)}" for name, each in parts.items())
    text = "\n".join(shortened(each, _LONGEST_BLOCK) for each in lines)
    yield CodeBlock(text, f"{title}: {origin['id']}{seed}")


def _row(finding: Finding, arms: Sequence[ShownArm]) -> list[TableCell]:
    def found_by(arm: ShownArm) -> TableCell:
        if (by := finding.arms.get(arm.key)) is None:
            return TableCell.of(None)
        soon = f"{count(round(by.units), 'unit')}, {duration(by.minutes)}"
        out_of = max(by.replicates, len(arm.replicates))
        return TableCell(f"{by.replicates:,} of {out_of:,}", soon, numeric=True)

    about = KIND_NOUNS[finding.kind] + (f" in {finding.where}" if finding.where else "")
    link = link_to("findings", id=finding.signature().id())
    name = TableCell(
        finding.name, about, tone="plain" if finding.kind == "flag" else "bad", link=link
    )
    return [name, TableCell(finding.family), TableCell.of(finding.count), *map(found_by, arms)]


def _details(finding: Finding, smallest: UnitEntry) -> Fold:
    if finding.first == finding.smallest:
        parts = [*record_blocks("First and smallest", finding.first)]
    else:
        parts = [
            *record_blocks("First", finding.first),
            *record_blocks("Smallest", finding.smallest),
        ]
    for label, text in [("Its traceback", smallest.traceback), ("Its output", smallest.output)]:
        if text:
            parts.append(CodeBlock(text[-_LONGEST_BLOCK:].rstrip(), label))
    return Fold([TableCell(shortened(finding.name, 100)), TableCell(finding.family)], parts)
