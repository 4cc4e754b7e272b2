import math

import pytest

from explore_cluster.kinds.arms.items import Item
from explore_cluster.kinds.arms.ledger import MemoryLedger
from explore_cluster.kinds.arms.planners import built_in
from explore_cluster.kinds.arms.planners.router import Router
from tests.support.folding import failure, group, probes, record


def taught(*epochs):
    router, ledger = Router(), MemoryLedger()
    for units in epochs:
        router.learn(probes(*units, ledger=ledger))
    return router


def test_statistics_start_at_the_means_and_then_blend():
    first = [
        record("a", "b", duration_minutes=1, accepted=True),
        record("a", "b", "c", duration_minutes=3, retryable_infra_error=True),
    ]
    second = [record("a", duration_minutes=0.25, accepted=True)]

    assert dict(taught(first).families["f"]) == {
        "runs": 2,
        "novelty_rate": 0.6667,
        "accept_rate_ema": 0.5,
        "value_rate_ema": 1.5,
        "duration_ema": 2,
        "infra_ema": 0.25,
    }
    assert dict(taught(first, second).families["f"]) == {
        "runs": 3,
        "novelty_rate": 0,
        "accept_rate_ema": 0.65,
        "value_rate_ema": 2.25,
        "duration_ema": 1.475,
        "infra_ema": 0.125,
    }


def test_a_probe_without_positive_raw_value_has_no_novelty():
    router = taught([record("a"), failure(), record(flags={"x": -2}), record()])

    assert router.families["f"].novelty_rate == 0.25


def test_acceptance_is_weighted_by_suffix_across_groups():
    large = group(record(), *(record(accepted=True) for _ in range(3)))
    small = group(record(accepted=True), record())

    assert taught([large, small]).families["f"].accept_rate_ema == 0.75


def test_a_duration_counts_as_at_least_a_millisecond():
    assert taught([record("a")]).families["f"].value_rate_ema == 60_000


def test_routing_value_joins_rate_novelty_doubt_and_trouble():
    shaky = record("a", "b", duration_minutes=0.5, retryable_infra_error=True)
    router = taught([record("a", family="g"), shaky, record("a", family="g")])

    bonus = 0.6 * math.sqrt(math.log(4) / 2)
    assert router.routing_value("f") == pytest.approx(4 * 0.5 * (1 + bonus - 0.25))


def test_statistics_change_which_seed_starts_first_and_not_the_fold_order():
    names = ["stale", "slow", "rich", "stale", "unseen"]
    seeds = [Item.read({"item_id": name, "family": name}) for name in names]
    router = taught(
        [
            record("a", family="rich", duration_minutes=1),
            record("b", family="slow", duration_minutes=5),
            record("a", family="stale", duration_minutes=1),
        ]
    )

    drafts = built_in.route(seeds, [], router, grouped=False)

    def ids(drafts):
        return [draft.members[0].identity.item_id for draft in drafts]

    by_priority = sorted(drafts, key=lambda draft: -draft.priority)
    assert ids(drafts) == ["stale", "slow", "rich", "unseen", "stale"]
    assert ids(by_priority) == ["unseen", "rich", "slow", "stale", "stale"]


@pytest.mark.parametrize(
    ("seen", "epoch", "gain"),
    [
        ([], 1, 2.25),
        ([], 100, 2.75),
        ([record("a", accepted=True), record("a", accepted=True)], 2, 1.655),
        ([record("a", accepted=True), record("a")], 2, 1.905),
        ([record("a", "a", flags={"x": -1.5}, accepted=True)], 1, 1),
        ([record(flags={"x": -1}), record("a", "b", flags={"x": -1.5}, accepted=True)], 1, 2.5),
    ],
)
def test_gain(seen, epoch, gain):
    assert taught(seen).gain("f", epoch) == gain
