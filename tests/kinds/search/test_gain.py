"""The seed as a finalist, and the champion's gain over it."""

import numpy as np
import pytest
from scipy import stats

from explore_cluster.kinds.search import legacy_verdict
from tests.benchmarks.false_gains import SHAPES, share_better
from tests.support.contests import judged, searched, splits

HELD_OUT = splits(train=2, validation=2, test=4)
PROFILES = {"x": {}, "y": {}}


def by_split(seed=0.6, **own):
    return lambda n, stage, at: own[at.split] if n else seed


def in_the_final(reward):
    """The candidate leads until then, and the seed always scores 0."""
    return lambda n, stage, at: 0 if n == 0 else reward(at) if stage == "final" else 1


def test_the_seed_is_champion_over_candidates_that_only_fit_the_train_split():
    found = judged(by_split(train=0.9, validation=0.1, test=0.1), splits=HELD_OUT)

    assert [each.iteration for each in found.ranking] == [0, 1, 2, 3]
    assert (found.champion.iteration, found.final_gain) == (0, None)


@pytest.mark.parametrize("fields", [{}, {"minimize": ["source_bytes"]}])
def test_a_candidate_that_is_worse_on_the_test_split_is_no_champion(fields):
    reward = by_split(train=0.9, validation=0.9, test=0.1)

    found = judged(reward, 1, sizes=[2, 1], splits=HELD_OUT, **fields)

    assert (found.champion, found.final_gain.verdict) == (None, "worse")


@pytest.mark.parametrize(
    "fields", [{"minimize": ["source_bytes"]}, {"gates": [{"metric": "source_bytes", "max": 1}]}]
)
def test_with_no_test_split_a_lower_score_may_be_the_price_of_what_was_asked_for(fields):
    found = judged(by_split(train=0.5), 1, sizes=[2, 1], **fields)

    assert (found.champion.iteration, found.final_gain.verdict) == (1, "worse")


def test_with_no_test_split_a_lead_that_reverses_afresh_makes_no_champion():
    assert judged(in_the_final(lambda at: -1), 1).lost_to_the_seed


def test_the_gain_is_scipys_paired_test_over_tasks_in_the_final_stage():
    rewards = np.random.default_rng(0).random((2, 4, 2, 3)) + np.reshape([0, 0.5], (2, 1, 1, 1))

    def reward(n, stage, at):
        if (stage, at.split) != ("final", "test"):
            return 100 * n
        return rewards[n, int(at.task[-1]), "xy".index(at.profile), at.attempt]

    gain = judged(reward, 1, splits=HELD_OUT, profiles=PROFILES).final_gain

    seed, own = rewards.mean(axis=(2, 3))
    expected = stats.ttest_rel(own, seed)
    assert (gain.split, gain.cells, gain.verdict) == ("test", 24, "better")
    assert (gain.mean, gain.low, gain.high, gain.p_value) == pytest.approx(
        ((own - seed).mean(), *expected.confidence_interval(), expected.pvalue)
    )


def test_with_one_task_its_attempts_are_the_samples_and_profiles_add_none():
    rewards = [0.1, 0.9, 0.5]

    gain = judged(in_the_final(lambda at: rewards[at.attempt]), 1, profiles=PROFILES).final_gain

    assert gain.p_value == pytest.approx(stats.ttest_1samp(rewards, 0).pvalue)
    assert (gain.split, gain.verdict) == ("train", "cannot_tell")


def test_many_attempts_do_not_make_up_for_tasks_that_disagree():
    reward = in_the_final(lambda at: 0.9 if at.task == "train-0" else 0.1)

    found = judged(reward, 1, splits=splits(train=2), final_attempts=50)

    assert (found.champion.iteration, found.final_gain.verdict) == (1, "cannot_tell")


@pytest.mark.parametrize("attempts", [1, 2, 3])
def test_for_a_scorer_with_no_noise_the_difference_decides(attempts):
    gain = judged(lambda n, *_: n / 1000, 1, final_attempts=attempts).final_gain

    assert (gain.verdict, gain.low, gain.mean, gain.high) == ("better", 0.001, 0.001, 0.001)


@pytest.mark.parametrize("attempts", [1, 2])
def test_so_few_attempts_of_a_scorer_that_has_varied_decide_nothing(attempts):
    gain = judged(in_the_final(lambda at: 0.5), 1, final_attempts=attempts).final_gain

    assert (gain.verdict, gain.mean, gain.low) == ("cannot_tell", 0.5, None)


@pytest.mark.parametrize(("validation", "said"), [(0.6, "cannot_tell"), (0.7, "better")])
def test_two_tasks_that_agree_need_a_lead_in_the_ranking_too(validation, said):
    reward = by_split(train=0.9, validation=validation, test=0.9)

    found = judged(reward, 1, sizes=[2, 1], splits=splits(train=2, validation=2, test=2))

    assert found.final_gain.verdict == said


def test_the_largest_scores_give_a_finite_gain():
    gain = judged(lambda n, *_: 1e308 if n else -1e308, 1).final_gain

    assert gain.verdict == "better"
    assert np.isfinite(gain.high)


@pytest.mark.parametrize(("scored", "cells"), [((), 0), (("test-0",), 3)])
def test_a_seed_that_fails_cells_bars_no_candidate(scored, cells):
    found = judged(lambda n, _, at: 0.9 if n else 1 if at.task in scored else None, splits=HELD_OUT)

    assert [each.iteration for each in found.ranking] == [1, 2, 3, 0]
    assert found.champion.iteration == 1
    assert (found.final_gain.cells, found.final_gain.verdict) == (cells, "cannot_tell")


def trading(n, stage, at):
    """The candidate gains at one task, and loses a little at the other."""
    return [[0.6, 0.6], [0.9, 0.5]][n][int(at.task[-1])]


NO_REGRESSIONS = {"splits": splits(train=2), "gates": [{"metric": "regressions", "max": 0}]}


@pytest.mark.parametrize(
    ("scorer", "champion"), [({}, 0), ({"pass_threshold": 0.55}, 0), ({"pass_threshold": 0.4}, 1)]
)
def test_a_lower_fractional_score_is_a_regression_unless_a_threshold_says_not(scorer, champion):
    assert judged(trading, 1, scorer=scorer, **NO_REGRESSIONS).champion.iteration == champion


def test_a_reward_that_rises_above_one_is_no_regression():
    assert judged(lambda n, *_: 1 + n, 1, **NO_REGRESSIONS).champion.iteration == 1


@pytest.mark.parametrize("shape", ["1 task", "1 task, final_attempts = 2", "2 a split"])
def test_fair_coins_are_seldom_called_better(shape):
    assert share_better(SHAPES[shape], "binary", trials=300) <= 0.05


def test_a_real_lead_is_found():
    assert share_better(SHAPES["2, 2 and 30 for test"], "fractional", trials=10, lead=0.2) == 1


@pytest.mark.parametrize(
    ("reward", "fields", "doubt"),
    [
        (by_split(train=0.9, validation=0.1, test=0.1), {"splits": HELD_OUT}, "test split it"),
        (by_split(train=0.9, validation=0.1, test=0.7), {"splits": HELD_OUT}, "validation split"),
        (by_split(train=0.9), {"minimize": ["source_bytes"]}, "would have ranked above it"),
        (trading, NO_REGRESSIONS, "fails its gate on regressions"),
        (by_split(train=0.9, validation=0.9, test=0.9), {"splits": HELD_OUT}, None),
    ],
)
def test_the_first_rules_keep_their_champion_and_say_what_goes_against_it(reward, fields, doubt):
    found = legacy_verdict.verdict(*searched(reward, 1, sizes=[1, 2], finalists=1, **fields))

    assert found.champion.iteration == 1
    assert doubt in found.doubts[0] if doubt else not found.doubts


def test_the_first_rules_doubt_a_champion_that_fell_below_a_seed_never_scored_again():
    experiment, members, report = searched(
        lambda n, stage, _: 0.6 if n == 0 else 0.9 if stage == "search" else 0.1, 1, finalists=1
    )

    found = legacy_verdict.verdict(experiment, members, lambda s, n: report(s, n) if n else None)

    assert (found.champion.iteration, found.final_gain) == (1, None)
    assert "0.1 afresh, and the seed 0.6 in the search" in found.doubts[0]
