"""Getting proposals, each in a thread of its own, so that a slow one holds nothing else up."""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from pydantic import JsonValue

from explore_cluster.base.errors import ExploreClusterError, encodable
from explore_cluster.base.seeds import derived_seed
from explore_cluster.base.text import count, shortened
from explore_cluster.kinds.search.bounds import Bounds
from explore_cluster.kinds.search.index import BASELINE, SearchIndex
from explore_cluster.kinds.search.likeness import code_digest, tokens_changed
from explore_cluster.kinds.search.population import Proposal
from explore_cluster.kinds.search.proposers.request import ProposalRequest, ProposalResult, Propose
from explore_cluster.kinds.search.proposers.scratch import SCRATCH_REMEDY
from explore_cluster.kinds.search.reservation_order import ReservationTurn
from explore_cluster.kinds.search.selection import Choice, Selector
from explore_cluster.kinds.search.trees import BadTree, Tree
from explore_cluster.runs.spend.limiter import SpendLimiter
from explore_cluster.runs.spend.reservations import SpendExhausted
from explore_cluster.runs.tracks import RunFailure

_LONGEST_SUMMARY, _LONGEST_REASON = 200, 1000
_SETTLING_SECONDS, _AWAITING_SECONDS, _POLL_SECONDS = 2, 30, 0.05

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ProposerSetup:
    """A track's proposer, and the options with which it is called."""

    name: str
    propose: Propose
    bounds: Bounds
    ignores_layout: bool = False
    """Whether trees that differ only in comments or layout are scored once."""
    bounded: bool = True
    """Whether its trees must keep within `bounds`. Fixed variants need not."""
    takes_turns: bool = False
    """Whether proposals reserve their model calls in order (see `reservation_order`). Only a
    proposer that calls its model straight away can afford to."""

    def proposal_of(self, result: ProposalResult, iteration: int) -> Proposal:
        tree = result.tree
        return Proposal(
            iteration=iteration,
            proposer=self.name if iteration else "seed",
            summary=shortened(encodable(result.summary), _LONGEST_SUMMARY),
            invalid=result.invalid and shortened(encodable(result.invalid), _LONGEST_REASON),
            crashed=result.crashed,
            files=tree.hashes if tree else {},
            executable=sorted(tree.executable) if tree else [],
            source_bytes=tree.size if tree else 0,
            evidence=encodable(result.evidence),
            code_sha256=code_digest(tree) if tree and self.ignores_layout else None,
            tokens_changed=tokens_changed(self.bounds.seed, tree) if tree else 0,
            model=result.model,
            cost_usd=result.cost_usd,
        )


class ProposalPool:
    """Runs a track's proposer in threads, and saves each proposal to the candidate store."""

    def __init__(
        self,
        proposer: ProposerSetup,
        index: SearchIndex,
        tasks: dict[str, JsonValue],
        limiter: SpendLimiter,
        may_write: Callable[[], bool],
    ) -> None:
        self._proposer, self._index, self._tasks = proposer, index, tasks
        self._limiter, self._may_write = limiter, may_write
        self._selector = Selector(index.experiment, for_baseline=index.folder == BASELINE)
        self._done: dict[int, threading.Event] = {}
        """By iteration, set when its thread ends. A thread whose `join` is interrupted looks
        ended."""
        self._last_turn: ReservationTurn | None = None
        self.failure: BaseException | None = None
        """The error that stopped a proposer. No proposal is started after it."""
        self.denied = False
        """Whether a cap denied a proposer's call. No proposal is started after that either."""

    def start(self, iteration: int) -> None:
        """Have the iteration proposed, unless it has been or is being."""
        stopped = self.failure or self.denied
        if not (stopped or self.has_begun(iteration)):
            choice = self._selector.choose(iteration, self._index.members)
            before = self._last_turn if self._proposer.takes_turns else None
            turn = self._last_turn = ReservationTurn(self._limiter, before)
            self._done[iteration] = threading.Event()
            # A daemon, because a call to a model cannot be stopped, and must not delay an exit.
            arguments = iteration, choice, turn
            threading.Thread(target=self._work, args=arguments, daemon=True).start()

    def has_begun(self, iteration: int) -> bool:
        return iteration in self._done or self._index.candidate_store.has(iteration)

    def is_ready(self, iteration: int, patience: float) -> bool:
        """Whether the proposal is on disk, after waiting up to `patience` seconds for it."""
        if done := self._done.get(iteration):
            if not done.wait(patience):
                return False
            del self._done[iteration]
        return self._index.candidate_store.has(iteration)

    @property
    def busy(self) -> bool:
        return not all(done.is_set() for done in self._done.values())

    def await_replies(self) -> None:
        """Wait for open model calls, as a reply that is lost is charged at its worst case."""
        if not (self.busy and (calls := self._open_calls())):
            return
        log.warning(
            "Waiting up to %d s for %s to a model. An interrupt now ends the wait.",
            _AWAITING_SECONDS,
            count(calls, "open call"),
        )
        give_up = time.monotonic() + _AWAITING_SECONDS
        while self.busy and self._open_calls() and time.monotonic() < give_up:
            time.sleep(_POLL_SECONDS)
        self.settle()

    def settle(self) -> None:
        """Give proposals that have been paid for a moment to reach the disk."""
        give_up = time.monotonic() + _SETTLING_SECONDS
        for done in self._done.values():
            done.wait(max(0, give_up - time.monotonic()))

    def _open_calls(self) -> int:
        proposals = self._limiter.spend().by_kind.get("proposal")
        return proposals.open_calls if proposals else 0

    def _work(self, iteration: int, choice: Choice, turn: ReservationTurn) -> None:
        try:
            began, request = time.monotonic(), self._request(iteration, choice, turn)
            result = self._judged(self._proposer.propose(request), request.tree)
            proposal = self._proposer.proposal_of(result, iteration)
            proposal.parent_id = request.parent.candidate_id
            proposal.seconds = time.monotonic() - began
            self._limiter.check()
            while not self._may_write():  # Redis is away, or another coordinator has the run.
                time.sleep(_POLL_SECONDS)
                self._limiter.check()
            self._index.candidate_store.put(proposal, result.tree, result.transcript)
        except SpendExhausted:
            self.denied = True
        except ExploreClusterError as error:
            message = f"the proposer failed in iteration {iteration}: {error}"
            self.failure = self.failure or RunFailure(message, getattr(error, "trace", None))
        except BaseException as error:
            self.failure = self.failure or error
        finally:
            turn.end()
            self._done[iteration].set()

    def _request(self, iteration: int, choice: Choice, turn: ReservationTurn) -> ProposalRequest:
        return ProposalRequest(
            iteration=iteration,
            seed=derived_seed(self._index.experiment.seed, "proposal", iteration),
            choice=choice,
            tree=self._index.tree(choice.parent.iteration),
            population=self._index.population_for(iteration),
            index=self._index,
            tasks=self._tasks,
            bounds=self._proposer.bounds,
            channel=turn,
            check=self._limiter.check,
        )

    def _judged(self, result: ProposalResult, parent: Tree) -> ProposalResult:
        """The proposal, made invalid if it changes what the bounds do not allow."""
        if result.tree is None or not self._proposer.bounded:
            return result
        changed = ", ".join(parent.differences(result.tree)) or "nothing"
        result = replace(result, summary=result.summary or f"changed {changed}")
        assert result.tree is not None
        bounds = self._proposer.bounds
        try:
            bounds.check(result.tree)
        except BadTree as error:
            evidence = "\n".join([result.evidence, *parent.diff(result.tree)])
            reason, added = str(error), result.tree.files.keys() - parent.files.keys()
            if self._proposer.name in ("command", "agent") and not all(map(bounds.allows, added)):
                reason += f"; {SCRATCH_REMEDY}"
            return replace(result, tree=None, invalid=reason, evidence=evidence)
        return result
