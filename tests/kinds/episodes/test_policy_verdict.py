"""The verdict on policies, the order of their episodes, and how many are in flight."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.stats import binomtest

from explore_cluster.base.statistics import sign_test
from explore_cluster.kinds.episodes.experiment import EpisodesExperiment
from explore_cluster.kinds.episodes.grid import Grid
from explore_cluster.kinds.episodes.records import EpisodeSummary
from explore_cluster.kinds.episodes.report.comparison import compare_policies
from explore_cluster.kinds.episodes.report.notes import notes_on
from explore_cluster.kinds.episodes.track import EpisodesContext, EpisodesTrack
from explore_cluster.runs.storage.directory import RunDirectory
from explore_cluster.runs.tracks import Checkpoint, EpochResults

MARKS = {"+": True, "-": False, "?": None}


def episode(policy, seed, success, **more):
    fields = {"task": "t", "seed": seed, "policy": policy, "status": "finished"}
    return EpisodeSummary(**fields, success=success, **more)


def compare(finished=True, **marks):
    episodes = [episode(n, s, MARKS[m]) for n, own in marks.items() for s, m in enumerate(own)]
    return compare_policies([*marks], episodes, finished=finished)


@pytest.mark.parametrize(("wins", "losses"), [(7, 0), (3, 12), (5, 5), (5, 4), (480, 560)])
def test_the_sign_test_is_scipys_binomial_test(wins, losses):
    assert sign_test(wins, losses) == pytest.approx(binomtest(wins, wins + losses).pvalue)


def test_ten_of_ten_beats_three_but_only_in_a_finished_run():
    marks = {"a": "+++-------", "b": "+" * 10}
    assert compare(**marks).verdict.startswith("b is better: of 10 paired seeds, b won 7")
    assert compare(False, **marks).winner is None


def test_a_lead_that_one_pair_would_prove_is_too_small_among_three():
    assert compare(a="++++++", b="------").winner == "a"
    three = compare(a="++++++", b="------", c="------")
    assert (three.winner, three.pairs[0].p_holm) == (None, pytest.approx(3 / 32))


def test_a_winner_must_beat_every_other_policy():
    result = compare(a="+" * 12, b="-" * 12, c="+" * 11 + "-")
    assert [pair.better for pair in result.pairs] == ["a", None, "c"]
    assert (result.winner, result.verdict.startswith("Cannot tell a from c")) == (None, True)


def test_a_policy_cannot_win_by_having_no_score_where_it_would_lose():
    result = compare(a="++++++????", b="------++++")
    assert (result.winner, result.pairs[0].paired) == (None, 6)
    assert "no score could undo" in result.verdict


@pytest.mark.parametrize(("policies", "seeds"), [("ab", 10), ("ab", 60), ("abcd", 25)])
def test_equal_policies_seldom_have_a_winner(policies, seeds):
    chance, trials, winners = np.random.default_rng(0), 600, 0
    known = {(p, s, ok): episode(p, s, ok) for p in policies for s in range(seeds) for ok in (0, 1)}
    for _ in range(trials):
        drawn = chance.random((len(policies), seeds)) < chance.beta(2, 2, seeds)  # Seeds differ.
        cells = zip(itertools.product(policies, range(seeds)), drawn.flat, strict=True)
        episodes = [known[*cell, int(ok)] for cell, ok in cells]
        winners += compare_policies(policies, episodes, finished=True).winner is not None
    assert winners / trials <= 0.05


@pytest.mark.parametrize(
    ("starts", "note"),
    [
        ("xxxx", "Every seed of t began"),
        ("xyzz", "different observations on 1 seed"),
        ("xxyy", None),
    ],
)
def test_an_environment_that_ignores_its_seed_is_pointed_out(starts, note):
    cells = zip(itertools.product((0, 1), "ab"), starts, strict=True)
    episodes = [episode(p, s, True, first_observation_sha256=start) for (s, p), start in cells]
    notes = list(notes_on(episodes, 4, "gymnasium"))
    assert [note in each for each in notes] == ([True] if note else [])


def experiment(seeds, **fields):
    policies = {name: {"plugin": "a:b"} for name in "ab"}
    usual = {"tasks": ["t"], "seeds": [*range(seeds)], "policies": policies}
    return EpisodesExperiment.model_validate(usual | fields)


def test_on_a_physical_robot_each_scene_has_its_policies_in_an_order_of_its_own():
    physical = experiment(40, robot={"name": "arm"})
    trials = Grid(physical, "run-1").trials
    assert [each.seed for each in trials] == sorted([*range(40)] * 2)
    assert 10 < sum(each.policy == "a" for each in trials[::2]) < 30
    assert trials == Grid(physical, "run-1").trials != Grid(physical, "run-2").trials


def test_policies_in_different_servers_run_one_after_the_other():
    tables = {"policies": {n: {"server": n} for n in "ab"}, "servers": {"a": {}, "b": {}}}
    assert [each.policy for each in Grid(experiment(3, **tables), "run").trials] == [*"aaabbb"]


@pytest.mark.parametrize(("slots", "least", "most"), [(2, 500, 512), (8000, 16_000, 40_000)])
def test_the_episodes_in_flight_grow_with_the_fleet(tmp_path, monkeypatch, slots, least, most):
    monkeypatch.setattr(RunDirectory, "read_manifest", lambda _: SimpleNamespace(extensions=[]))
    context = EpisodesContext(experiment(25_000), None, {}, print)
    track = EpisodesTrack(context, RunDirectory(tmp_path), SimpleNamespace(run="run"))
    track.restore(Checkpoint(state={"reached": 1, "scored": 1}))
    track.fold(EpochResults(track.plan(1, 0, []), {}, 0, slots))

    plans = []
    while len(plans) < track.epochs_in_flight:
        plans.append(track.plan(len(plans) + 2, 0, plans))

    positions = [position for plan in plans for position in plan.notes]
    assert least <= len(set(positions)) == len(positions) <= most
