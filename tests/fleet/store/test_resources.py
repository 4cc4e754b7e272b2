"""How the script shares a node's slots, memory and GPUs."""

from collections import deque

import pytest

from explore_cluster.fleet.protocol.resources import Needs
from explore_cluster.fleet.store.survey import survey_fleet, survey_work
from tests.support.scripts import Scripts


@pytest.fixture
def scripts(server):
    made = Scripts(server)
    made.open_run("run")
    return made


def submit(scripts, resources, run="run", keys=()):
    units = {n: dict(keys).get(n, []) for n in range(len(resources))}
    return scripts.submit(run, units, resources=dict(enumerate(resources))).grants


def finish_in_turn(scripts, grants):
    """Commit the oldest running unit again and again. Returns the units in order of starting."""
    started, running = [grant.unit for grant in grants], deque(grants)
    while running:
        scripts.begin(grant := running.popleft())
        following = scripts.commit(grant).grants
        started += [each.unit for each in following]
        running += following
    return started


def devices(scripts):
    running = survey_work(scripts.store).running
    return [running[unit].devices for unit in sorted(running)]


def test_shares_fill_one_gpu_so_that_another_stays_whole(scripts):
    scripts.heartbeat("node", slots=8, gpus=["0", "1"])

    submit(scripts, [*[{"gpus": 1 / 3}] * 3, {"gpus": 1}, {"gpus": 0.1}])

    assert devices(scripts) == [["0"], ["0"], ["0"], ["1"]]


def test_a_unit_that_waits_for_a_key_takes_no_gpu_meanwhile(scripts):
    scripts.heartbeat("node", slots=4, gpus=["0"])

    grants = submit(scripts, [None, {"gpus": 1}, {"gpus": 1}], keys={0: ["k"], 1: ["k"]})

    assert [grant.unit for grant in grants] == ["run.plan:0", "run.plan:2"]


@pytest.mark.parametrize(
    ("narrow", "wide"),
    [
        (None, {"cpus": 4}),
        ({"memory_mib": 25}, {"memory_mib": 100}),
        ({"gpus": 0.25}, {"gpus": 1}),
        ({"memory_mib": 25}, {"cpus": 4, "memory_mib": 100, "gpus": 1}),
    ],
)
@pytest.mark.parametrize("pinned", [False, True])
def test_a_wide_unit_starts_in_its_turn_though_narrow_ones_never_run_out(
    scripts, narrow, wide, pinned
):
    scripts.heartbeat("node", slots=4, memory_mib=100, gpus=["0"], owns=["device"])
    keys = {6: ["device"]} if pinned else {}

    started = finish_in_turn(
        scripts, submit(scripts, [*[narrow] * 6, wide, *[narrow] * 40], keys=keys)
    )

    assert started.index("run.plan:6") == 6
    assert len(started) == 47


def test_a_wide_unit_is_not_starved_by_another_run(scripts):
    scripts.open_run("busy")
    scripts.heartbeat("node", slots=4)
    running = submit(scripts, [None] * 50, run="busy")
    submit(scripts, [{"cpus": 4}])

    assert finish_in_turn(scripts, running).index("run.plan:0") == 4


def test_only_one_node_is_cleared_for_a_wide_unit(scripts):
    for name in ("a", "b", "c"):
        scripts.heartbeat(name, slots=2)
    grants = submit(scripts, [*[None] * 6, {"cpus": 2}, *[None] * 9])
    one_a_node = {grant.node: grant for grant in grants}.values()

    refills = [len(scripts.commit(grant).grants) for grant in one_a_node]

    assert refills == [0, 1, 1]


def test_units_that_wait_for_a_gpu_leave_the_slots_to_others(scripts):
    scripts.heartbeat("node", slots=4, gpus=["0"])

    grants = submit(scripts, [*[{"gpus": 1}] * 5, *[None] * 5])

    assert [grant.unit[-1] for grant in grants] == ["0", "5", "6", "7"]


def test_a_paused_run_holds_no_node(scripts):
    scripts.open_run("busy")
    scripts.heartbeat("node", slots=2)
    first, _ = submit(scripts, [None] * 5, run="busy")
    submit(scripts, [{"cpus": 2}])
    assert scripts.commit(first).grants == []

    scripts.call("flag_run", run="run", flag="paused", on=True)

    assert [grant.unit for grant in scripts.heartbeat("node", slots=2).grants] == ["busy.plan:2"]


@pytest.mark.parametrize(
    ("resources", "needs", "cause"),
    [
        ({"cpus": 3}, Needs(slots=3), "it has 2 slots, and a unit needs 3"),
        (
            {"memory_mib": 101},
            Needs(memory_mib=101),
            "it has 100 MiB of memory, and a unit needs 101",
        ),
        ({"gpus": 0.5}, Needs(milli_gpus=500), "it has 0 GPUs, and a unit needs 0.5 of a GPU"),
    ],
)
def test_a_unit_that_fits_no_node_holds_up_no_other_and_says_why(scripts, resources, needs, cause):
    scripts.heartbeat("node", slots=2, memory_mib=100)

    assert len(submit(scripts, [resources, None, None])) == 2
    blocked = survey_fleet(scripts.store).blocked_reason("program", "default", [], "worker", needs)
    assert cause in blocked.reason
    assert (blocked.passing, blocked.too_large) == (False, True)
