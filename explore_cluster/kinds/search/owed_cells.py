"""Which cells a step still needs: none for a repeat, and with `prune`, one round at a time."""

from collections.abc import Iterable, Sequence

from explore_cluster.base.seeds import derived_seed
from explore_cluster.kinds.search.index import SearchIndex, Step
from explore_cluster.kinds.search.outages import Outages
from explore_cluster.kinds.search.population import Proposal, leaders
from explore_cluster.kinds.search.pruning import LEADERS, Race, Scores
from explore_cluster.kinds.search.scoring.grid import Grid
from explore_cluster.kinds.search.scoring.scores import Position, ScoredCell


class OwedCells:
    def __init__(self, index: SearchIndex, grid: Grid, outages: Outages) -> None:
        self._index, self._grid, self._outages = index, grid, outages
        self._races: dict[int, Race] = {}
        self._needs_cells: dict[Step, bool] = {}
        """Kept from one fold of a step to its next, as the loop asks many times a second."""

    def of(self, step: Step, fresh: Sequence[ScoredCell] = ()) -> list[Position]:
        """The cells to run next. `fresh` are finished ones that the index does not have yet."""
        proposal = self._index.candidate_store.proposal(step.iteration)
        if proposal.invalid or (step.stage == "search" and self._is_a_repeat(proposal)):
            return []
        scores = _scores([*self._index.leftovers(step), *fresh])
        if self.in_rounds(step):
            return self._race(step.iteration).next_round(scores)
        return [each for each in self._grid.positions(step.stage) if each not in scores]

    def in_rounds(self, step: Step) -> bool:
        return self._index.experiment.prune and step.stage == "search"

    def note_fold(self, step: Step) -> None:
        self._needs_cells.pop(step, None)
        if step in self._index.committed:
            self._races.pop(step.iteration, None)

    def between_rounds(self, pending: Sequence[Step]) -> tuple[Step | None, int]:
        """A step that has begun and can go on, if there is one. Else the first iteration that has
        not begun.

        Outcomes are committed in order. So a step that ends ahead of an earlier one waits, and is
        committed by an epoch with no cells.
        """
        step, earlier_are_ending = Step("search", len(self._index.members)), True
        while step in pending or (self.in_rounds(step) and step in self._index.postponed):
            if self.in_rounds(step):
                if step not in self._needs_cells:
                    self._needs_cells[step] = bool(self.of(step))
                if step not in pending and (self._needs_cells[step] or earlier_are_ending):
                    return step, step.iteration
                earlier_are_ending &= not self._needs_cells[step]
            step = Step("search", step.iteration + 1)
        return None, step.iteration

    def scored_as(self, proposal: Proposal) -> int | None:
        """The first iteration that had the same code, leaving out refunded ones."""
        identity, given_back = proposal.identity, self._outages.given_back
        first = self._index.first_with_identity.get(identity)
        if first not in given_back:
            return first
        same = (each.iteration for each in self._index.members if each.identity == identity)
        return next((iteration for iteration in same if iteration not in given_back), None)

    def _is_a_repeat(self, proposal: Proposal) -> bool:
        store, ahead = (
            self._index.candidate_store,
            range(len(self._index.members), proposal.iteration),
        )
        in_flight = (store.proposal(iteration).identity for iteration in ahead)
        return self.scored_as(proposal) is not None or proposal.identity in in_flight

    def _race(self, iteration: int) -> Race:
        if iteration not in self._races:
            index, experiment = self._index, self._index.experiment
            known = index.population_for(iteration) if iteration else []
            leading = leaders(known)[:LEADERS]
            reports = (index.report("search", each.iteration) for each in leading)
            self._races[iteration] = Race(
                self._grid.positions("search"),
                [_scores(report.cells) for report in reports if report],
                derived_seed(experiment.seed, "rounds", iteration),
            )
        return self._races[iteration]


def _scores(cells: Iterable[ScoredCell]) -> Scores:
    return {cell.position: cell.score for cell in cells}
