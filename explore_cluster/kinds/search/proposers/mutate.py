"""The `mutate` proposer: a seeded search over the numeric literals of the mutable code."""

import random
from collections.abc import Mapping

from explore_cluster.base.text import count
from explore_cluster.kinds.search.proposers.literals import NumericLiteral, literals_of, rewritten
from explore_cluster.kinds.search.proposers.mutation import step
from explore_cluster.kinds.search.proposers.request import ProposalRequest, ProposalResult
from explore_cluster.kinds.search.trees import BadTree

_MOST_DRAWS = 20
_MOST_NAMED = 3


def mutate(request: ProposalRequest) -> ProposalResult:
    literals, chance = literals_of(request.tree, request.bounds), random.Random(request.seed)
    if not literals:
        return ProposalResult(
            invalid=f"{request.parent.candidate_id} has no numeric literal that may change"
        )
    seen = {member.tree_sha256 for member in request.population}
    try:
        for _ in range(_MOST_DRAWS):
            values = step(literals, chance)
            tree = rewritten(request.tree, values)
            if tree.sha256 not in seen:
                break
    except BadTree as error:  # Longer numbers have taken it past the limit of size.
        return ProposalResult(invalid=str(error))
    return ProposalResult(tree, summary=_summary(values))


def _summary(values: Mapping[NumericLiteral, int | float]) -> str:
    if len(values) > _MOST_NAMED:
        return f"moved {count(len(values), 'literal')}"
    return ", ".join(f"{at.path}:{at.line} {at.value} to {new}" for at, new in values.items())
