"""What the `model` proposer says to its model."""

import json
import re
from collections.abc import Iterator

from explore_cluster.base.text import precise, shortened
from explore_cluster.kinds.search.candidate_store import ERROR, InvalidProposal
from explore_cluster.kinds.search.excerpts import excerpt, has_error
from explore_cluster.kinds.search.experiment import Proposer
from explore_cluster.kinds.search.population import Member, rank_of
from explore_cluster.kinds.search.proposers.edits import DIVIDER, REPLACE, SEARCH
from explore_cluster.kinds.search.proposers.request import ParentCell, ProposalRequest
from explore_cluster.kinds.search.scoring.cells import Failure
from explore_cluster.runs.storage.directory import read_stored

_MOST_CELLS, _MOST_RECENT, _MOST_METRICS, _MOST_ARTIFACTS = 8, 10, 20, 4
_MOST_ERRORS = 2
_LONGEST_NOTE, _LONGEST_DIFF, _MOST_FIXED_TEXT = 1500, 4000, 40_000

_TASK = """\
You improve a program, one proposal at a time. Each is run and scored, and higher is better.
Where a file has EVOLVE-BLOCK-START and EVOLVE-BLOCK-END lines, keep them, and change only what lies
between them. Begin your reply with one line that says what you changed and why."""

_FORMS = {
    "search-replace": f"""\
Then give each edit in this form:

FILE: path/of/the/file
{SEARCH}
whole lines, copied exactly, that stand in one place only
{DIVIDER}
the lines that replace them
{REPLACE}

If any edit does not apply, the whole proposal is lost. To add a file, write its FILE line and then
its text in a fenced block.""",
    "whole-files": """\
Then give each file that you change or add, complete, in this form:

FILE: path/of/the/file
```
its whole text
```""",
}


def system(options: Proposer) -> str:
    parts = [options.instructions.strip(), _TASK, _FORMS[options.edits]]
    return "\n\n".join(filter(None, parts)) + "\nTo remove a file, write DELETE: and its path."


def user_message(request: ProposalRequest) -> str:
    parts = [
        *_history(request),
        *_errors(request),
        *_rivals(request),
        *_files(request),
        *_results(request),
    ]
    return "\n\n".join([*parts, _task(request)])


def _task(request: ProposalRequest) -> str:
    parent, failed = request.parent.candidate_id, request.choice.repairs
    if failed is None:
        return f"Propose a change to {parent}."
    if failed.kind == "scored":
        return f"Repair {parent}: keep its idea, and mend what made it fail."
    return (
        f"Make the change that {failed.candidate_id} meant to, in a form that applies to {parent}."
    )


def _history(request: ProposalRequest) -> Iterator[str]:
    if recent := request.population[1:][-_MOST_RECENT:]:
        yield "# Recent proposals"
        yield "\n".join(
            f"- {each.candidate_id}, from {each.parent_id}: {each.summary} ({_result(each)})"
            for each in recent
        )


def _errors(request: ProposalRequest) -> Iterator[str]:
    """A proposal that went wrong is seldom the next parent, so its code and its error are shown
    apart."""
    for member in request.population[-_MOST_ERRORS:]:
        if member.kind == "invalid":
            path = request.index.candidate_store.path(member.iteration, ERROR)
            yield f"# Why {member.candidate_id}, from {member.parent_id}, was refused"
            yield f"{member.reason}. It was:"
            yield _fenced(shortened(read_stored(InvalidProposal, path).evidence, _LONGEST_DIFF))
        cell = request.worst_cell(member)
        is_parent = member.iteration == request.parent.iteration
        if cell is None or (is_parent and not cell.failure):
            continue
        # The section on the parent's results already shows everything but its printed output.
        said = {} if is_parent else {"Feedback": cell.feedback, **cell.artifacts}
        if cell.failure or not cell.score:
            said["Printed"] = cell.stdout
        notes = [f"{name}:\n{text}" for name, text in said.items() if has_error(text)]
        if cell.failure and not is_parent:
            notes.insert(0, _failed(cell.failure))
        if notes:
            yield f"# What went wrong in {member.candidate_id}"
            yield from (_fenced(excerpt(note, _LONGEST_NOTE)) for note in notes[:_MOST_ARTIFACTS])
        if member.iteration and (notes or cell.failure):
            before, after = map(request.index.tree, (member.parent_iteration, member.iteration))
            yield f"The change from {member.parent_id} that made {member.candidate_id}:"
            yield _fenced(shortened("\n".join(before.diff(after)), _LONGEST_DIFF))


def _rivals(request: ProposalRequest) -> Iterator[str]:
    for rival in request.choice.relatives:
        diff = "\n".join(request.tree.diff(request.index.tree(rival.iteration)))
        yield f"# How {rival.candidate_id} ({_result(rival)}) differs from the program"
        yield _fenced(shortened(diff, _LONGEST_DIFF))


def _files(request: ProposalRequest) -> Iterator[str]:
    yield f"# The program: {request.parent.candidate_id} ({_result(request.parent)})"
    room = _MOST_FIXED_TEXT
    for path in request.tree.files:
        text = request.tree.text(path)
        if text is not None and request.bounds.allows(path):
            yield f"FILE: {path}\n{_fenced(text)}"
        elif text is not None and len(text) <= room:
            room -= len(text)
            yield f"{path} may not be changed:\n{_fenced(text)}"
        else:
            yield f"{path} may not be changed, and is not shown."


def _results(request: ProposalRequest) -> Iterator[str]:
    cells = sorted(request.cells(), key=lambda cell: rank_of(cell.score))
    yield f"# Its results, worst first ({min(len(cells), _MOST_CELLS)} of {len(cells)})"
    for cell in cells[:_MOST_CELLS]:
        yield "\n".join(excerpt(line, _LONGEST_NOTE) for line in _about(cell))


def _about(cell: ParentCell) -> Iterator[str]:
    if cell.task is not None:
        yield f"Task: {json.dumps(cell.task, ensure_ascii=False)}"
    if cell.failure:
        yield _failed(cell.failure)
    else:
        yield f"Score: {precise(cell.score)}"
    if metrics := list(cell.metrics.items())[:_MOST_METRICS]:
        yield "Metrics: " + ", ".join(f"{name} {precise(value)}" for name, value in metrics)
    if cell.feedback:
        yield f"Feedback: {cell.feedback}"
    errors_first = sorted(cell.artifacts.items(), key=lambda each: not has_error(each[1]))
    yield from (f"{name}: {text}" for name, text in errors_first[:_MOST_ARTIFACTS])


def _failed(failure: Failure) -> str:
    return f"Failed ({failure.kind}): {failure.trace or failure.message}"


def _result(member: Member) -> str:
    if member.pruned:
        return str(member.reason)
    if member.score is None:
        return f"{'invalid' if member.kind == 'invalid' else 'failed'}: {member.reason}"
    return f"score {precise(member.score)}"


def _fenced(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{text.rstrip()}\n{fence}"
