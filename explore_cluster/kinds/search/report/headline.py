"""What every summary of a search leads with: how it compares with the seed, on fresh cells."""

from collections.abc import Iterator

from explore_cluster.base.text import count, precise
from explore_cluster.kinds.search.experiment import Split
from explore_cluster.kinds.search.finalists import Standing
from explore_cluster.kinds.search.gain import LEVEL, Gain
from explore_cluster.kinds.search.report.result import SearchResult
from explore_cluster.kinds.search.report.tables import rule

_CLAIMS = {
    "better": "The champion is {}, which is better than the seed",
    "worse": "The champion is {}, but it is worse than the seed",
    "cannot_tell": "Cannot tell whether the champion, {}, beats the seed",
}


def headline(result: SearchResult) -> str:
    if not result.outcomes:
        return "The seed has not been scored yet."
    if result.best_candidate_id is None:
        return "No candidate has a score."
    if result.final and result.champion_candidate_id:
        if result.final.iteration == 0:
            return _nothing_beat_the_seed(result, result.final)
        if result.gain:
            claim = _CLAIMS[result.gain.verdict].format(result.champion_candidate_id)
            return f"{claim}: {_comparison(result, result.final, result.gain)}."
        return _never_compared(result, result.final)
    if not (result.completed and result.ranking):
        return (
            f"No verdict yet. By the search's own scores, the best so far is "
            f"{result.best_candidate_id}, with {precise(result.best_score)}, and the seed has "
            f"{precise(result.outcomes[0].score)}."
        )
    return _no_champion(result)


def notes(result: SearchResult) -> Iterator[str]:
    """What a reader needs in order to weigh the headline."""
    if (final := result.final) and (gain := result.final_gain):
        yield from _limits(result, gain)
        then, now = precise(final.search_score), precise(final.train_score)
        yield f"On the train split, {final.candidate_id} had {then} in the search and {now} afresh."
    elif final and final.iteration == 0 and final.split == "test":
        yield f"On the test split, the seed scored {precise(final.mean_score)}."
    if baseline := result.baseline:
        yield (
            f"With no model, mutate reached {precise(baseline.best_score)} in "
            f"{count(baseline.iterations, 'iteration')}, beside this search's "
            f"{precise(result.best_score)}. Both are the searches' own scores, and so no verdict."
        )


def signed(value: float) -> str:
    return f"{value:+.4g}" if value else "0"


def _interval(gain: Gain) -> str | None:
    """None if the samples had no spread to make one from."""
    if gain.low is None or gain.high is None or gain.low == gain.high:
        return None
    return f"{LEVEL:.0%} interval {signed(gain.low)} to {signed(gain.high)}"


def _where(split: Split) -> str:
    return "when scored afresh" if split == "train" else f"on the {split} split"


def _comparison(result: SearchResult, final: Standing, gain: Gain) -> str:
    own = precise(final.mean_score)
    seeds = result.seed_final.mean_score if result.seed_final else None
    against = "the seed failed" if seeds is None else f"the seed {precise(seeds)}"
    scores = f"{_where(gain.split)} it scored {own}, and {against}"
    if gain.mean is None:
        return scores
    pairs = count(gain.cells, "pair")
    if spread := _interval(gain):
        support = f"; {spread}; p = {gain.p_value:.2g}"
    else:
        all_alike = gain.low is not None and gain.cells > 1
        support = f" in each of {pairs}" if all_alike else f" in {pairs}"
    return f"{scores} (gain {signed(gain.mean)}{support})"


def _limits(result: SearchResult, gain: Gain) -> Iterator[str]:
    if result.seed_final and result.seed_final.mean_score is None:
        yield f"The gain leaves out the cells that the seed failed, and has {gain.cells:,} left."
    elif gain.low is None:
        yield "So few samples cannot tell a gain from luck. Use more tasks or final_attempts."
    elif gain.verdict == "cannot_tell" and gain.low != gain.high:
        yield "Luck could explain the difference. More tasks or final_attempts narrow the interval."
    if gain.split != "test":
        used = "the search" if gain.split == "train" else "the ranking"
        yield (
            f"There is no test split, so the comparison has fresh random seeds but the tasks that "
            f"{used} used. It says nothing of other tasks."
        )


def _nothing_beat_the_seed(result: SearchResult, seed: Standing) -> str:
    claim = f"Nothing beat the seed, so the champion is {seed.candidate_id}"
    first, *others = result.ranking
    if not others:
        then, now = precise(seed.search_score), precise(seed.train_score)
        return f"{claim}: the only finalist, with {then} in the search and {now} scored afresh."
    second = others[0]
    scores = f"{_where(first.split)} it scored {precise(first.score)}"
    if second.failure:
        return f"{claim}: {scores}, and the next, {second.candidate_id}, failed."
    why = ""
    if not second.passed:
        why = f", but {_shortfall(second)}"
    elif lows := [name for name, low in first.minimized.items() if low != second.minimized[name]]:
        why = f", but it loses on {lows[0]}"
    return f"{claim}: {scores}, and the next, {second.candidate_id}, {precise(second.score)}{why}."


def _never_compared(result: SearchResult, champion: Standing) -> str:
    """The headline for a champion that the first release named without scoring the seed again."""
    claim = _CLAIMS["cannot_tell"].format(champion.candidate_id)
    if seed := result.seed_validation:
        own, seeds = precise(result.ranking[0].mean_score), precise(seed.mean_score)
        return (
            f"{claim}: {_where(seed.split)} it scored {own}, and the seed {seeds}, but those "
            "cells also chose it."
        )
    now = precise(champion.train_score)
    return f"{claim}: it scored {now} afresh, but the seed was not scored again."


def _no_champion(result: SearchResult) -> str:
    first, gain = result.final or result.ranking[0], result.final_gain
    name = first.candidate_id if first.iteration else "the seed"
    if first.passed and gain:
        comparison = _comparison(result, first, gain)
        return f"No champion: {name} ranks first, but is worse than the seed: {comparison}."
    claim = f"No champion: {name} ranks first, but {_shortfall(first)}"
    if gain and first.mean_score is not None:
        return f"{claim}; {_comparison(result, first, gain)}."
    return f"{claim}."


def _shortfall(standing: Standing) -> str:
    gate = next((gate for gate in standing.gates if not gate.passed), None)
    return f"fails the gate {rule(gate)} on {gate.split}" if gate else "failed when scored again"
