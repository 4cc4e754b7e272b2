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
from explore_cluster.models.table import Hosted, Script, Tables
from explore_cluster.models.transcript import Transcript
from explore_cluster.runs.spend.reservations import Account


class ModelProposer:
    def __init__(self, options: Proposer, tables: Tables) -> None:
        self._options, self._tables = options, tables

    def __call__(self, request: ProposalRequest) -> ProposalResult:
        transcript, name = Transcript(), request.choice.model or self._options.model
        result = self._propose(request, name, transcript)
        cost = transcript.calls[-1].cost_usd
        return replace(result, transcript=transcript.encoded(), model=name, cost_usd=cost)

    def _propose(
        self, request: ProposalRequest, name: str, transcript: Transcript
    ) -> ProposalResult:
        table = from_iteration(self._tables[name], request.iteration)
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
