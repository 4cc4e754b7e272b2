"""Choosing parents and models, with no fleet."""

import random
from collections import Counter

import pytest

from explore_cluster.base.seeds import derived_seed
from explore_cluster.kinds.search.archive import Archive
from explore_cluster.kinds.search.ensemble import earnings_of
from explore_cluster.kinds.search.population import best, pareto_front
from explore_cluster.kinds.search.selection import Selector
from tests.support.evolving import evolve, experiment_of, member

DIVERSE = {"parents": "diverse"}
DEPTH = DIVERSE | {"features": {"depth": {"low": 0, "high": 10, "bins": 10}}}
SCRIPTS = {name: {"replies": []} for name in ("main", "cheap", "strong")}


def at_depth(iteration, score, depth):
    return member(iteration, score, metrics={"depth": depth})


def test_a_niche_keeps_its_best_and_values_outside_the_range_count_at_its_ends():
    archive = Archive(experiment_of(DEPTH).proposer)
    for n, (score, depth) in enumerate([(1, 0.5), (3, -1e308), (2, 0.9), (0, 5), (1, 1e308)]):
        archive.add(at_depth(n, score, depth), [0])
    archive.add(member(5, -1), [0])

    held = {niche: each.iteration for niche, each in archive.islands[0].items()}
    assert held == {(0,): 1, (5,): 3, (9,): 4, (None,): 5}


def test_migration_passes_an_islands_best_to_the_next_island_only():
    archive = Archive(experiment_of(DEPTH | {"islands": 3}).proposer)
    archive.add(at_depth(0, 1, 0), [0, 1, 2])
    archive.add(at_depth(1, 9, 5), [0])

    archive.migrate()

    assert [archive.elites(island)[0].iteration for island in range(3)] == [1, 1, 0]


@pytest.mark.parametrize(("rate", "passed"), [(0, []), (0.1, [4]), (0.5, [4, 3])])
def test_the_migration_rate_is_the_share_of_elites_that_pass_rounded_up(rate, passed):
    archive = Archive(experiment_of(DEPTH | {"islands": 2, "migration_rate": rate}).proposer)
    for n in range(1, 5):
        archive.add(at_depth(n, n, n), [0])

    archive.migrate()

    assert [each.iteration for each in archive.elites(1)] == passed


def test_its_own_features_are_not_constants_or_copies_of_the_score():
    archive = Archive(experiment_of(DIVERSE).proposer)
    for n in range(8):
        archive.add(member(n, n, metrics={"a_copy": 2 * n, "constant": 1, "shape": n % 3}), [0])

    assert [axis.name for axis in archive.axes] == ["shape", "diversity"]


@pytest.mark.parametrize("parents", ["best", "pareto", "diverse"])
def test_a_choice_is_the_same_after_a_resume_and_reads_nothing_in_flight(parents):
    experiment = experiment_of({"parents": parents}, iterations=120, iterations_in_flight=5)
    members = evolve(experiment, "rugged")

    for n in (1, 5, 6, 47, 120):
        resumed = Selector(experiment).choose(n, members[: max(0, n - 5) + 1])
        assert resumed.parent.candidate_id == members[n].parent_id


def test_best_and_pareto_choose_as_they_would_from_the_whole_population():
    chance = random.Random(0)
    rows = [{task: chance.randrange(n // 9 + 2) for task in "abcd"} for n in range(80)]
    members = [member(n, sum(row.values()), task_scores=row) for n, row in enumerate(rows)]
    greedy, pareto = Selector(experiment_of()), Selector(experiment_of({"parents": "pareto"}))

    for n in range(1, 80):
        draw = random.Random(derived_seed(0, "parent", n)).choices(*pareto_front(members[:n]))
        assert pareto.choose(n, members).parent is draw[0]
        assert greedy.choose(n, members).parent is best(members[:n])


def test_proposals_in_flight_spread_over_the_elites_though_no_result_has_come_in():
    known = [at_depth(n, 10 - n, n) for n in range(10)]
    members = known + [member(n, None, pruned=True) for n in range(10, 200)]
    selector = Selector(experiment_of(DEPTH | {"islands": 1}, iterations_in_flight=64))

    choices = [selector.choose(n, members) for n in range(74, 138)]

    assert len({each.parent.iteration for each in choices}) >= 6
    of_the_best = next(each for each in choices if each.parent.iteration == 0)
    assert [each.iteration for each in of_the_best.relatives] == [1, 2, 9, 8]


def test_diverse_leaves_a_trap_that_best_stays_in():
    def escapes(proposer):
        experiments = [experiment_of(proposer, iterations=200, seed=seed) for seed in range(5)]
        return sum(best(evolve(each, "trap")).score > 0.5 for each in experiments)

    assert escapes(DIVERSE) >= 3 > escapes({})


def test_a_failure_gets_one_repair_and_only_from_a_proposer_that_can_read():
    members = [member(0, 1), member(1, None), member(2, None, 1), member(3, None, kind="invalid")]
    selector = Selector(experiment_of(DIVERSE, models=SCRIPTS))

    choices = [selector.choose(n, members) for n in (2, 3, 4)]

    assert [each.parent.iteration for each in choices] == [1, 0, 0]
    assert [each.repairs for each in choices] == [members[1], None, members[3]]
    assert Selector(experiment_of(DIVERSE)).choose(2, members).repairs is None


@pytest.mark.parametrize(
    ("gains", "costs", "favoured"),
    [
        ((0.05, 0.5), (1, 2), "strong"),
        ((0.3, 0.5), (1, 30), "cheap"),
        ((0.05, 0.5), (None, 30), "strong"),
    ],
)
def test_weights_shift_to_the_model_that_gains_most_for_its_cost(gains, costs, favoured):
    first = {"cheap": 0.5, "strong": 0.5}
    selector = Selector(experiment_of({"models": first}, models=SCRIPTS))
    members, chance = [member(0, 0)], random.Random(0)
    for n in range(1, 301):
        choice = selector.choose(n, members)
        parent, which = choice.parent, choice.model == "strong"
        score = parent.score + (1 if chance.random() < gains[which] else -1)
        members.append(
            member(n, score, parent.iteration, model=choice.model, cost_usd=costs[which])
        )

    late = Counter(each.model for each in members[100:])
    assert 140 < late[favoured] < 195
    assert sum(each.gain for each in earnings_of(members)) == best(members).score


def test_the_first_weights_hold_until_something_is_gained():
    selector = Selector(experiment_of({"models": {"cheap": 4, "strong": 1}}, models=SCRIPTS))
    members = [member(n, 0, model="cheap" if n else None, cost_usd=1) for n in range(500)]

    drawn = Counter(selector.choose(n, members).model for n in range(1, 501))

    assert drawn["strong"] == pytest.approx(100, abs=25)


@pytest.mark.parametrize(
    ("proposer", "message"),
    [
        ({"features": {"a": {"low": 1}}}, "both low and high"),
        ({"features": {"a": {"low": 1, "high": 1}}}, "low must be below high"),
        ({"models": {"other": 1}}, "models.other: the file uses this model"),
        ({"models": {"cheap": 0}}, "greater than 0"),
        ({"models": {"cheap": 1}, "kind": "mutate"}, "remove models"),
        ({"models": {"cheap": 1}, "model": "strong"}, "not both"),
    ],
)
def test_options_that_cannot_work_are_refused(proposer, message):
    with pytest.raises(ValueError, match=message):
        experiment_of(proposer, models=SCRIPTS)
