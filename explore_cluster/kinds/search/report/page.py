"""What a report on a search says, and in which order."""

import re
from collections.abc import Iterator, Sequence
from datetime import UTC

from explore_cluster.base.text import duration, precise
from explore_cluster.kinds.search.index import SearchIndex
from explore_cluster.kinds.search.population import Member, candidate_id
from explore_cluster.kinds.search.report import plots, tables
from explore_cluster.kinds.search.report.candidates import archive_sections, candidate_sections
from explore_cluster.kinds.search.report.headline import headline, notes, signed
from explore_cluster.kinds.search.report.result import SearchResult
from explore_cluster.kinds.search.report.transcripts import transcript_sections
from explore_cluster.reports.contents import link_to
from explore_cluster.reports.html.page import (
    Diff,
    Page,
    Paragraph,
    Part,
    Section,
    Table,
    TableCell,
    Tone,
    left_out,
)
from explore_cluster.reports.html.spend import spend_sections

_MOST_ROWS, _MOST_DIFF_LINES = 100, 2000
_TONES: dict[str, Tone] = {"passed": "good", "failed": "bad"}
_GAIN_TONES: dict[str, Tone] = {"better": "good", "worse": "bad", "cannot_tell": "warning"}
_EARNINGS = (
    "A model's gain is the sum of the margins by which its proposals beat their parents, by the "
    "search's own scores."
)
_RANKING = (
    "The seed and the other finalists are scored again, with fresh random seeds. They rank by "
    "gates, then by what is minimized, then by the new score under their worst profile, then by "
    "fewer bytes."
)


def search_page(result: SearchResult, index: SearchIndex, baseline: SearchIndex) -> Page:
    return Page(
        name=result.name,
        verdict=headline(result),
        decided=_is_decided(result),
        notices=list(_notices(result)),
        facts=_facts(result),
        sections=list(_sections(result, index, baseline.members)) if result.outcomes else [],
        footer=f"Run {result.run_id}, started {result.started_at.astimezone(UTC):%F %H:%M} UTC.",
    )


def _is_decided(result: SearchResult) -> bool:
    if result.gain:
        return result.gain.verdict == "better"
    return result.champion_candidate_id == candidate_id(0)


def _sections(
    result: SearchResult, index: SearchIndex, baseline: Sequence[Member]
) -> Iterator[Section]:
    promoted = result.final.candidate_id if result.final else None
    if chosen := promoted or result.best_candidate_id:
        ancestry = _ancestry(index.members, chosen)
        if against := list(_against_the_seed(result)):
            yield Section("Against the seed", against)
        progress = plots.best_by_time(index, result.champion_score)
        yield Section("Best score", [Paragraph(tables.tally(result)), progress])
        ancestors = _table(tables.outcomes(ancestry[::-1]), f"{chosen} and its ancestors.")
        yield Section("Lineage", [plots.lineage(index.members, ancestry, baseline), ancestors])
        yield from archive_sections(index)
        if result.ranking:
            yield Section("Ranking", [_table(tables.ranking(result), _RANKING)])
            yield Section("Gates", list(_gates(result)))
        yield Section("Diff", list(_diff(index, ancestry[-1])))
        yield from transcript_sections(result, index, ancestry[-1])
    else:
        ancestry = []
        yield from transcript_sections(result, index, index.members[0])
    if (earnings := tables.earnings(result)).rows:
        yield Section("Models", [_table(earnings, _EARNINGS)])
    failures = tables.failures(result)
    caption = "Reasons that differ only in numbers are counted together."
    yield Section(
        "Failures", [_table(failures, caption) if failures.rows else Paragraph("There were none.")]
    )
    yield from spend_sections(result.spend, {})
    yield from candidate_sections(index, ancestry)


def _against_the_seed(result: SearchResult) -> Iterator[Part]:
    if (sheet := tables.against_the_seed(result)).rows:
        caption = "Mean scores. The cells that chose a candidate tend to flatter it."
        yield _table(sheet, caption)
    yield from map(Paragraph, notes(result))


def _ancestry(members: Sequence[Member], name: str) -> list[Member]:
    by_id = {member.candidate_id: member for member in members}
    ancestry = [by_id[name]]
    while parent := ancestry[-1].parent_id:
        ancestry.append(by_id[parent])
    return ancestry[::-1]


def _gates(result: SearchResult) -> Iterator[Part]:
    gates = tables.gates(result)
    caption = "Where there is an interval, its bound must clear the limit."
    yield _table(gates, caption) if gates.rows else Paragraph("The experiment sets no gates.")
    for sheet in tables.pass_rate_sheets(result):
        yield _table(sheet, "The share of attempts that passed, hardest task first.")


def _diff(index: SearchIndex, member: Member) -> Iterator[Part]:
    lines = list(index.tree(0).diff(index.tree(member.iteration)))
    if not lines:
        yield Paragraph(f"{member.candidate_id} is the seed.")
        return
    shown = lines[:_MOST_DIFF_LINES]
    yield Diff(
        shown, f"{member.candidate_id} against the seed.{left_out(len(shown), len(lines), 'lines')}"
    )


def _table(sheet: tables.TextTable, caption: str) -> Table:
    def cell(column: str, text: str) -> TableCell:
        judged = column in ("gates", "result")
        tone: Tone = ("good" if text == tables.PASSED else "bad") if judged else "plain"
        link = link_to("candidates", id=text) if re.fullmatch(r"candidate-\d+", text) else ""
        return TableCell(text, numeric=column.startswith(">"), tone=tone, link=link)

    rows = [list(map(cell, sheet.columns, row)) for row in sheet.rows[:_MOST_ROWS]]
    head = [name.lstrip(">") for name in sheet.columns]
    head = [name if name.startswith("candidate-") else name[:1].upper() + name[1:] for name in head]
    return Table(head, rows, caption + left_out(len(rows), len(sheet.rows), "rows"))


def _notices(result: SearchResult) -> Iterator[Paragraph]:
    if result.status == "failed":
        yield Paragraph(f"The run failed: {result.error}", "bad")
    if result.status != "passed":
        state = (
            "is still going" if result.status == "running" else "stopped early, and can be resumed"
        )
        reason = f" ({result.reason})" if result.reason else ""
        yield Paragraph(
            f"The run {state}{reason}. This report goes up to its last boundary.", "warning"
        )
    yield from (Paragraph(warning, "warning") for warning in result.warnings)


def _facts(result: SearchResult) -> list[tuple[str, TableCell]]:
    return [
        *_scores(result),
        ("Status", TableCell(result.status, tone=_TONES.get(result.status, "warning"))),
        ("Iterations", TableCell.of(max(0, len(result.outcomes) - 1))),
        ("Active time", TableCell(duration(result.active_minutes))),
        ("Cells", TableCell.of(result.spend.scoring_cells)),
    ]


def _scores(result: SearchResult) -> Iterator[tuple[str, TableCell]]:
    """The page's top scores. Any two that are shown together are from one stage and split."""

    def score(value: float | None) -> TableCell:
        return TableCell("–" if value is None else precise(value))

    if (gain := result.gain) and gain.mean is not None:
        yield "Gain", TableCell(signed(gain.mean), tone=_GAIN_TONES[gain.verdict])
    if (final := result.final) and (seed := result.seed_final):
        where = "afresh" if final.split == "train" else f"on {final.split}"
        if final.iteration:
            who = "Champion" if result.champion_candidate_id else "Finalist"
            yield f"{who} {where}", score(final.mean_score)
        yield f"Seed {where}", score(seed.mean_score)
    else:
        yield "Best in search", score(result.best_score)
        yield "Seed in search", score(result.outcomes[0].score if result.outcomes else None)
