"""The baseline track: a search with no model, which a model's search is compared with."""

from collections.abc import Sequence

from explore_cluster.kinds.search.index import BASELINE, SearchIndex, Step
from explore_cluster.kinds.search.proposal_pool import ProposerSetup
from explore_cluster.kinds.search.track import ITERATIONS, SearchContext, SearchTrack
from explore_cluster.runs.tracks import Checkpoint, Folded, Stop


class BaselineTrack(SearchTrack):
    """`mutate`, from the same seed and for as many iterations as a search that has finished."""

    folder = title = BASELINE

    def __init__(
        self,
        context: SearchContext,
        index: SearchIndex,
        proposer: ProposerSetup,
        search: SearchIndex,
    ) -> None:
        super().__init__(context, index, proposer)
        self._search, self._may_begin = search, False

    def announce(self, folded: Folded) -> None:
        """Do nothing: `on_boundary` is called only for the main search."""

    def _next(self, pending_steps: Sequence[Step]) -> Step | Stop | None:
        if not self._may_begin:
            return Stop(reason="search_unfinished")
        return super()._next(pending_steps)

    def restore(self, checkpoint: Checkpoint) -> None:
        super().restore(checkpoint)
        ended = self._search.history.read_checkpoint().stop
        self._may_begin = ended is not None and ended.final

    def _reason_to_stop(self, iteration: int) -> Stop | None:
        return ITERATIONS if iteration >= len(self._search.members) else None

    def _after_search(self, stop: Stop, pending_steps: Sequence[Step]) -> Stop:
        return stop
