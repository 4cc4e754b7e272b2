"""A search in the viewer: its candidates, and a record for each cell that scored one."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial

from explore_cluster.base.text import count, duration, precise
from explore_cluster.kinds.search.candidate_store import ERROR, REPORTS, InvalidProposal
from explore_cluster.kinds.search.index import (
    BASELINE,
    SEARCH,
    SearchIndex,
    Step,
    stored_experiment,
)
from explore_cluster.kinds.search.population import Member, candidate_id, rank_of
from explore_cluster.kinds.search.report.transcripts import of_cell, of_proposal
from explore_cluster.kinds.search.scoring.scores import ScoredCell
from explore_cluster.models.transcript import TRANSCRIPT, Call, turns_of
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
from explore_cluster.reports.html.page import (
    Diff,
    Paragraph,
    Part,
    Section,
    Table,
    TableCell,
    left_out,
)
from explore_cluster.runs.storage.directory import read_stored
from explore_cluster.runs.storage.history import History

_MOST_CELLS, _MOST_FILES, _MOST_TURNS, _MOST_DIFF_LINES = 50, 50, 500, 5000
_CANDIDATES = (
    Column("candidate"),
    Column("parent"),
    Column("change"),
    Column("outcome", has_menu=True),
    Column("score", numeric=True),
)
_CELLS = (
    Column("cell"),
    Column("candidate", has_menu=True),
    Column("stage", has_menu=True),
    Column("split", has_menu=True),
    Column("task", has_menu=True),
    Column("outcome", has_menu=True),
    Column("score", numeric=True),
)


class SearchContents(Contents):
    folders = ("artifacts", "candidates")

    def tracks(self) -> Sequence[History]:
        folders = [SEARCH, BASELINE] if (self.directory / BASELINE).exists() else [SEARCH]
        return [History(self.directory, folder) for folder in folders]

    def listings(self) -> Mapping[str, Listing]:
        candidates = all_at_once(self._candidate_rows)
        return {
            "candidates": Listing(_CANDIDATES, ["show", "--json"], candidates, self._candidate),
            "records": Listing(_CELLS, ["export"], self._steps, self._cell),
        }

    @cached_property
    def _index(self) -> SearchIndex:
        experiment = stored_experiment(self.directory, self.reader.manifest)
        return SearchIndex(self.directory, SEARCH, experiment).load()

    @cached_property
    def _members(self) -> dict[str, Member]:
        return {each.candidate_id: each for each in self._index.members}

    def _candidate_rows(self) -> Iterator[Row]:
        for name, each in self._members.items():
            outcome = "failed" if each.kind == "scored" and each.score is None else each.kind
            text = " ".join([name, each.summary, each.reason or "", each.feedback])
            yield Row(name, [name, each.parent_id, each.summary, outcome, each.score], text)

    def _candidate(self, name: str) -> Detail | None:
        if (member := self._members.get(name)) is None:
            return None
        facts = [("Score", TableCell(precise(member.score)))]
        for title, other in [("Parent", member.parent_id), ("Same as", member.reused_from)]:
            facts += [(title, _candidate_link(other))] if other else []
        if children := sum(each.parent_id == name for each in self._index.members):
            link = link_to("candidates", parent=name)
            facts.append(("Parent of", TableCell(count(children, "candidate"), link=link)))
        commands: list[Command] = [["explain", name]]
        if member.tree_sha256:
            facts.append(("Cells", TableCell("all", link=link_to("records", candidate=name))))
            commands.append(["export", "--candidate", name, "--tree", name])
        title = f"{name}: {member.summary}" if member.summary else name
        return Detail(title, facts, [*self._candidate_sections(member)], commands)

    def _candidate_sections(self, member: Member) -> Iterator[Section]:
        store, iteration = self._index.candidate_store, member.iteration
        yield from text_sections({"Why it has no score": member.reason})
        if member.tree_sha256 and member.parent_id:
            yield Section("Diff", [self._diff(self._members[member.parent_id], member)])
        if calls := of_proposal(self._index, iteration):
            yield Section("Prompt", [*_turns(calls, store.relative(iteration, TRANSCRIPT))])
        proposal = store.proposal(iteration)
        if not member.tree_sha256:
            invalid = read_stored(InvalidProposal, store.path(iteration, ERROR))
            yield from text_sections({"The proposer's output": invalid.evidence})
            return
        yield from text_sections({"The proposer's output": "" if calls else proposal.evidence})
        yield Section("Cells", [self._cell_table(iteration)])
        names = sorted(proposal.files)[:_MOST_FILES]
        files = [*file_parts({n: store.relative(iteration, f"source/{n}") for n in names})]
        rest = left_out(len(names), len(proposal.files), "files; `export --tree` writes them all")
        yield Section("Files", [*files, Paragraph(rest)] if rest else files)

    def _diff(self, parent: Member, member: Member) -> Part:
        lines = [*self._index.tree(parent.iteration).diff(self._index.tree(member.iteration))]
        if not lines:
            return Paragraph(f"It is the same as {parent.candidate_id}.")
        shown = lines[:_MOST_DIFF_LINES]
        rest = left_out(len(shown), len(lines), "lines")
        return Diff(shown, f"Against its parent, {parent.candidate_id}.{rest}")

    def _cell_table(self, iteration: int) -> Table:
        cells = [each for stage in REPORTS for each in self._cells(Step(stage, iteration)).items()]
        shown = sorted(cells, key=lambda each: rank_of(each[1].score))[:_MOST_CELLS]
        rows = [
            [
                TableCell(name.partition("/")[2], link=link_to("records", id=name)),
                *map(TableCell, (cell.position.split, cell.position.task, _outcome(cell))),
                TableCell("yes" if cell.transcript else "–"),
                TableCell(precise(cell.score), numeric=True),
            ]
            for name, cell in shown
        ]
        caption = f"The lowest scores come first.{left_out(len(shown), len(cells), 'cells')}"
        return Table(["Cell", "Split", "Task", "Outcome", "Transcript", "Score"], rows, caption)

    def _cells(self, step: Step) -> dict[str, ScoredCell]:
        report, name = self._index.report(*step), f"{candidate_id(step.iteration)}/{step.stage}"
        return {f"{name}/{n}": cell for n, cell in enumerate(report.cells if report else ())}

    def _steps(self) -> Batches:
        return {step: partial(self._cell_rows, step) for step in self._index.committed}

    def _cell_rows(self, step: Step) -> Iterator[Row]:
        for name, cell in self._cells(step).items():
            where = candidate_id(step.iteration), step.stage, cell.position.split
            said = cell.failure.message if cell.failure else "", cell.feedback, cell.stdout
            values = name, *where, cell.position.task, _outcome(cell), cell.score
            yield Row(name, values, " ".join([name, cell.position.task, *said]))

    def _cell(self, name: str) -> Detail | None:
        if (member := self._members.get(name.partition("/")[0])) is None:
            return None
        steps = (Step(stage, member.iteration) for stage in REPORTS)
        if (cell := next(filter(None, (self._cells(s).get(name) for s in steps)), None)) is None:
            return None
        facts = [
            ("Candidate", _candidate_link(member.candidate_id)),
            ("Score", TableCell(precise(cell.score), _outcome(cell))),
            ("Split", TableCell(cell.position.split)),
            ("Profile", TableCell(cell.position.profile)),
            ("Node", TableCell(cell.node)),
            ("Time", TableCell(duration(cell.seconds / 60))),
        ]
        title = f"{member.candidate_id} on {cell.position.task}"
        return Detail(
            title, facts, [*self._cell_sections(cell)], [["explain", member.candidate_id]]
        )

    def _cell_sections(self, cell: ScoredCell) -> Iterator[Section]:
        failure = cell.failure
        texts = {
            "Failure": f"{failure.message}\n{failure.trace or ''}" if failure else None,
            "Feedback": cell.feedback,
            "The candidate's output": cell.stdout,
            "The scorer's output": cell.output,
        }
        yield from text_sections(texts)
        if cell.transcript:
            yield Section("Transcript", [*_turns(of_cell(self._index, cell), cell.transcript)])
        kept = [
            *(text_block(text, n) for n, text in cell.artifacts.items()),
            *file_parts(cell.files),
        ]
        if kept:
            yield Section("Artifacts", kept)
        shown = {"reward", "score", "passed", "metrics", "tries", "setbacks", "unsandboxed"}
        record = cell.position._asdict() | cell.model_dump(mode="json", include=shown)
        yield Section("Record", [json_block(record)])


def _candidate_link(name: str) -> TableCell:
    return TableCell(name, link=link_to("candidates", id=name))


def _outcome(cell: ScoredCell) -> str:
    if cell.failure:
        return f"failed: {cell.failure.kind}"
    return "passed" if cell.passed else "not passed"


def _turns(calls: Sequence[Call], file: str) -> Iterator[Part]:
    turns = [*turns_of(calls)]
    yield from (text_block(text, who) for who, text in turns[:_MOST_TURNS])
    if rest := left_out(_MOST_TURNS, len(turns), "turns"):
        yield Paragraph(rest)
    yield from file_parts({"The whole transcript": file})
