"""Parents, gates, the ranking and the champion."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from explore_cluster.base.statistics import bootstrap_interval, wilson_interval
from explore_cluster.kinds.search import finalists
from explore_cluster.kinds.search.experiment import SearchExperiment
from explore_cluster.kinds.search.population import Member, Proposal, best
from explore_cluster.kinds.search.scoring.scores import ScoredCell, ScoreReport
from explore_cluster.kinds.search.selection import Selector
from tests.support.evolving import experiment_of


def report(rewards):
    cells = [
        ScoredCell(
            position=("train", "default", str(task), 0),
            reward=reward,
            failure={"kind": "crash", "message": ""} if reward is None else None,
            score=reward,
            passed=reward == 1,
            node="n",
        )
        for task, reward in enumerate(rewards)
    ]
    return ScoreReport(candidate_id="", tree_sha256="", stage="search", cells=cells)


def population(*rewards, sizes=None):
    return [
        Member.of(
            Proposal(iteration=n, proposer="", source_bytes=sizes[n] if sizes else 1), report(own)
        )
        for n, own in enumerate(rewards)
    ]


def verdict(*rewards, sizes=None, again=None, **fields):
    """Each candidate scores again as it did in the search, unless `again` says otherwise."""
    scorer = {"kind": "python", "evaluator": "a:b"}
    experiment = SearchExperiment.model_validate({"source": "s", "scorer": scorer} | fields)
    members = population(*rewards, sizes=sizes)
    found, owed = finalists.decide(
        experiment, members, lambda stage, n: report((again or {}).get((stage, n), rewards[n]))
    )
    assert not owed
    return [each.iteration for each in found.ranking], found.champion and found.champion.iteration


def test_the_best_has_the_highest_mean_and_the_earliest_wins_a_tie():
    assert best(population([9, None], [-3, -1], [-2, -2], [-1e308, -1e308])).iteration == 1


def test_pareto_parents_are_undominated_and_drawn_by_the_tasks_that_they_win():
    members = population([1, 0, 0], [1, 1, 0], [0, 0, 1], *[[9, 9, None]] * 600)
    selector = Selector(experiment_of({"parents": "pareto"}))

    drawn = Counter(selector.choose(n, members).parent.iteration for n in range(4, 604))

    assert drawn.keys() == {1, 2}
    assert drawn[1] == pytest.approx(400, abs=40)


def test_only_the_top_three_and_the_seed_are_ranked_and_by_their_new_scores():
    assert verdict([1], [0], [2], [3], [4], again={("validation", 4): [0]}) == ([3, 2, 0, 4], 3)


def test_a_tie_goes_to_fewer_bytes_and_then_to_the_earlier():
    assert verdict([1], [1], [1], sizes=[5, 4, 4]) == ([1, 2, 0], 1)


def test_what_is_minimized_comes_before_the_score():
    assert verdict([1], [2], sizes=[4, 5], minimize=["source_bytes"]) == ([0, 1], 0)


def test_limits_are_inclusive_and_passing_gates_comes_first():
    gates = [{"metric": "source_bytes", "max": 5}]
    assert verdict([1], [2], [3], sizes=[5, 6, 7], gates=gates) == ([0, 1, 2], 0)


def test_a_regression_against_the_seed_fails_its_gate():
    gates = [{"metric": "regressions", "max": 0}]
    assert verdict([1, 0, 0], [0, 1, 1], [1, 0.5, 0], gates=gates) == ([2, 0, 1], 2)
    assert verdict([0.6, 0.6], [0.9, 0.5], gates=gates) == ([0, 1], 0)


@pytest.mark.parametrize(
    "gate",
    [
        {"metric": "unreported", "max": 1},
        {"metric": "pass_rate", "min": 0.8, "confidence": "wilson"},
        {"metric": "pass_rate", "min": 0, "confidence": "wilson", "min_samples": 11},
        {"metric": "score", "min": 0.9, "confidence": "bootstrap"},
        {"metric": "score", "min": 0.95, "split": "test"},
    ],
)
def test_the_first_is_no_champion_unless_it_passes_every_gate(gate):
    rewards = [1] * 9 + [0]

    assert verdict(rewards, gates=[{"metric": "pass_rate", "min": 0.9}]) == ([0], 0)
    assert verdict(rewards, gates=[gate]) == ([0], None)


def test_a_candidate_that_fails_when_scored_afresh_is_no_champion():
    assert verdict([1], [2], again={("final", 1): [None]}) == ([1, 0], None)


levels = st.sampled_from([0.5, 0.9, 0.95, 0.999])


@settings(max_examples=60)
@given(st.integers(0, 50), st.integers(0, 50), levels)
def test_the_wilson_interval_is_scipys(successes, failures, level):
    trials = max(1, successes + failures)
    expected = stats.binomtest(successes, trials).proportion_ci(level, method="wilson")

    assert wilson_interval(successes, trials, level) == pytest.approx(tuple(expected), abs=1e-12)


@settings(max_examples=20)
@given(st.lists(st.floats(-9, 9), min_size=5, max_size=30, unique=True), st.integers(0, 99), levels)
def test_the_bootstrap_interval_is_scipys_for_the_same_seed(values, seed, level):
    options = {"n_resamples": 2000, "confidence_level": level, "method": "percentile"}
    expected = stats.bootstrap([values], np.mean, rng=np.random.default_rng(seed), **options)

    ours = bootstrap_interval(values, seed, trim=0, level=level)

    assert ours == pytest.approx(tuple(expected.confidence_interval), abs=1e-9)
