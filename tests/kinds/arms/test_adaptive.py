"""The adaptive planner, in simulation."""

import itertools
from collections import Counter
from dataclasses import replace

import pytest
from pydantic import TypeAdapter

from explore_cluster.kinds.arms.items import Item
from explore_cluster.kinds.arms.planners import built_in
from explore_cluster.kinds.arms.planners.adaptive import FLOOR_PERIOD, Adaptive
from explore_cluster.kinds.arms.planners.archive import Archive
from explore_cluster.kinds.arms.state import ReplicateState
from tests.support.families import Families
from tests.support.simulation import Simulation


def seeds(*families):
    return [{"item_id": f"s{n}", "family": family} for n, family in enumerate(families)]


def finding(rich, **more):
    """An `execute` that finds a new key whenever `rich(item, epoch)`."""
    return lambda item, epoch, seed: {"observation_keys": [seed] * rich(item, epoch)} | more


def offering(item, epoch, seed):
    return {"observation_keys": [seed], "follow_ups": [{"text": f"{seed}/{n}"} for n in range(3)]}


def tally(epochs, field="family"):
    return Counter(getattr(record, field) for records in epochs for record in records)


def against_sweep(workload, epochs, replicates=1):
    def novelty(planner, replicate):
        listed = workload.list_seed_items()
        return (
            Simulation(listed, workload.execute, planner, replicate=replicate).run(epochs).novelty
        )

    adaptive, sweep = (sum(novelty(p, n) for n in range(replicates)) for p in ("adaptive", "sweep"))
    return adaptive / sweep


@pytest.mark.parametrize(
    ("workload", "epochs"),
    [
        (Families(8, rich=1, late_epoch=20), 40),
        (Families(12, rich=2, late_epoch=10, follow_ups=True), 40),
        (Families(20, rich=1, late_epoch=32, durations=True), 40),
        (Families(20, rich=2, late_epoch=20, luck=0.4), 40),
        (Families(200, rich=4, late_epoch=8), 15),
    ],
    ids=str,
)
def test_few_rich_families_yield_twice_what_a_sweep_finds(workload, epochs):
    assert against_sweep(workload, epochs) >= 2


@pytest.mark.parametrize(
    "workload",
    [
        Families(8, rich=8, pool=100),
        Families(12, rich=12, pool=40, luck=0.5),
        Families(12, rich=12, pool=100, durations=True, follow_ups=True),
    ],
    ids=str,
)
def test_families_that_are_alike_yield_what_a_sweep_finds(workload):
    assert against_sweep(workload, 25, replicates=4) == pytest.approx(1, abs=0.05)


def test_with_nothing_to_tell_families_apart_each_epoch_is_a_sweep():
    listed = seeds(*"aaabbc")
    for execute in (finding(lambda *_: False), finding(lambda *_: True)):
        for records in Simulation(listed, execute).run(8).epochs:
            assert tally([records], "item_id") == Counter(seed["item_id"] for seed in listed)


def test_a_family_that_turns_rich_takes_over_from_one_that_runs_dry():
    execute = finding(lambda item, epoch: item["family"] == ("a" if epoch <= 20 else "b"))

    epochs = Simulation(seeds(*"abcdefghijkl"), execute).run(40).epochs

    assert tally(epochs[10:20])["a"] >= 90
    assert tally(epochs[30:])["b"] >= 90


@pytest.mark.parametrize("size", [1, 2, 5, 10, 40])
def test_no_family_starves_beside_a_rich_one(size):
    execute = finding(lambda item, _: item["family"] == "a")
    epochs = Simulation(seeds(*"abcdefghij"), execute, size=size).run(400 // size).epochs
    order = [record.family for records in epochs for record in records]

    assert order.count("a") > 280
    for family in "bcdefghij":
        turns = [-1, *(place for place, name in enumerate(order) if name == family), len(order)]
        assert max(b - a for a, b in itertools.pairwise(turns)) <= FLOOR_PERIOD * 10 + 2 * size


def test_a_stream_of_new_families_does_not_starve_an_old_one():
    simulation = Simulation([], finding(lambda item, _: item["family"] != "old"), size=6)
    for epoch in range(20):
        simulation.seeds = seeds("old", *(f"{epoch}/{n}" for n in range(6)))
        simulation.run(1)

    assert tally(simulation.epochs[10:])["old"] >= 3


def test_a_seed_that_turns_rich_is_noticed_beside_a_rich_one_of_its_family():
    execute = finding(lambda item, epoch: item["item_id"] == "s0" or epoch > 15)

    epochs = Simulation(seeds("a", "a"), execute).run(60).epochs

    assert tally(epochs[5:15], "item_id")["s1"] <= 3
    assert tally(epochs[50:], "item_id")["s1"] >= 8


@pytest.mark.parametrize(("field", "share"), [("duration_minutes", 0.8), ("other", 0.5)])
def test_novelty_counts_per_minute_where_durations_are_reported(field, share):
    def execute(item, epoch, seed):
        return {"observation_keys": [seed], field: {"fast": 1, "slow": 5}[item["family"]]}

    epochs = Simulation(seeds("fast", "slow"), execute, size=10).run(10).epochs

    assert tally(epochs)["fast"] / 100 == pytest.approx(share, abs=0.15)


@pytest.mark.parametrize("minutes", [0, 1e-300, 1e100])
@pytest.mark.parametrize("weight", [-5, 1e-320, 1e100])
def test_extreme_records_still_give_full_epochs(minutes, weight):
    def execute(item, epoch, seed):
        odd = {"weighted_flags": {str(seed): weight}, "duration_minutes": minutes}
        return odd if item["family"] == "a" else {}

    epochs = Simulation(seeds(*"abc"), execute).run(12).epochs

    assert [len(records) for records in epochs] == [3] * 12


def test_only_a_novel_record_has_its_follow_ups_drawn():
    def execute(item, epoch, seed):
        follow_up = {"item_id": f"after {item['item_id']}"}
        return {"observation_keys": ["the same"], "follow_ups": [follow_up]}

    epochs = Simulation(seeds("a", "b"), execute).run(10).epochs

    assert tally(epochs, "item_id").keys() == {"s0", "s1", "after s0"}
    assert {r.family for records in epochs for r in records if r.item_id == "after s0"} == {"a"}


def test_a_chain_of_follow_ups_goes_one_deeper_each_epoch():
    def execute(item, epoch, seed):
        depth = item.get("depth", 0)
        return {"observation_keys": [depth], "follow_ups": [{"depth": depth + 1}]}

    assert Simulation(seeds("a"), execute, size=4, archive=8).run(50).novelty == 50


def test_a_chain_whose_items_grow_is_not_held_back_by_its_small_beginnings():
    def execute(item, epoch, seed):
        path = item.get("path", [])
        return {"observation_keys": [len(path)], "follow_ups": [{"path": [*path, "a step"]}]}

    assert Simulation(seeds("a"), execute, size=1).run(50).novelty == 50


def test_small_follow_ups_get_more_tries_and_large_ones_still_get_some():
    lengths = {"small": 1, "large": 10_000, "usual": 100, "newest": 100}
    offers = [{"item_id": name, "text": "x" * length} for name, length in lengths.items()]

    def execute(item, epoch, seed):
        return {"observation_keys": ["the same"], "follow_ups": offers}

    tries = tally(Simulation(seeds("a"), execute, size=10).run(30).epochs, "item_id")

    assert tries["small"] > tries["usual"] > tries["large"] > 0
    assert tries["small"] > 4 * tries["large"]


def test_useless_follow_ups_do_not_crowd_out_the_seed_that_offers_them():
    def execute(item, epoch, seed):
        return {} if "text" in item else offering(item, epoch, seed)

    epochs = Simulation(seeds("a"), execute, size=10).run(30).epochs

    assert 200 <= tally(epochs, "item_id")["s0"] < 300


def test_the_state_stays_bounded_while_seeds_families_and_follow_ups_keep_coming():
    simulation = Simulation([], offering, archive=10)
    for epoch in range(60):
        simulation.seeds = [{"item_id": f"{epoch}/{n}", "family": f"{epoch}/{n}"} for n in range(4)]
        simulation.seeds += seeds("a", "a")
        state = simulation.run(1).adaptive

        assert len(state.archive.follow_ups) == 10
        assert len(state.tries) <= 16
        assert len(state.families) <= 15


def test_a_full_archive_evicts_the_most_tried_of_the_family_with_most():
    archive = Archive()
    for family, text in ["b1", "a2", "a3", "a4"]:
        archive.add({"text": text}, family)
    names = list(archive.follow_ups)

    archive.trim(3, tries={names[0]: 9, names[2]: 1})

    assert [archive.item(name).fields["text"] for name in archive.follow_ups] == ["1", "2", "4"]


def test_a_full_archive_evicts_a_large_follow_up_before_an_older_small_one():
    archive = Archive()
    for text in ("a", "b" * 200, "c"):
        archive.add({"text": text}, "a")

    archive.trim(2, tries={})

    assert [archive.item(name).fields["text"] for name in archive.follow_ups] == ["a", "c"]


def test_follow_ups_that_were_stored_with_no_size_count_as_usual_beside_new_ones():
    stored = {"follow_ups": {"old": {"family": "a", "item": '{"family": "a"}'}}}
    archive = TypeAdapter(Archive).validate_python(stored)

    archive.add({"text": "x" * 1000}, "a")

    assert list(archive.costs().values()) == [1, 1]


def test_the_archive_is_bounded_in_bytes_and_large_items_do_not_push_out_a_small_one():
    archive = Archive()
    archive.add({"text": "small"}, "a")
    for letter in "abcdef":
        archive.add({"text": letter * 3 * 2**20}, "a")

    archive.trim(256, tries={})

    assert len(archive.follow_ups) == 1 + 5


def test_a_checkpoint_after_every_epoch_changes_no_draw():
    workload = Families(9, rich=2, late_epoch=8, luck=0.6, durations=True, follow_ups=True)
    straight, resumed = (
        Simulation(workload.list_seed_items(), workload.execute, archive=12) for _ in range(2)
    )

    for _ in range(30):
        saved = ReplicateState(adaptive=resumed.run(1).adaptive).model_dump_json()
        resumed.adaptive = ReplicateState.model_validate_json(saved).adaptive

    assert resumed.epochs == straight.run(30).epochs


def test_a_follow_up_in_flight_is_not_drawn_again_and_drawing_changes_no_state():
    adaptive = Simulation(seeds("a"), offering).run(1).adaptive
    listed, before = [Item.read(seed) for seed in seeds("a")], repr(adaptive)

    first = [draw for draw, _ in adaptive.draw(listed, 2, [])]
    second = [draw for draw, _ in adaptive.draw(listed, 4, first)]

    assert all(draw.follow_up for draw in first)
    assert not set(first) & set(second)
    assert repr(adaptive) == before


@pytest.mark.parametrize(("grouped", "members"), [(False, [1, 1, 1, 1]), (True, [1, 1, 1, 2])])
def test_variants_count_towards_the_epoch_size(grouped, members):
    listed = [Item.read(seed) for seed in seeds("a", "b")]
    fields = {"item_id": "v", "family": "a", "seed_item_id": "s0", "is_variant": True}
    variant = replace(Item.read(fields), compiled=True)

    drafts, draws = built_in.adapt(
        listed, [variant], Adaptive(), size=4, pending=[], grouped=grouped
    )

    assert [len(draft.members) for draft in drafts] == members
    assert drafts[-1].members[-1] == variant
    assert [bool(draw.source) for draw in draws] == [True, True, True, False]
