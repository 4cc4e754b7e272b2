"""A search on the boundary loop: which step comes next, and how a step is committed."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from explore_cluster.fleet.client.run_lease import RunLease
from explore_cluster.fleet.protocol.units import PlanOptions
from explore_cluster.kinds.search import advice, finalists
from explore_cluster.kinds.search.candidate_store import ERROR, PROPOSAL, REPORTS
from explore_cluster.kinds.search.experiment import MAX_FINALISTS, MAX_IN_FLIGHT
from explore_cluster.kinds.search.index import (
    EVALUATOR,
    SEARCH,
    SearchIndex,
    SearchState,
    Step,
    StepNotes,
    StepSummary,
    step_of,
)
from explore_cluster.kinds.search.outages import LONGEST_STREAK, Outages
from explore_cluster.kinds.search.owed_cells import OwedCells
from explore_cluster.kinds.search.population import (
    Member,
    Outcome,
    Proposal,
    candidate_id,
    iterations_without_gain,
)
from explore_cluster.kinds.search.proposal_pool import ProposalPool, ProposerSetup
from explore_cluster.kinds.search.scoring.grid import Grid
from explore_cluster.kinds.search.scoring.scores import ScoredCell, ScoreReport, score_of
from explore_cluster.models.transcript import TRANSCRIPT
from explore_cluster.runs.caps import SPEND_EXHAUSTED
from explore_cluster.runs.spend.limiter import SpendLimiter
from explore_cluster.runs.spend.reservations import Account
from explore_cluster.runs.storage.directory import write_stored
from explore_cluster.runs.storage.seals import seal_of
from explore_cluster.runs.tracks import Checkpoint, EpochResults, Folded, Plan, RunFailure, Stop

ITERATIONS = Stop(reason="iterations", final=True)
DENIED = Stop(reason=SPEND_EXHAUSTED, aborts=True)
"""A cap denied a proposal, and those before it have all been scored."""
_MAX_NEW_ITERATIONS = Stop(reason="max_new_iterations", aborts=True)
_PATIENCE = Stop(reason="patience", final=True)
_MOMENT_SECONDS = 0.02

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SearchContext:
    """What the tracks of a run share."""

    grid: Grid
    lease: RunLease
    limiter: SpendLimiter
    on_boundary: Callable[[Outcome], object]
    restarts: int = 0
    """How often the search has begun again, after scoring nothing."""


class SearchTrack:
    budget_seconds = math.inf
    epochs_in_flight = max(MAX_IN_FLIGHT, MAX_FINALISTS + 1)  # `plan` keeps to the true limit.
    folder = title = SEARCH

    def __init__(self, context: SearchContext, index: SearchIndex, proposer: ProposerSetup) -> None:
        self._context, self._grid, self.index = context, context.grid, index
        self._experiment, lease = index.experiment, context.lease
        self._proposals = ProposalPool(
            proposer, index, self._grid.suite["train"], context.limiter, lambda: lease.held
        )
        run = lease.program.run
        self.plan_options = PlanOptions(
            run=run,
            label={"run": run, "track": self.folder},
            share=self.folder,
            max_attempts=self._experiment.max_attempts,
        )
        self._failure: RunFailure | None = None
        self._outages = Outages(index)
        self._owed = OwedCells(index, self._grid, self._outages)
        self.units_are_free = not self._experiment.scorer_models
        self._draining, self._resumed_at, self._slots = False, 0, 0

    def restore(self, checkpoint: Checkpoint) -> None:
        index = self.index.load(checkpoint)
        self._outages.give_back()
        self._resumed_at = max(0, len(index.members) - 1)
        self._draining = bool(index.postponed)

    def retire(self) -> None:
        self._proposals.settle()

    def await_replies(self) -> None:
        self._proposals.await_replies()

    def figures(self) -> dict[str, float]:
        state = SearchState.of(self.index.members)
        return {
            **({} if state.best_score is None else {"best": state.best_score}),
            "iterations": state.iterations,
            "errors": sum(member.has_failed for member in self.index.members),
        }

    def plan(self, epoch: int, seconds: float, pending: Sequence[Plan]) -> Plan | Stop | None:
        # After a step is postponed, so are those behind it. Wait for them, then plan all again in
        # order.
        self._draining = self._draining and bool(pending)
        if self._draining:
            return None
        if self._failure:
            raise self._failure
        pending_steps = [step_of(plan) for plan in pending]
        step = self._next(pending_steps)
        if not isinstance(step, Step):
            return step
        proposal = self.index.candidate_store.proposal(step.iteration)
        if not proposal.invalid:
            # This raises if the tree changed on disk: nodes must get the bytes that were proposed.
            self.index.candidate_store.tree(step.iteration)
        positions = self._owed.of(step)
        label = self.index.label(step.iteration)
        units = [
            self._grid.unit(step.stage, position, proposal, self.folder, label)
            for position in positions
        ]
        notes = StepNotes(step=step, positions=positions).model_dump(mode="json")
        files = self._files(proposal) if units else {}
        return Plan(epoch=epoch, planned_at=seconds, units=units, notes=notes, files=files)

    def fold(self, epoch_results: EpochResults) -> Folded:
        notes, index = StepNotes.of(epoch_results.plan), self.index
        step, cells = notes.step, self._cells(notes, epoch_results)
        unsandboxed = any(cell.unsandboxed for cell in cells)
        summary = StepSummary(
            step=step, minutes=epoch_results.seconds / 60, unsandboxed=unsandboxed
        )
        in_turn = step.stage != "search" or step.iteration == len(index.members)
        in_rounds = self._owed.in_rounds(step)
        if len(cells) < len(notes.positions) or not (in_turn or in_rounds):
            self._draining = True
        elif in_turn and not (in_rounds and self._owed.of(step, cells)):
            self._commit(summary, cells)
        index.add(epoch_results.plan.epoch, summary)
        self._owed.note_fold(step)
        self._slots = epoch_results.slots
        return Folded(summary, [] if summary.seals else cells, SearchState.of(index.members))

    def conclude(self, stop: Stop) -> Stop:
        """Nothing to add: `_next` looks for an outage earlier, before the finalists are fixed."""
        return stop

    def announce(self, folded: Folded) -> None:
        assert isinstance(folded.summary, StepSummary)
        member = folded.summary.member
        if member and member.iteration == 0 and (seed := self.index.report("search", 0)):
            for each in (
                *advice.on_seed(seed),
                *advice.on_slots(self._experiment, seed, self._slots),
                *advice.on_options(self._experiment, member),
            ):
                log.warning("%s", each)
        if member:
            self._context.on_boundary(member.outcome())

    def _next(self, pending_steps: Sequence[Step]) -> Step | Stop | None:
        """The next step, or None if that depends on a step or a proposal that is under way."""
        members = self.index.members
        if self.index.has_finalists(pending_steps):
            early = len(members) <= self._last_iteration
            return self._after_search(_PATIENCE if early else ITERATIONS, pending_steps)
        begun, following = self._owed.between_rounds(pending_steps)
        if begun:
            return begun
        if following == 0:
            return Step("search", 0)
        if following not in self._window():
            return None
        judged = self.folder == SEARCH  # A baseline that fails is only a poor baseline.
        outage = self._outages.stop_midway() if judged else None
        if outage and not self._proposals.has_begun(following):
            return None if pending_steps else outage
        if stop := self._reason_to_stop(following):
            if pending_steps:
                return None
            if not stop.final:
                return stop
            outage = self._outages.stop_at_the_end() if judged else None
            return outage or self._after_search(stop, pending_steps)
        for iteration in range(following, self._window().stop):
            if outage or self._reason_to_stop(iteration):
                break
            self._proposals.start(iteration)
        if self._proposals.is_ready(following, _MOMENT_SECONDS):
            return Step("search", following)
        failure = self._proposals.failure
        if pending_steps or not (failure or self._proposals.denied):
            return None
        if self._proposals.busy:  # Others may be about to give what has been paid for.
            time.sleep(_MOMENT_SECONDS)
            return None
        if self._proposals.is_ready(following, 0):
            return Step("search", following)
        if failure:
            raise failure
        return DENIED

    def _after_search(self, stop: Stop, pending_steps: Sequence[Step]) -> Step | Stop | None:
        _, owed = finalists.decide(self._experiment, self.index.members, self.index.report)
        seed_first = sorted(owed, key=lambda each: each[1] != 0)  # It shows an evaluator's outage.
        unplanned = (Step(*each) for each in seed_first if each not in pending_steps)
        return next(unplanned, None if pending_steps else stop)

    @property
    def _last_iteration(self) -> int:
        return self._experiment.last_iteration + len(self._outages.given_back)

    def _is_out_of_patience(self, iteration: int) -> bool:
        patience, outages = self._experiment.patience, self._outages
        if not patience or self._experiment.variants:
            return False
        population = self.index.population_for(iteration)
        if iterations_without_gain(population, outages.given_back) < patience:
            return False
        # During a streak of failures, go on until it ends or is long enough to prove an outage.
        return outages.streak(len(population), LONGEST_STREAK) in (0, LONGEST_STREAK)

    def _window(self) -> range:
        """The iterations that can be proposed now, because the results that they build on are
        in."""
        known = len(self.index.members)
        return range(known, known and known + self._experiment.iterations_in_flight)

    def _reason_to_stop(self, iteration: int) -> Stop | None:
        experiment = self._experiment
        if iteration > self._last_iteration:
            return ITERATIONS
        if self._is_out_of_patience(iteration):
            return _PATIENCE
        most = experiment.max_new_iterations
        enough = most is not None and iteration > self._resumed_at + most
        return _MAX_NEW_ITERATIONS if enough else None

    def _files(self, proposal: Proposal) -> dict[str, str]:
        source = self.index.candidate_store.relative(proposal.iteration, "source")
        files = {digest: f"{source}/{path}" for path, digest in proposal.files.items()}
        if own := self._grid.scoring.files:
            files |= {digest: f"{EVALUATOR}/{path}" for path, digest in own.hashes.items()}
        return files

    def _cells(self, notes: StepNotes, epoch_results: EpochResults) -> list[ScoredCell]:
        """The epoch's scored cells. One that failed through no fault of the candidate is left out,
        and runs again."""
        cells, of_seed = [], notes.step == Step("search", 0)
        whom = self.index.label(notes.step.iteration) if notes.step.iteration else "the seed"
        for place, result in sorted(epoch_results.results.items()):
            try:
                cell = self._grid.cell(notes.positions[place], result)
                if of_seed and cell.failure and cell.failure.kind == "evaluator":
                    message = f"the evaluator raised {cell.failure.message}"
                    raise RunFailure(message, cell.failure.trace)
                cells.append(cell)
            except RunFailure as failure:
                if result.note != SPEND_EXHAUSTED and self._failure is None:
                    self._failure = RunFailure(
                        advice.with_remedy(f"{whom} was not scored: {failure}"), failure.trace
                    )
        if notes.step.stage == "search":
            return cells
        return self._without_evaluator_outage(notes.step, cells)

    def _without_evaluator_outage(self, step: Step, cells: list[ScoredCell]) -> list[ScoredCell]:
        """Fail the run if the evaluator, which scored the seed before, now raises in all its cells.

        Once the run is failing, cells in which the evaluator raised are dropped, for the other
        finalists too, so that a resume scores them again.
        """
        raised = [c.failure for c in cells if c.failure and c.failure.kind == "evaluator"]
        if step.iteration == 0 and raised and len(raised) == len(cells) and not self._failure:
            message = f"the seed was not scored again: the evaluator raised {raised[0].message}"
            self._failure = RunFailure(message, raised[0].trace)
        return [cell for cell in cells if not (self._failure and cell.failure in raised)]

    def _commit(self, summary: StepSummary, cells: list[ScoredCell]) -> None:
        """Write the step's report, and put the hashes of its files in the summary."""
        step, candidate_store = summary.step, self.index.candidate_store
        proposal = candidate_store.proposal(step.iteration)
        report = self._report(step, proposal, cells)
        names = [ERROR if report is None else REPORTS[step.stage]]
        if report:
            self._context.lease.confirm()
            write_stored(candidate_store.path(step.iteration, names[0]), report)
        if report and not report.reused_from:
            name = f"{self.folder}/{step.stage}/{step.iteration}"
            name += f"/{self._context.restarts}" if self._context.restarts else ""
            self._context.limiter.count_cells(name, Account(track=self.folder), len(report.cells))
        if step.stage == "search":
            summary.member = Member.of(proposal, report)
            names.append(PROPOSAL)
            if candidate_store.path(step.iteration, TRANSCRIPT).exists():
                names.append(TRANSCRIPT)
        summary.seals = {
            name: seal_of(candidate_store.path(step.iteration, name)) for name in names
        }

    def _report(
        self, step: Step, proposal: Proposal, cells: list[ScoredCell]
    ) -> ScoreReport | None:
        if proposal.tree_sha256 is None:
            return None
        name = candidate_id(step.iteration)
        if step.stage == "search" and (first := self._owed.scored_as(proposal)) is not None:
            earlier = self.index.report("search", first)
            assert earlier is not None
            reuse = {"candidate_id": name, "reused_from": earlier.candidate_id}
            return earlier.model_copy(update=reuse | {"tree_sha256": proposal.tree_sha256})
        found = {cell.position: cell for cell in (*self.index.leftovers(step), *cells)}
        positions = list(self._grid.positions(step.stage))
        scored = [found[position] for position in positions if position in found]
        return ScoreReport(
            candidate_id=name,
            tree_sha256=proposal.tree_sha256,
            stage=step.stage,
            pruned=len(scored) < len(positions) and score_of(scored) is not None,
            cells=scored,
        )
