from explore_cluster.cli.drill import ALSO_HELP
from explore_cluster.drill.schedule import FaultKind, draw_schedule

NODES = ["a", "b", "c"]


def draw(seed, kinds=tuple(FaultKind), count=30):
    return draw_schedule(seed, kinds, NODES, count=count, between=(10, 70), lease=5)


def test_a_seed_gives_one_schedule_in_whatever_order_the_kinds_are_named():
    assert draw(1) == draw(1, kinds=list(FaultKind)[::-1])
    assert draw(1) != draw(2)


def test_every_kind_strikes_before_any_repeats():
    assert {fault.kind for fault in draw(3, count=len(FaultKind))} == set(FaultKind)


def test_faults_are_spread_over_the_time_and_outages_fall_on_both_sides_of_a_lease():
    faults = draw(4, [FaultKind.KILL_NODE])

    assert [(fault.due_seconds - 10) // 2 for fault in faults] == list(range(30))
    assert {fault.target for fault in faults} == set(NODES)
    assert {fault.outage_seconds > 5 for fault in faults} == {True, False}


def test_the_help_names_every_kind_that_can_be_added():
    assert [kind for kind in FaultKind if f"`{kind}`" not in ALSO_HELP] == [FaultKind.KILL_NODE]
