"""Which policy is better: an exact test of each pair, on the scenes that both have met."""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence

from pydantic import BaseModel

from explore_cluster.base.statistics import holm, sign_test
from explore_cluster.base.text import count
from explore_cluster.kinds.episodes.records import EpisodeSummary
from explore_cluster.reports.comparison import SIGNIFICANCE

_Outcomes = Mapping[tuple[str, int], bool | None]
"""One policy's success, by task and seed."""


class PolicyPair(BaseModel):
    first: str
    second: str
    paired: int
    """The tasks and seeds at which both have a score."""
    first_only: int
    second_only: int
    """Of those, the ones at which only this policy succeeded."""
    p_value: float
    """Of McNemar's exact test, two-sided."""
    p_holm: float
    better: str | None
    """Null if they cannot be told apart."""


class PolicyComparison(BaseModel):
    winner: str | None
    """The policy that is better than every other."""
    verdict: str
    """The winner or why there is none, in a sentence."""
    pairs: list[PolicyPair]


def compare_policies(
    policies: Sequence[str], episodes: Sequence[EpisodeSummary], *, finished: bool
) -> PolicyComparison:
    outcomes: dict[str | None, dict[tuple[str, int], bool | None]] = {name: {} for name in policies}
    for each in episodes:
        outcomes[each.policy][each.task, each.seed] = each.success
    pairs = _judge_pairs({name: outcomes[name] for name in policies})
    wins = Counter(pair.better for pair in pairs)
    winner = next((name for name in policies if pairs and wins[name] == len(policies) - 1), None)
    if not pairs:
        verdict = "There is only one policy, so nothing is compared."
    elif not finished:  # A run that is stopped when it looks good finds false winners.
        winner, verdict = None, "The run has not finished, so there is no winner yet."
    else:
        verdict = _won(winner, pairs) if winner else _undecided(policies, pairs)
    return PolicyComparison(winner=winner, verdict=verdict, pairs=pairs)


def _judge_pairs(outcomes: Mapping[str, _Outcomes]) -> list[PolicyPair]:
    names = list(itertools.combinations(outcomes, 2))
    tables = [_table(outcomes[first], outcomes[second]) for first, second in names]
    p_values = [sign_test(table[True, False], table[False, True]) for table in tables]
    rows = zip(
        names, tables, p_values, holm(p_values), holm([*map(_doubting, tables)]), strict=True
    )
    return [
        PolicyPair(
            first=first,
            second=second,
            paired=sum(times for cell, times in table.items() if None not in cell),
            first_only=table[True, False],
            second_only=table[False, True],
            p_value=p_value,
            p_holm=p_holm,
            better=(first if table[True, False] > table[False, True] else second)
            if p_doubting < SIGNIFICANCE
            else None,
        )
        for (first, second), table, p_value, p_holm, p_doubting in rows
    ]


def _table(first: _Outcomes, second: _Outcomes) -> Counter[tuple[bool | None, bool | None]]:
    return Counter((success, second[scene]) for scene, success in first.items() if scene in second)


def _doubting(table: Counter[tuple[bool | None, bool | None]]) -> float:
    """The p-value if the leader had failed wherever it has no score and the other succeeded.

    Otherwise a policy that crashes where it would lose could win by that.
    """
    ahead, behind, unscored = table[True, False], table[False, True], table[None, True]
    if ahead < behind:
        ahead, behind, unscored = behind, ahead, table[True, None]
    return sign_test(ahead, min(ahead, behind + unscored))


def _won(winner: str, pairs: Sequence[PolicyPair]) -> str:
    if len(pairs) == 1:
        return f"{winner} is better: {_evidence(pairs[0])}."
    closest = max((pair for pair in pairs if pair.better == winner), key=lambda pair: pair.p_holm)
    return f"{winner} is better than every other policy. Against the closest, {_evidence(closest)}."


def _undecided(policies: Sequence[str], pairs: Sequence[PolicyPair]) -> str:
    lead: Counter[str] = Counter(dict.fromkeys(policies, 0))
    for pair in pairs:
        lead[pair.first] += pair.first_only - pair.second_only
        lead[pair.second] += pair.second_only - pair.first_only
    top = lead.most_common(1)[0][0]
    rivals = (pair for pair in pairs if top in (pair.first, pair.second) and pair.better != top)
    pair = max(rivals, key=lambda each: each.p_holm)
    verdict = f"Cannot tell {pair.first} from {pair.second}: {_evidence(pair)}."
    if pair.p_holm < SIGNIFICANCE:
        return f"{verdict} The episodes that have no score could undo that lead."
    return f"{verdict} More seeds may tell." if pair.first_only + pair.second_only else verdict


def _evidence(pair: PolicyPair) -> str:
    scenes = count(pair.paired, "paired seed")
    if not pair.first_only + pair.second_only:
        return f"of {scenes}, neither won any"
    sides = [(pair.first, pair.first_only), (pair.second, pair.second_only)]
    (leader, ahead), (other, behind) = sorted(sides, key=lambda side: -side[1])
    return (
        f"of {scenes}, {leader} won {ahead:,} and {other} won {behind:,} (p {shown_p(pair.p_holm)})"
    )


def shown_p(p_value: float) -> str:
    return "< 0.001" if p_value < 0.001 else f"= {p_value:.2g}"
