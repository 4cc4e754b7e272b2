"""The `model` proposer: one call, whose reply is edits or whole files."""

from explore_cluster.models.client import Models
from explore_cluster.models.reply import why_cut_short
from explore_cluster.models.table import Hosted, Script
from explore_cluster.optimize.edits import apply_reply, summary_of
from explore_cluster.optimize.experiment import Proposer
from explore_cluster.optimize.index import SEARCH
from explore_cluster.optimize.proposers import prompt
from explore_cluster.optimize.proposers.brief import Brief, Offer
from explore_cluster.optimize.trees import BadTree
from explore_cluster.runs.reserving import Account


class ModelProposer:
    def __init__(self, options: Proposer, table: Hosted | Script) -> None:
        self._options, self._table = options, table

    def __call__(self, brief: Brief) -> Offer:
        name, table = self._options.model, from_iteration(self._table, brief.iteration)
        model = Models({name: table}, brief.line, Account(track=SEARCH), "proposal")[name]
        request = {"role": "user", "content": prompt.request(brief)}
        reply = model.complete(prompt.system(self._options), [request])
        try:
            if reason := why_cut_short(reply, name):
                raise BadTree(reason)
            tree = apply_reply(reply.text, brief.tree, list(brief.bounds.texts(brief.tree)))
        except BadTree as error:
            return Offer(invalid=str(error), summary=summary_of(reply.text), evidence=reply.text)
        return Offer(tree, summary=summary_of(reply.text), evidence=reply.text)


def from_iteration(table: Hosted | Script, iteration: int) -> Hosted | Script:
    """A script gives iteration n its nth reply, however the run was resumed."""
    if isinstance(table, Script):
        return table.model_copy(update={"replies": table.replies[iteration - 1 :]})
    return table
