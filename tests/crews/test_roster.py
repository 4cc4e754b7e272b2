import itertools
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from explore_cluster.crews.churn import Churn
from explore_cluster.crews.history import CrewHistory
from explore_cluster.crews.policies import BUILT_IN, Pool, seeded_sample
from explore_cluster.crews.roster import ChurnEvent
from explore_cluster.crews.selectors import BuiltInSelector


def played(schedule, nodes="abcd", policy="static", **sizes):
    """`schedule` is like "0 kill a, 3 spawn a". Every arm opens first."""
    selectors = {arm: BuiltInSelector(policy, size) for arm, size in (sizes or {"one": 2}).items()}
    history = CrewHistory.begin(7, {arm: s.provenance for arm, s in selectors.items()}, nodes)
    listed = (each.split() for each in schedule.split(",") if each)
    events = [*(ChurnEvent(0, "open", arm) for arm in selectors)]
    events += (ChurnEvent(int(t), kind, name) for t, kind, name in listed)
    history.play(events, lambda vacancy: selectors[vacancy.arm].choose(vacancy.pool, None, None))
    return history


def rebuilds(result):
    return [(each.t, each.dropped, "".join(each.crew)) for each in result.rebuilds]


def test_only_the_kill_of_a_member_is_a_drop():
    (result,) = played("0 kill d, 1 kill a, 3 spawn a").results()

    assert result.initial_crew == ["a", "b"]
    assert rebuilds(result) == [(1, "a", "bc")]
    assert (result.drops, result.deferred, result.every_drop_rebuilt) == (1, 0, True)


def test_a_deferred_rebuild_names_the_node_that_dropped_and_kills_meanwhile_are_no_drops():
    (result,) = played("1 kill c, 2 kill a, 3 kill b, 5 spawn a, 9 spawn c", "abc").results()

    assert rebuilds(result) == [(9, "a", "ac")]
    assert (result.drops, result.deferred, result.steps_without_crew) == (1, 1, 7)


def test_a_drop_that_waits_for_a_node_of_the_same_step_is_deferred():
    (result,) = played("4 kill a, 4 spawn a", "ab").results()

    assert (result.deferred, result.steps_without_crew) == (1, 0)


def test_a_wait_that_never_ends_counts_up_to_the_last_event():
    (result,) = played("2 kill a, 8 kill b", "ab").results()

    assert (result.deferred, result.steps_without_crew, result.every_drop_rebuilt) == (1, 6, False)


def test_with_no_first_crew_not_every_drop_is_rebuilt():
    (result,) = played("0 kill a", "a").results()

    assert (result.initial_crew, result.drops, result.every_drop_rebuilt) == ([], 0, False)


@pytest.mark.parametrize(("kind", "crew"), [("kill", "cd"), ("drain", "ac")])
def test_the_heuristic_shuns_a_node_that_died_but_not_one_that_drained(kind, crew):
    (result,) = played(f"0 {kind} a, 1 spawn a, 2 kill b", policy="agent").results()

    assert rebuilds(result)[-1] == (2, "b", crew)


def test_an_event_that_changes_nothing_is_counted_and_is_no_death():
    history = played("0 kill d, 1 kill d, 2 spawn a")

    assert history.roster.idle_events == 2
    assert len(list(history.event_lines())) == 1


def test_an_arm_that_waits_gets_the_nodes_of_one_that_ends():
    first, second = played("5 close one", "abc", one=2, two=2).results()

    assert (first.initial_crew, second.initial_crew) == (["a", "b"], ["a", "b"])


def test_the_random_policy_is_uniform_and_the_same_in_every_python():
    draws = [seeded_sample("abcd", 2, 7, {}, draw) for draw in range(3000)]

    assert draws[:3] == [["d", "c"], ["a", "b"], ["c", "a"]]
    assert all(420 < n < 580 for n in Counter(map(frozenset, draws)).values())


@pytest.mark.parametrize(
    "crew", [None, "ab", ["a"], ["a", "a"], ["a", "z"], ["a", ["b"]], [*"abc"]]
)
def test_an_answer_that_is_not_size_distinct_live_nodes_has_a_flaw(crew):
    assert Pool("abc", 2, 0, {}, 0).flaw_in(crew)


@given(
    st.sampled_from(sorted(BUILT_IN)),
    st.lists(st.tuples(st.sampled_from(["kill", "drain", "spawn"]), st.sampled_from("abcdef"))),
)
def test_crews_are_live_disjoint_and_whole_whenever_enough_nodes_are_free(policy, churn):
    schedule = ",".join(f"{t} {kind} {node}" for t, (kind, node) in enumerate(churn))
    last_word = dict.fromkeys("abcdef", "spawn") | {node: kind for kind, node in churn}
    live = {node for node, kind in last_word.items() if kind == "spawn"}

    seats = played(schedule, "abcdef", policy, one=2, two=3).roster.arms.values()

    members = [node for crews in seats for node in crews.crew]
    assert len(members) == len(live.intersection(members))
    for crews in seats:
        assert len(crews.crew) == crews.size or (
            not crews.crew and len(live) - len(members) < crews.size
        )


def test_generated_churn_has_each_nodes_odds_and_ignores_the_other_nodes():
    odds = {"kill_probability": 0.1, "return_probability": 0.5}
    churn = Churn(steps=60_000, **odds, nodes={"b": {"kill_probability": 0}})

    events = churn.draw(1, "abc", ())

    own = [event for event in events if event.name == "a"]
    assert own == churn.draw(1, "a", ()) != churn.draw(2, "a", ())
    assert {event.name for event in events} == {"a", "c"}
    gaps = [later.t - earlier.t for earlier, later in itertools.pairwise(own)]
    assert sum(gaps[::2]) / len(gaps[::2]) == pytest.approx(2, rel=0.05)
    assert sum(gaps[1::2]) / len(gaps[1::2]) == pytest.approx(10, rel=0.05)
