"""A search's calls to models, for `explain` and the report."""

from collections.abc import Iterator, Sequence

from explore_cluster.base.text import count, number, precise, shortened
from explore_cluster.kinds.search.index import SearchIndex
from explore_cluster.kinds.search.population import Member, rank_of
from explore_cluster.kinds.search.report.result import SearchResult
from explore_cluster.kinds.search.scoring.scores import ScoredCell, mean_metrics
from explore_cluster.models.transcript import TRANSCRIPT, Call, read_transcript, turns_of
from explore_cluster.reports.html.page import (
    CodeBlock,
    Fold,
    Heading,
    Paragraph,
    Part,
    Section,
    Table,
    TableCell,
    left_out,
)

_MOST_CELLS, _MOST_TURNS, _LONGEST_TURN = 20, 60, 4000
_LONGEST_PROMPT = 30_000
_MOST_LINES, _LONGEST_LINE = 10, 100
_USE = {"model_calls": "Calls", "model_tokens": "Tokens", "cost_usd": "Cost, $"}


def of_cell(index: SearchIndex, cell: ScoredCell) -> list[Call]:
    return read_transcript(index.history.directory / cell.transcript) if cell.transcript else []


def of_proposal(index: SearchIndex, iteration: int) -> list[Call]:
    path = index.candidate_store.path(iteration, TRANSCRIPT)
    return read_transcript(path) if path.exists() else []


def outline(calls: Sequence[Call], title: str) -> str:
    """A line for each of the first and the last turns, to follow a line of `explain`."""
    lines = [
        f"{who}: {shortened(' '.join(text.split()), _LONGEST_LINE)}"
        for who, text in turns_of(calls)
    ]
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES // 2 : -_MOST_LINES // 2] = ["…"]
    return "\n      ".join([f"\n    {title}", *lines]) if calls else ""


def proposal_turns(index: SearchIndex, iteration: int) -> Iterator[Part]:
    if calls := of_proposal(index, iteration):
        yield Heading(f"How {index.label(iteration)} was proposed: {_calls(calls)}")
        file = index.candidate_store.relative(iteration, TRANSCRIPT)
        yield from _turns(calls, file, _LONGEST_PROMPT if len(calls) == 1 else _LONGEST_TURN)


def transcript_sections(
    result: SearchResult, index: SearchIndex, chosen: Member
) -> Iterator[Section]:
    parts: list[Part] = [*_use(result, index)]
    for iteration in dict.fromkeys((chosen.iteration, 0)):
        parts += _cells(index, iteration)
    if parts:
        yield Section("Transcripts", parts)


def _use(result: SearchResult, index: SearchIndex) -> Iterator[Part]:
    rows: list[list[TableCell | str]] = []
    for each in result.ranking if index.experiment.scorer.gateway else ():
        report = index.report("validation", each.iteration)
        means = mean_metrics(report.of(each.split) if report else ())
        name = TableCell(each.candidate_id, each.summary)
        rows.append([name, TableCell.of(each.score), *(TableCell.of(means.get(n)) for n in _USE)])
    if rows:
        caption = (
            "Means for a cell, where the finalists were ranked. The judge's calls are left out."
        )
        yield Table(["Candidate", "Score", *_USE.values()], rows, caption)


def _cells(index: SearchIndex, iteration: int) -> Iterator[Part]:
    report = index.report("search", iteration)
    cells = [cell for cell in report.cells if cell.transcript] if report else []
    shown = sorted(cells, key=lambda cell: rank_of(cell.score))[:_MOST_CELLS]
    if shown:
        yield Heading(f"{index.label(iteration) if iteration else 'The seed'} on the train split")
        yield Paragraph(f"The lowest scores come first.{left_out(len(shown), len(cells), 'cells')}")
    for cell in shown:
        calls, failure = of_cell(index, cell), cell.failure
        verdict = TableCell(f"failed: {failure.kind}", tone="bad") if failure else None
        score = TableCell(f"score {precise(cell.score)}", tone="good" if cell.passed else "plain")
        said = [
            Paragraph(shortened(text, 1000))
            for text in (failure and failure.message, cell.feedback)
            if text
        ]
        line = [TableCell(cell.position.task), verdict or score, TableCell(_calls(calls))]
        yield Fold(line, [*said, *_turns(calls, str(cell.transcript))])


def _calls(calls: Sequence[Call]) -> str:
    if all(call.scripted for call in calls):
        return count(len(calls), "scripted call")
    cost = sum(call.cost_usd or 0 for call in calls)
    return count(len(calls), "call") + (f" · ${number(cost)}" if cost else "")


def _turns(calls: Sequence[Call], file: str, longest: int = _LONGEST_TURN) -> Iterator[Part]:
    turns = list(turns_of(calls))
    shown = turns[: _MOST_TURNS // 2] + turns[_MOST_TURNS // 2 :][-_MOST_TURNS // 2 :]
    yield from (CodeBlock(shortened(text, longest), shortened(who, 60)) for who, text in shown)
    yield Paragraph(f"It is kept whole in {file}.{left_out(len(shown), len(turns), 'turns')}")
