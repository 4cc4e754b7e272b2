import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from explore_cluster.base.statistics import (
    bootstrap_interval,
    holm,
    interquartile_mean,
    mann_whitney,
)
from tests.benchmarks.false_winners import sampling_error, share_named, wins

samples = st.lists(st.integers(0, 20).map(float), min_size=2, max_size=14)


@settings(max_examples=30)
@given(samples)
def test_the_interquartile_mean_is_scipys_trimmed_mean(values):
    assert interquartile_mean(values) == pytest.approx(stats.trim_mean(values, 0.25))


@settings(max_examples=30)
@given(samples, samples)
def test_a12_is_the_share_of_pairs_won_with_ties_as_half(first, second):
    won = sum((a > b) + (a == b) / 2 for a in first for b in second)
    assert mann_whitney(first, second)[1] == pytest.approx(won / len(first) / len(second))


def test_the_p_value_is_that_of_a_two_sided_permutation_test():
    first, second = [1, 4, 6, 9, 12], [7, 10, 11, 13, 15]

    def rank_sum(a, b, axis):
        return stats.rankdata(np.concatenate([a, b], axis), axis=axis)[..., :5].sum(axis)

    expected = stats.permutation_test((first, second), rank_sum, vectorized=True).pvalue
    assert mann_whitney(first, second)[0] == pytest.approx(expected)


def test_samples_of_one_value_do_not_differ():
    assert mann_whitney([3] * 5, [3] * 5) == (1, 0.5)
    assert bootstrap_interval([3] * 5, 0) == (3, 3)


def test_the_bootstrap_interval_is_close_to_scipys_and_depends_only_on_its_seed():
    rng = random.Random(0)
    values = [rng.gauss(100, 10) for _ in range(20)]
    expected = stats.bootstrap(
        (values,), lambda v, axis: stats.trim_mean(v, 0.25, axis), method="percentile", rng=1
    )

    interval = bootstrap_interval(values, -7)

    assert interval == pytest.approx(expected.confidence_interval, abs=0.4)
    assert interval == bootstrap_interval(values, -7) != bootstrap_interval(values, 8)


def test_holm_scales_by_rank_and_keeps_the_order():
    assert holm([0.04, 0.01, 0.03, 0.005]) == pytest.approx([0.06, 0.03, 0.06, 0.02])
    assert holm([0.6, 0.9]) == [1, 1]


@pytest.mark.parametrize("design", [(2, 5, "tied"), (2, 10, "normal")])
def test_identical_arms_get_a_winner_at_most_one_time_in_twenty(design):
    assert 0 < share_named(*design, trials=1000) <= 0.05 + sampling_error(1000)


def test_a_real_lead_is_found_and_never_given_to_another_arm():
    winners = list(wins(3, 10, "normal", 100, lead=20))
    assert winners.count("0") >= 80
    assert set(winners) <= {"0", None}
