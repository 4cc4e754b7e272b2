"""The report's sections on how the search chose: its archive, and each candidate's making."""

from collections.abc import Iterator, Sequence

from explore_cluster.base.text import precise, shortened
from explore_cluster.kinds.search.index import SearchIndex
from explore_cluster.kinds.search.population import Member
from explore_cluster.kinds.search.report import plots
from explore_cluster.kinds.search.report.transcripts import proposal_turns
from explore_cluster.kinds.search.selection import Selector
from explore_cluster.reports.html.page import (
    CodeBlock,
    Diff,
    Fold,
    Paragraph,
    Part,
    Section,
    Table,
    TableCell,
    left_out,
)

_MOST_CANDIDATES, _MOST_DIFF_LINES, _LONGEST_LINE = 200, 200, 500
_MOST_CHARACTERS = 1_500_000


def archive_sections(index: SearchIndex) -> Iterator[Section]:
    options = index.experiment.proposer
    if options is None or options.parents != "diverse":
        return
    selector = Selector(index.experiment)
    selector.catch_up(index.members)
    archive = selector.archive
    if not archive.axes:  # Too few have a score for the search to have fitted them.
        archive.fit()
    rows: list[list[TableCell | str]] = []
    for island in range(options.islands):
        elites = archive.elites(island)
        score = TableCell(precise(elites[0].score), numeric=True)
        rows.append([str(island + 1), TableCell.of(len(elites)), elites[0].candidate_id, score])
    islands = Table(["Island", "Niches", "Best", "Score"], rows)
    yield Section("Archive", [plots.archive_map(archive), islands])


def candidate_sections(index: SearchIndex, ancestry: Sequence[Member]) -> Iterator[Section]:
    """Where not all fit, `ancestry` comes first, and then the latest."""
    folds: dict[int, Fold] = {}
    room = _MOST_CHARACTERS
    for member in (*ancestry[::-1], *index.members[::-1]):
        if room < 0 or len(folds) == _MOST_CANDIDATES:
            break
        if member.iteration and member.iteration not in folds:
            parts = list(_making_of(member, index))
            room -= sum(map(_size, parts))
            folds[member.iteration] = Fold(_line(member), parts)
    if folds:
        about = "Open one for its diff against its parent, and any prompt and reply."
        about += left_out(len(folds), len(index.members) - 1, "candidates")
        yield Section("Candidates", [Paragraph(about), *(folds[n] for n in sorted(folds))])


def _line(member: Member) -> list[TableCell]:
    result = TableCell("pruned" if member.pruned else f"score {precise(member.score)}")
    if member.has_failed:
        result = TableCell(member.kind.replace("scored", "failed"), tone="bad")
    return [TableCell(member.candidate_id), result, TableCell(shortened(member.summary, 80))]


def _making_of(member: Member, index: SearchIndex) -> Iterator[Part]:
    if member.reason:
        yield Paragraph(shortened(member.reason, 1000))
    if member.reused_from:
        yield Paragraph(f"It has the code of {member.reused_from}, and was not scored again.")
    if member.kind == "scored":
        lines = list(index.tree(member.parent_iteration).diff(index.tree(member.iteration)))
        shown = [shortened(line, _LONGEST_LINE) for line in lines[:_MOST_DIFF_LINES]]
        if shown:
            rest = left_out(len(shown), len(lines), "lines")
            yield Diff(shown, f"Against its parent, {member.parent_id}.{rest}")
    yield from proposal_turns(index, member.iteration)


def _size(part: Part) -> int:
    if isinstance(part, Diff):
        return sum(map(len, part.lines))
    return len(part.text) if isinstance(part, CodeBlock) else 0
