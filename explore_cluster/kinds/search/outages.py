"""Telling an outage from a run of bad proposals, and refunding the iterations that it spoiled.

A refunded ("given back") iteration keeps its outcome. It counts against neither `iterations` nor
`patience`, so the search goes on for that many more.
"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import BaseModel

from explore_cluster.base.text import count, shortened
from explore_cluster.kinds.search.advice import with_remedy
from explore_cluster.kinds.search.candidate_store import ERROR, InvalidProposal
from explore_cluster.kinds.search.index import SearchIndex
from explore_cluster.kinds.search.population import Member
from explore_cluster.kinds.search.scoring.scores import ScoredCell
from explore_cluster.runs.storage.directory import read_stored, write_stored
from explore_cluster.runs.tracks import Stop

PERSISTENT_FAILURE, NOTHING_SCORED = "persistent_failure", "nothing_scored"
LONGEST_STREAK = 10

_Kind = Literal["crashed", "invalid", "evaluator"]
_ALIKE_AT_THE_END: dict[_Kind, int] = {"crashed": 2, "invalid": 3, "evaluator": LONGEST_STREAK}
"""How many identical failures of each kind at the end of a search count as an outage. A bad
candidate often makes an evaluator raise, and seldom makes a proposer's process fail."""
_SHOWN_LINES, _LONGEST_LINE = 5, 300
_WORD = re.compile(r"\w+")


class _Failure(NamedTuple):
    kind: _Kind
    reason: str
    output: Sequence[str] = ()
    """The last lines that the proposer printed."""

    @property
    def message(self) -> str:
        return f"{self.reason}, and said: {' '.join(self.output)}" if self.output else self.reason

    @property
    def pattern(self) -> str:
        """The reason and the last line, without times, counts and request ids."""
        text = " ".join([self.reason, *self.output[-1:]])
        return _WORD.sub(lambda word: word[0] if word[0].isalpha() else "", text)


class _GivenBack(BaseModel):
    iterations: list[int] = []


class Outages:
    """Finds streaks of failed iterations, and keeps the refunded ones in `given-back.json`."""

    def __init__(self, index: SearchIndex) -> None:
        self._index = index
        stored = read_stored(_GivenBack, self._path) if self._path.exists() else _GivenBack()
        self.given_back = set(stored.iterations)
        self._failures: dict[int, _Failure | None] = {}

    @property
    def _path(self) -> Path:
        return self._index.history.directory / f"{self._index.folder}/given-back.json"

    def owed(self) -> set[int]:
        """The iterations that a resume would refund, including those already refunded."""
        stop, known = self._index.checkpoint.stop, len(self._index.members)
        failed = stop is not None and stop.reason == PERSISTENT_FAILURE
        return self.given_back | set(range(known - self.streak(known), known) if failed else ())

    def give_back(self) -> None:
        if (owed := self.owed()) != self.given_back:
            write_stored(self._path, _GivenBack(iterations=sorted(owed)))
            self.given_back = owed

    def streak(self, known: int, most: int | None = None) -> int:
        """How many of the first `known` iterations, counting back from the last, look like an
        outage."""
        length = 0
        while length != most and self._failure(known - 1 - length):
            length += 1
        return length

    def stop_midway(self) -> Stop | None:
        return self._stop() if self._last_are_alike(LONGEST_STREAK) else None

    def stop_at_the_end(self) -> Stop | None:
        """The stop for an outage as the search ends, when a shorter streak of failures is
        enough."""
        known = len(self._index.members)
        if nothing_scored(self._index):
            return self._stop()
        if (last := self._failure(known - 1)) is None:
            return None
        streak = self.streak(known)
        long = streak >= LONGEST_STREAK and last.kind != "evaluator"
        always = last.kind == "crashed" and streak == known - 1 - len(self.given_back)
        alike = self._last_are_alike(_ALIKE_AT_THE_END[last.kind])
        return self._stop() if long or always or alike else None

    def _last_are_alike(self, length: int) -> bool:
        known = len(self._index.members)
        if self.streak(known, length) < length:
            return False
        last = filter(None, map(self._failure, range(known - length, known)))
        return len({failure.pattern for failure in last}) == 1

    def _stop(self) -> Stop:
        members = self._index.members
        last = self._failure(len(members) - 1)
        if nothing_scored(self._index):
            failure = _cells(self._index, members[0])[0].failure
            seed = members[0].reason or (failure and f"{failure.kind}: {failure.message}")
            outage = f"nothing was scored, and the seed failed with {seed}"
            if len(members) > 1 and (latest := last.message if last else members[-1].reason):
                outage += f"; the last proposal failed with {latest}"
            return Stop(reason=NOTHING_SCORED, outage=outage)
        assert last is not None
        who = "the evaluator" if last.kind == "evaluator" else "the proposer"
        span = count(self.streak(len(members)), "iteration")
        outage = f"{who} failed in the last {span}: {last.message}"
        if last.kind == "evaluator":
            outage = with_remedy(outage)
        return Stop(reason=PERSISTENT_FAILURE, outage=outage)

    def _failure(self, iteration: int) -> _Failure | None:
        if iteration == 0 or iteration in self.given_back or self._index.experiment.variants:
            return None
        if iteration not in self._failures:
            self._failures[iteration] = self._read_failure(self._index.members[iteration])
        return self._failures[iteration]

    def _read_failure(self, member: Member) -> _Failure | None:
        index, iteration = self._index, member.iteration
        if member.kind == "scored":
            # A failed cell has no score, or with `failed_cells` a score of 0.
            failures = [] if member.score else [cell.failure for cell in _cells(index, member)]
            raised = [each.message for each in failures if each and each.kind == "evaluator"]
            everywhere = raised and len(raised) == len(failures)
            return _Failure("evaluator", raised[0]) if everywhere else None
        if index.candidate_store.proposal(iteration).crashed:
            output = read_stored(
                InvalidProposal, index.candidate_store.path(iteration, ERROR)
            ).evidence
            lines = [shortened(line, _LONGEST_LINE) for line in output.splitlines() if line.strip()]
            return _Failure("crashed", str(member.reason), lines[-_SHOWN_LINES:])
        # Once a proposer has shown that it works, an invalid proposal is merely a bad one.
        has_worked = any(each.kind == "scored" for each in index.members[1:iteration])
        return None if has_worked else _Failure("invalid", str(member.reason))


def nothing_scored(index: SearchIndex) -> bool:
    """Whether no candidate has a real score. A 0 that `failed_cells` gave to all cells is not
    one."""
    return not any(
        member.score or not all(cell.failure for cell in _cells(index, member))
        for member in index.members
        if member.score is not None
    )


def _cells(index: SearchIndex, member: Member) -> list[ScoredCell]:
    report = index.report("search", member.iteration)
    return report.cells if report else []
