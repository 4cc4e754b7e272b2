"""Reading a search."""

import itertools
import logging
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from explore_cluster.base.errors import InputError
from explore_cluster.base.inputs import suggest
from explore_cluster.base.text import count, precise
from explore_cluster.kinds.search.candidate_store import ERROR, InvalidProposal
from explore_cluster.kinds.search.ensemble import earnings_of
from explore_cluster.kinds.search.index import (
    BASELINE,
    SEARCH,
    SearchIndex,
    Step,
    step_of,
    stored_experiment,
)
from explore_cluster.kinds.search.outages import Outages
from explore_cluster.kinds.search.population import Member, best
from explore_cluster.kinds.search.report.across_runs import (
    ComparedRun,
    ComparedSearches,
    compare_searches,
)
from explore_cluster.kinds.search.report.result import Baseline, SearchResult
from explore_cluster.kinds.search.report.verify import VerifiedSearch, verify_search
from explore_cluster.kinds.search.scoring.scores import ScoredCell, Stage
from explore_cluster.kinds.search.track import DENIED
from explore_cluster.models.transcript import TRANSCRIPT, Call, read_transcript
from explore_cluster.reports.drill_records import ComparedRecord, ComparedTrack, UnitSetbacks
from explore_cluster.reports.item_history import ItemNames, PastResult, PendingWork, planned_state
from explore_cluster.reports.readers import Reader, Rows
from explore_cluster.runs.storage.directory import read_stored

if TYPE_CHECKING:
    from explore_cluster.reports.html.page import Page

_OF_A_MEMBER = {"iteration", "candidate_id", "kind", "parent_id", "summary", "reused_from"}
_LONGEST_EVIDENCE, _MOST_TRANSCRIPTS = 4000, 100

log = logging.getLogger(__name__)


class PastCell(PastResult):
    stage: Stage
    task: str | None = None
    score: float | None = None
    reason: str | None = None
    transcript: list[Call] = []
    transcript_file: str | None = None
    proposal_transcript: list[Call] = []
    """The proposer's calls. They come with the candidate's last record."""
    proposal_transcript_file: str | None = None

    def outcome(self) -> str:
        from explore_cluster.kinds.search.report.transcripts import outline

        text = self.reason or f"score {precise(self.score)}"
        text = text if self.task is None else f"{self.stage}, {self.task}: {text}"
        for whose, calls, file in (
            ("", self.transcript, self.transcript_file),
            ("The proposer made ", self.proposal_transcript, self.proposal_transcript_file),
        ):
            text += outline(calls, f"{whose}{count(len(calls), 'call')}, in {file}:")
        return text


class SearchReader(Reader):
    first_columns = (
        *("iteration", "candidate_id", "kind", "parent_id", "candidate_score", "stage", "split"),
        *("profile", "task", "attempt", "score", "passed", "reason", "node"),
    )

    def result(self) -> SearchResult:
        return self._result(self._index().load(), self._index(BASELINE).load())

    def rows(self) -> Rows:
        index = self._index().load()
        return lambda: (row for step in index.committed for row in _rows(index, step))

    def compare(self, later: Sequence[Self]) -> ComparedSearches:
        return compare_searches([each._for_comparing() for each in (self, *later)])

    def compared_tracks(self) -> list[ComparedTrack]:
        return [ComparedTrack(map(_compared, self.rows()()), self.manifest.status != "passed")]

    def setbacks(self) -> Iterator[UnitSetbacks]:
        experiment = stored_experiment(self.directory, self.manifest)
        for folder in (SEARCH, BASELINE):
            index = SearchIndex(self.directory, folder, experiment).load()
            for report in itertools.starmap(index.report, index.committed):
                if report and not report.reused_from:
                    yield from (UnitSetbacks(cell.setbacks) for cell in report.cells)

    def verify(self) -> VerifiedSearch:
        return verify_search([self._index(), self._index(BASELINE)], self.manifest)

    def page(self) -> "Page":
        from explore_cluster.kinds.search.report.page import search_page

        index, baseline = self._index().load(), self._index(BASELINE).load()
        return search_page(self._result(index, baseline), index, baseline)

    def past(self, item: str, names: ItemNames) -> Iterator[PastResult]:
        for index in (self._index().load(), self._index(BASELINE).load()):
            steps = []
            for step in index.committed:
                names.note(label := index.label(step.iteration))
                steps += [step] if label == item else []
            if steps:
                yield from _with_transcripts(index, steps)

    def planned(self, item: str, names: ItemNames) -> Iterator[tuple[PendingWork, str]]:
        state = planned_state(self.directory, self.manifest)
        for index in (self._index().load(), self._index(BASELINE).load()):
            planned = {index.label(step_of(plan).iteration): plan.epoch for plan in index.pending()}
            following = index.checkpoint.epoch + len(planned) + 1
            waiting = {index.label(iteration): following for iteration in index.waiting_proposals()}
            for label, epoch in (waiting | planned).items():
                names.note(label)
                if label == item:
                    yield PendingWork(epoch=epoch, state=state), label

    def tree(self, candidate: str | None) -> tuple[str, Callable[[Path], None]]:
        index = self._index().load()
        if candidate is None:
            candidate = self._champion_id(index)
        trees = {each.candidate_id: each.iteration for each in index.members if each.tree_sha256}
        if candidate not in trees:
            raise InputError(f"--candidate: {candidate} has no tree; {suggest(candidate, trees)}")
        return candidate, index.tree(trees[candidate]).write

    def _for_comparing(self) -> ComparedRun:
        experiment = stored_experiment(self.directory, self.manifest)
        return ComparedRun(self.manifest, experiment, self.result())

    def _champion_id(self, index: SearchIndex) -> str:
        verdict = index.verdict()
        for doubt in verdict.doubts:
            log.warning("%s", doubt)
        if verdict.champion:
            return verdict.champion.candidate_id
        hint = ""
        if verdict.final and verdict.lost_to_the_seed:
            hint = (
                f", as {verdict.final.candidate_id} was worse than the seed; for the seed, add "
                f"--candidate {index.members[0].candidate_id}"
            )
        elif leader := best(index.members):
            hint = f"; for its best, add --candidate {leader.candidate_id}"
        raise InputError(f"{self.directory.path} has no champion{hint}")

    def _index(self, folder: str = SEARCH) -> SearchIndex:
        return SearchIndex(self.directory, folder, stored_experiment(self.directory, self.manifest))

    def _result(self, index: SearchIndex, baseline: SearchIndex) -> SearchResult:
        verdict, leader, stop = index.verdict(), best(index.members), index.checkpoint.stop
        champion, passed = verdict.champion, self.manifest.status == "passed"
        return SearchResult._read(
            self.directory,
            self.manifest,
            **dict(verdict),
            gain=champion and verdict.final_gain,
            outcomes=[member.outcome() for member in index.members],
            completed=stop is not None and stop.final,
            stop_reason=stop and stop.reason,
            best_candidate_id=leader and leader.candidate_id,
            best_score=leader and leader.score,
            champion_candidate_id=champion and champion.candidate_id,
            champion_score=champion and champion.train_score,
            champion_source=champion and index.candidate_store.path(champion.iteration, "source"),
            earnings=earnings_of(index.members),
            baseline=_baseline(baseline.members),
            warnings=[*verdict.doubts, *_warnings(index, baseline, passed=passed)],
        )


def _baseline(members: list[Member]) -> Baseline | None:
    leader = best(members)
    score = leader.score if leader else None
    return Baseline(iterations=len(members) - 1, best_score=score) if members else None


def _warnings(index: SearchIndex, baseline: SearchIndex, *, passed: bool) -> Iterator[str]:
    if any(summary.unsandboxed for _, summary in index.committed.values()):
        yield "Some cells ran with no sandbox, which their node's owner had turned off."
    if index.checkpoint.stop == DENIED and not index.experiment.scorer_models:
        used = len(index.members) - 1 - len(Outages(index).given_back)
        yield (
            f"To choose a champion now, with no more calls, resume with iterations = {used}. "
            "That ends the search."
        )
    if passed and index.experiment.wants_baseline and not baseline.members:
        yield "There is no mutate baseline, as the code that may change has no numbers."


def _rows(index: SearchIndex, step: Step) -> Iterator[dict[str, Any]]:
    """One for each cell, or one for an invalid proposal."""
    member, report = index.members[step.iteration], index.report(*step)
    about = member.model_dump(include=_OF_A_MEMBER) | {"candidate_score": member.score}
    about["stage"] = step.stage
    if index.experiment.prune:
        about["pruned"] = member.pruned
    if report is None:
        yield about | {"score": None, "reason": member.reason}
    for cell in report.cells if report else ():
        own = cell.model_dump(mode="json", exclude={"position", "setbacks", "output"})
        yield about | cell.position._asdict() | own | {"reason": _reason(cell)}


def _reason(cell: ScoredCell) -> str | None:
    return f"{cell.failure.kind}: {cell.failure.message}" if cell.failure else None


def _with_transcripts(index: SearchIndex, steps: list[Step]) -> list[PastCell]:
    """One candidate's records. Only the last have their transcripts, which can be long."""
    from explore_cluster.kinds.search.report.transcripts import of_proposal

    records = [past for step in steps for past in _past(index, step, index.committed[step][0])]
    for past in records[-_MOST_TRANSCRIPTS:]:
        if past.transcript_file:
            past.transcript = read_transcript(index.history.directory / past.transcript_file)
    last, iteration = records[-1], steps[0].iteration
    if calls := of_proposal(index, iteration):
        last.proposal_transcript = calls
        last.proposal_transcript_file = index.candidate_store.relative(iteration, TRANSCRIPT)
    return records


def _past(index: SearchIndex, step: Step, epoch: int) -> Iterator[PastCell]:
    report = index.report(*step)
    if report is None:
        invalid = read_stored(InvalidProposal, index.candidate_store.path(step.iteration, ERROR))
        yield PastCell(
            epoch=epoch,
            stage=step.stage,
            execution_status="invalid",
            reason=invalid.reason,
            node=None,
            attempt=0,
            seconds=0,
            setbacks=[],
            traceback=invalid.evidence[-_LONGEST_EVIDENCE:],
        )
        return
    for cell in report.cells:
        status = "failed" if cell.failure else "ok"
        yield PastCell(
            epoch=epoch,
            stage=step.stage,
            task=cell.position.task,
            execution_status=f"as {report.reused_from}" if report.reused_from else status,
            score=cell.score,
            reason=_reason(cell),
            node=cell.node,
            attempt=cell.tries,
            seconds=cell.seconds,
            setbacks=cell.setbacks,
            traceback=cell.failure.trace if cell.failure else None,
            output="".join([cell.stdout if cell.failure else "", cell.output or ""]) or None,
            transcript_file=cell.transcript,
        )


def _compared(row: dict[str, Any]) -> ComparedRecord:
    task = f" on task {row['task']}" if row.get("task") else ""
    return ComparedRecord.of(f"{row['candidate_id']}{task}", row, {"node", "tries", "seconds"})
