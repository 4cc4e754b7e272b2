"""The `model` proposer: one call, whose reply is edits or whole files."""

from dataclasses import replace

from explore_cluster.kinds.search.experiment import Proposer
from explore_cluster.kinds.search.index import SEARCH
from explore_cluster.kinds.search.proposers import prompt
from explore_cluster.kinds.search.proposers.edits import apply_reply, summary_of
from explore_cluster.kinds.search.proposers.request import ProposalRequest, ProposalResult
from explore_cluster.kinds.search.trees import BadTree
from explore_cluster.models.client import Models
from explore_cluster.models.reply import why_cut_short
from explore_cluster.models.table import Hosted, Script
from explore_cluster.models.transcript import Transcript
from explore_cluster.runs.spend.reservations import Account


class ModelProposer:
    def __init__(self, options: Proposer, table: Hosted | Script) -> None:
        self._options, self._table = options, table

    def __call__(self, request: ProposalRequest) -> ProposalResult:
        transcript = Transcript()
        return replace(self._propose(request, transcript), transcript=transcript.encoded())

    def _propose(self, request: ProposalRequest, transcript: Transcript) -> ProposalResult:
        name, table = self._options.model, from_iteration(self._table, request.iteration)
        model = Models(
            {name: table}, request.channel, Account(track=SEARCH), "proposal", transcript=transcript
        )[name]
        message = {"role": "user", "content": prompt.user_message(request)}
        reply = model.complete(prompt.system(self._options), [message])
        try:
            if reason := why_cut_short(reply, name):
                raise BadTree(reason)
            tree = apply_reply(reply.text, request.tree, list(request.bounds.texts(request.tree)))
        except BadTree as error:
            return ProposalResult(
                invalid=str(error), summary=summary_of(reply.text), evidence=reply.text
            )
        return ProposalResult(tree, summary=summary_of(reply.text), evidence=reply.text)


def from_iteration(table: Hosted | Script, iteration: int) -> Hosted | Script:
    """Skip a script ahead, so that iteration n gets its nth reply even after a resume."""
    if isinstance(table, Script):
        return table.model_copy(update={"replies": table.replies[iteration - 1 :]})
    return table
