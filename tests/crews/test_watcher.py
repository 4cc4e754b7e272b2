from explore_cluster.crews.roster import ChurnEvent, Roster
from explore_cluster.crews.watcher import ChurnWatcher
from explore_cluster.fleet.store.survey import Fleet, Node
from explore_cluster.runs.loop.crews import pinned_outside

LEASE_SECONDS = 5


def fleet_at(seconds, **nodes):
    """Each node is its state, or its fields that differ from a live node's."""
    usual = {"state": "live", "incarnation": "first", "queues": ["default"], "refuses": {}}
    usual |= {"accepts": {"program": True}, "slots": 1}
    made = {}
    for name, own in nodes.items():
        fields = usual | (own if isinstance(own, dict) else {"state": own})
        made[name] = Node.model_construct(name=name, **fields)
    return Fleet.model_construct(nodes=made, now=10**12 + round(seconds * 1000))


class Watch:
    def __init__(self):
        self.watcher, self.roster = ChurnWatcher("program", LEASE_SECONDS), Roster({"arm": 1}, 0)

    def __call__(self, seconds, queues=("default",), **nodes):
        churn = self.watcher.churn(fleet_at(seconds, **nodes), self.roster, queues)
        for change in churn:
            self.roster.note(ChurnEvent(0, *change))
        return [" ".join(change) for change in churn]


def test_a_node_that_falls_silent_under_our_eyes_is_dead_at_once():
    watch = Watch()
    for seconds in range(4):
        watch(seconds, a="live")

    assert watch(4, a="lost") == ["kill a"]


def test_after_an_outage_a_silent_node_has_a_while_to_be_heard():
    watch = Watch()
    watch(0, a="live", b="live")

    assert watch(60, a="lost", b="lost") == []
    assert watch(61, a="live", b="lost") == []
    assert watch(62, a="live", b="lost") == ["kill b"]


def test_a_coordinator_that_looks_seldom_still_sees_a_death():
    watch = Watch()
    watch(0, a="live")

    assert [watch(seconds, a="lost") for seconds in (60, 120)] == [[], ["kill a"]]


def test_a_restart_between_two_surveys_is_a_death_and_a_return():
    watch = Watch()
    watch(0, a="live")

    assert watch(1, a={"incarnation": "second"}) == ["kill a", "spawn a"]


def test_nodes_join_first_and_members_leave_last():
    watch = Watch()
    watch(0, a="live", b="live")
    watch.roster.note(ChurnEvent(0, "open", "arm"))
    watch.roster.fill("arm", ["a"])

    assert watch(1, a="draining", c="live") == ["spawn c", "drain b", "drain a"]


def test_only_nodes_that_accept_the_code_and_serve_every_queue_are_live():
    watch, refusing = Watch(), {"accepts": {}, "refuses": {"program": "no"}}
    nodes = {"a": "live", "b": {"queues": ["default", "kernel"]}, "c": refusing}

    assert watch(0, **nodes) == ["spawn a", "spawn b"]
    assert watch(1, ["kernel"], **nodes) == ["drain a"]


def test_the_first_crew_waits_for_slow_nodes_but_not_for_ever():
    watcher, nodes = ChurnWatcher("program", LEASE_SECONDS), {"a": {"accepts": {}}, "b": "live"}

    assert [watcher.has_gathered(fleet_at(t, **nodes)) for t in (0, 9, 11)] == [False, False, True]


def test_a_unit_pinned_outside_its_crew_is_told_why_it_waits():
    fleet = Fleet.model_construct(owners={"gpu": "a"})

    assert pinned_outside(fleet, ["a"], ["gpu", "free"]) is None
    assert "gpu belongs to node a, which is not in" in pinned_outside(fleet, ["b"], ["gpu"]).reason
