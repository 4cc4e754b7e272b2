"""The verdict on a search that the first release finished. It keeps the champion that it named.

Under those rules the seed was a finalist only by its score in the search, it was not always scored
again, `regressions` counted pass rates alone, and a loss to the seed barred nobody.
"""

from collections.abc import Iterator, Sequence

from explore_cluster.base.text import precise
from explore_cluster.kinds.search.experiment import SearchExperiment
from explore_cluster.kinds.search.finalists import FinalistJudge, Reports, SearchVerdict, Standing
from explore_cluster.kinds.search.population import Member, rank_of


def verdict(
    experiment: SearchExperiment, members: Sequence[Member], reports: Reports
) -> SearchVerdict:
    judge = FinalistJudge(experiment, members, reports, regress_by_score=False)
    found = SearchVerdict(
        ranking=judge.ranking(judge.leading()),
        seed_validation=judge.seed_standing("validation"),
    )
    if not (found.ranking and (first := found.ranking[0]).passed):
        return found
    found.final = judge.standing("final", first.iteration)
    found.seed_final = judge.seed_standing("final")
    found.final_gain = judge.gain(first)
    found.champion = found.final if found.final.passed else None
    if found.champion and first.iteration:
        by_score = not experiment.scorer.defines_passing
        today = FinalistJudge(experiment, members, reports, regress_by_score=by_score)
        if against := "; ".join(_against(found, found.champion, members[0], today)):
            found.doubts = [
                f"An earlier version named {first.candidate_id} champion, but the search's own "
                f"evidence goes against that: {against}. The seed is {members[0].candidate_id}."
            ]
    return found


def _against(
    found: SearchVerdict, champion: Standing, seed: Member, today: FinalistJudge
) -> Iterator[str]:
    first, rival = found.ranking[0], found.seed_validation
    for own, seeds in [(champion, found.seed_final), (first, rival)]:
        if seeds and rank_of(own.mean_score) < rank_of(seeds.mean_score):
            yield (
                f"on the {own.split} split it scored {precise(own.mean_score)}, and the seed "
                f"{precise(seeds.mean_score)}"
            )
            break
    else:
        if rival and _merit(rival) < _merit(first):
            yield "the seed would have ranked above it"
    if not (rival or found.seed_final) and rank_of(champion.train_score) < rank_of(seed.score):
        yield (
            f"it scored {precise(champion.train_score)} afresh, and the seed "
            f"{precise(seed.score)} in the search"
        )
    again = [today.standing(stage, champion.iteration) for stage in ("validation", "final")]
    if not all(each.passed for each in again):
        yield "it fails its gate on regressions, once lower scores count as those"


def _merit(standing: Standing) -> tuple[float, ...]:
    """The ranking's sort key, without its tie-breakers."""
    return (*standing.order_before_score(), -rank_of(standing.score))
