"""The fleet's side of crews: the nodes that a coordinator allows each share."""

import pytest

from tests.support.scripts import Scripts


@pytest.fixture
def fleet(server):
    scripts = Scripts(server)
    for name in "abc":
        scripts.heartbeat(name, slots=2)
    scripts.open_run("run")
    return scripts


def confine(fleet, **nodes):
    allowed = {share: dict.fromkeys(names, True) for share, names in nodes.items()}
    return fleet.call("confine", run="run", owner="run", allowed=allowed).grants


def submit(fleet, count, share="arm"):
    units = {position: [] for position in range(count)}
    return fleet.submit("run", units, plan=share, share=share, confined=True).grants


def test_a_confined_plan_starts_nowhere_until_nodes_are_allowed_and_then_only_there(fleet):
    assert submit(fleet, 9) == []
    assert sorted(grant.node for grant in confine(fleet, arm="ac")) == ["a", "a", "c", "c"]


def test_a_grant_that_has_not_begun_moves_when_its_node_is_no_longer_allowed(fleet):
    confine(fleet, arm="a")
    (grant,) = submit(fleet, 1)
    confine(fleet, arm="b")

    reply = fleet.begin(grant)

    assert reply.work is None
    assert [moved.node for moved in reply.grants] == ["b"]


def test_a_node_that_changes_shares_finishes_its_unit_before_it_takes_the_others(fleet):
    confine(fleet, arm="a")
    (running,) = submit(fleet, 1)
    fleet.begin(running)
    submit(fleet, 1, "other")

    assert confine(fleet, other="a") == []
    reply = fleet.commit(running)

    assert reply.committed
    assert [(grant.unit, grant.node) for grant in reply.grants] == [("run.other:0", "a")]


def test_a_new_coordinator_does_not_inherit_what_the_last_one_allowed(fleet):
    confine(fleet, arm="a")
    about = {"host": "here", "pid": 2, "place": "run"}
    for owner in ("next", "run"):
        fleet.call("open", run="run", owner=owner, coordinator=about, program="program", owners={})

    assert submit(fleet, 1) == []
