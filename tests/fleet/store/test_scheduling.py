import random
from collections import Counter

import pytest

from explore_cluster.fleet.protocol.units import private_key
from explore_cluster.fleet.store.survey import survey_fleet
from tests.support.scripts import Scripts


@pytest.fixture
def scripts(server):
    made = Scripts(server)
    made.open_run("one")
    made.open_run("two")
    return made


def work_off(scripts, grants):
    """Finish each grant in turn, and give the units in the order in which they were granted."""
    for grant in grants:
        grants += scripts.commit(grant).grants
    return [grant.unit for grant in grants]


def test_a_late_run_gets_half_of_the_fleet_despite_an_older_backlog(scripts):
    scripts.heartbeat("node", slots=4)
    grants = scripts.submit("one", {n: [] for n in range(100)}).grants
    scripts.submit("two", {n: [] for n in range(100)})

    order = work_off(scripts, grants)

    assert Counter(unit.partition(".")[0] for unit in order[4:44])["two"] >= 20


def test_a_unit_with_two_keys_is_not_starved_by_units_with_one(scripts):
    scripts.heartbeat("node", slots=4)
    units = {0: ["x"], 1: ["y"], 2: ["x", "y"]} | {n: ["xy"[n % 2]] for n in range(3, 300)}

    order = work_off(scripts, scripts.submit("one", units).grants)

    assert order.index("one.plan:2") < 50
    assert len(order) == 300


def test_a_blocked_unit_does_not_hold_up_those_behind_it(scripts):
    scripts.heartbeat("node", slots=2)

    grants = scripts.submit("one", {0: ["x"], 1: ["x"], 2: ["x", "y"], 3: ["y"]}).grants

    assert [grant.unit for grant in grants] == ["one.plan:0", "one.plan:3"]


def test_a_retry_waits_for_another_node_even_if_that_is_busy(scripts):
    scripts.heartbeat("a")
    scripts.heartbeat("b")
    failing, other = scripts.submit("one", {0: [], 1: []}, max_attempts=2).grants

    assert scripts.commit(failing, fails=True).grants == []
    (retry,) = scripts.commit(other).grants
    assert (retry.unit, retry.node) == (failing.unit, other.node)


def test_a_commit_whose_answer_was_lost_gives_the_same_next_unit_again(scripts):
    scripts.heartbeat("node")
    (grant,) = scripts.submit("one", {0: [], 1: [], 2: []}).grants

    first, second = (scripts.commit(grant, next_claimant="next").work for _ in range(2))

    assert first == second
    assert first.unit == "one.plan:1"


def test_a_token_grows_even_if_the_counter_was_rolled_back(scripts, server):
    scripts.heartbeat("node")
    (first,) = scripts.submit("one", {0: [], 1: []}).grants
    server.client.hset("xc:fleet", "token", 1)

    (second,) = scripts.commit(first).grants

    assert int(second.token) > int(first.token)


def test_ten_lost_leases_of_one_unit_halt_its_run(scripts):
    scripts.heartbeat("node")
    grants = scripts.submit("one", {0: []}).grants
    for _ in range(10):
        (grant,) = grants
        scripts.begin(grant)
        scripts.end_lease(grant.unit)
        grants = scripts.heartbeat("node").grants

    assert grants == []
    assert "lost 10 times" in scripts.call("beat", run="one", owner="one").halt["reason"]


def claim_batch(scripts, keys):
    scripts.heartbeat("node")
    (first,) = scripts.submit("one", dict.fromkeys(range(40), keys)).grants
    reply = scripts.commit(first, next_claimant="slot", batches={"program": 10})
    return reply.work, [payload.decode() for payload in reply.blobs]


def test_units_with_a_fleet_wide_key_are_never_claimed_in_a_batch(scripts):
    assert claim_batch(scripts, ["robot"])[1] == ["one.plan:1"]


def test_a_batch_that_loses_its_lease_waits_again_whole_and_cannot_commit(scripts):
    work, units = claim_batch(scripts, [private_key("one", "family")])
    assert units == [f"one.plan:{n}" for n in range(1, 11)]

    scripts.end_lease(work.unit)
    grants = scripts.heartbeat("node").grants
    names = {"unit": work.unit, "token": work.token, "claimant": "slot", "node": "node"}

    assert not scripts.call("commit_batch", b"", **names, done=10).committed
    assert int(grants[0].token) >= int(work.token) + len(units)
    assert sorted(work_off(scripts, grants)) == sorted(f"one.plan:{n}" for n in range(1, 40))


def test_a_unit_that_fails_while_its_run_is_being_resumed_keeps_its_attempts(scripts, server):
    scripts.heartbeat("node")
    (grant,) = scripts.submit("one", {0: []}, max_attempts=2).grants
    scripts.open_run("one", owner="successor")

    scripts.commit(grant, fails=True)

    assert server.client.xlen("xc:results:one.plan") == 0
    assert len(scripts.submit("one", {0: []}, max_attempts=2).grants) == 1


@pytest.mark.parametrize("monitors_lease", [1, 600_000])
def test_after_a_flush_nothing_starts_for_the_longest_lease_of_a_node_even_if_it_is_cut_off(
    scripts, server, monitors_lease
):
    scripts.heartbeat("cut-off", lease=6000, queues=["elsewhere"])
    scripts.heartbeat("node", lease=500)
    server.client.flushall()
    scripts.scrape(lease=monitors_lease)
    scripts.open_run("one")
    scripts.submit("one", {0: ["key"]})

    assert scripts.heartbeat("node", lease=500).grants == []
    scripts.shorten_quiet(5000)
    assert scripts.heartbeat("node", lease=500).grants == []
    scripts.shorten_quiet(1000)
    assert len(scripts.heartbeat("node", lease=500).grants) == 1


def test_a_server_that_took_anothers_place_begins_a_new_generation_though_it_has_the_script(
    scripts, server
):
    before = scripts.call("beat", run="one", owner="one").generation
    server.client.hset("xc:fleet", "server", "the old primary")
    server.client.client_kill_filter(_type="normal", skipme=True)

    assert scripts.call("beat", run="one", owner="one").generation != before


def test_an_upload_waits_for_room_and_is_given_up_once_its_run_is_abandoned(scripts, server):
    scripts.heartbeat("node")
    (grant,) = scripts.submit("one", {0: []}).grants

    def offer(piece):
        names = {"unit": grant.unit, "token": grant.token, "claimant": "slot", "name": "file"}
        return scripts.call("upload", bytes(2**20), **names, piece=piece, offset=piece * 2**20)

    assert [offer(piece).uploaded for piece in (0, 0, 2, 1, 2, 3, 4)] == [1, 1, 1, 2, 3, 4, 4]
    assert offer(4).renewed
    server.client.hset("xc:run:one", "deadline", 0)
    assert not offer(4).renewed


def test_the_survey_names_a_cause_for_just_those_units_that_the_script_cannot_grant(server):
    rng, granted = random.Random(0), Counter()
    for _ in range(150):
        server.client.flushall()
        scripts = Scripts(server)
        scripts.open_run("run")
        for name in ("a", "b"):
            scripts.heartbeat(
                name,
                queues=rng.choice([["default"], ["*"], ["other"]]),
                owns=rng.choice([[], [name]]),
                accepts=rng.choice([["program"], ["program"], []]),
                consuming=rng.random() < 0.9,
                leaving=rng.random() < 0.1,
                waiting=rng.choice([None] * 9 + ["a person"]),
            )
        keys = rng.sample(["a", "b"], rng.randint(0, 2))

        cause = survey_fleet(scripts.store).blocked_reason("program", "default", keys, "worker")

        assert bool(scripts.submit("run", {0: keys}).grants) == (cause is None), cause
        granted[cause is None] += 1
        scripts.store.close()
    assert min(granted[True], granted[False]) > 30
