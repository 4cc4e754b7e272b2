import itertools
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
    scripts.heartbeat("node", owns=["robot"])
    (first,) = scripts.submit("one", dict.fromkeys(range(40), keys)).grants
    reply = scripts.commit(first, next_claimant="slot", batches={"program": 10})
    return reply.work, [payload.decode() for payload in reply.blobs]


def test_units_with_an_owned_key_are_never_claimed_in_a_batch(scripts):
    assert claim_batch(scripts, ["robot"])[1] == ["one.plan:1"]


def test_a_batch_holds_its_units_keys_until_a_slow_one_goes_on_alone(scripts, server):
    scripts.heartbeat("node")
    (first,) = scripts.submit("one", {n: [f"k{n}"] for n in range(40)}).grants
    work = scripts.commit(first, next_claimant="slot", batches={"program": 10}).work
    assert set(server.client.hkeys("xc:holders")) == {b"k%d" % n for n in range(1, 11)}
    scripts.heartbeat("other")
    scripts.call("flag_run", run="one", flag="paused", on=True)
    scripts.heartbeat("third")
    assert scripts.submit("two", {0: ["k7"]}).grants == []

    names = {"unit": work.unit, "token": work.token, "claimant": "slot", "node": "node"}
    reply = scripts.call("commit_batch", b"", **names, done=2, narrow=True, next_claimant="slot2")

    assert (reply.work.unit, [grant.unit for grant in reply.grants]) == (
        "one.plan:3",
        ["two.plan:0"],
    )
    assert set(server.client.hkeys("xc:holders")) == {b"k3", b"k7", b"k11"}


def test_a_batch_whose_first_unit_is_slow_frees_the_keys_of_all_the_others(scripts, server):
    scripts.heartbeat("node")
    (first,) = scripts.submit("one", {n: [f"k{n}"] for n in range(40)}).grants
    work = scripts.commit(first, next_claimant="slot", batches={"program": 10}).work

    names = {"unit": work.unit, "token": work.token, "claimant": "slot", "node": "node"}
    reply = scripts.call("commit_batch", b"", **names, done=0, narrow=True, next_claimant="slot2")

    assert reply.work.unit == "one.plan:1"
    assert server.client.hkeys("xc:holders") == [b"k1"]


def claim_chain(scripts, first):
    reply = scripts.commit(first, next_claimant="slot", batches={"program": 10}, chain=True)
    return reply.work, [int(payload.partition(b":")[2]) for payload in reply.blobs]


def test_a_chain_stops_short_of_an_older_waiter_for_its_key(scripts):
    scripts.heartbeat("node")
    (first,) = scripts.submit("one", {n: ["x", "y"] if n == 5 else ["x"] for n in range(40)}).grants

    assert claim_chain(scripts, first)[1] == [1, 2, 3, 4]


def wait_behind_one_key(scripts, units):
    """Gives the grant that holds x. A spare slot has found each of the other units blocked."""
    scripts.heartbeat("node", slots=2, owns=["robot"])
    (first,) = scripts.submit("one", dict(enumerate([["x"], *units]))).grants
    return first


def test_a_chain_joins_units_that_share_a_busy_key_and_returns_each_to_its_own_keys(
    scripts, server
):
    first = wait_behind_one_key(scripts, [["x", key] for key in "abcd"])

    work, positions = claim_chain(scripts, first)

    assert positions == [1, 2, 3, 4]
    assert set(server.client.hkeys("xc:holders")) == {b"x", b"a", b"b", b"c", b"d"}
    scripts.end_lease(work.unit)
    grants = scripts.heartbeat("node", slots=2, owns=["robot"]).grants
    held = []
    for grant in grants:
        held.append(b"".join(sorted(server.client.hkeys("xc:holders"))))
        grants += scripts.commit(grant).grants
    assert held == [b"ax", b"bx", b"cx", b"dx"]


@pytest.mark.parametrize("key", ["robot", "taken"])
def test_a_chain_takes_no_further_key_that_is_owned_or_held(scripts, key):
    scripts.heartbeat("other")
    scripts.submit("two", {0: ["taken"]})
    first = wait_behind_one_key(scripts, [["x", "a"], ["x", "b"], ["x", key], ["x", "c"]])

    assert claim_chain(scripts, first)[1] == [1, 2]


def test_a_keepalive_renews_unless_the_node_needs_a_whole_heartbeat(scripts, server):
    scripts.heartbeat("node", slots=2)
    grants = scripts.submit("one", {0: [], 1: []}).grants
    scripts.begin(grants[0])
    proof = {"unit": grants[0].unit, "token": grants[0].token, "claimant": "slot", "age": 0}

    assert scripts.keepalive("node", [proof]) == {proof["unit"]: proof["token"]}
    assert scripts.keepalive("node", [proof], incarnation="another") is None
    server.client.hset("xc:grants:node", grants[1].unit, 1)  # Its task must be sent again.
    assert scripts.keepalive("node", [proof]) is None
    scripts.commit(grants[1])
    assert scripts.keepalive("node", [proof]) == {proof["unit"]: proof["token"]}
    scripts.heartbeat("node", slots=2, leaving=True)
    assert scripts.keepalive("node", [proof]) is None


def test_a_task_is_sent_again_only_once_the_nodes_queue_is_empty(scripts, server):
    scripts.heartbeat("node", slots=2, inbox="inbox")
    late, _ = scripts.submit("one", {0: [], 1: []}).grants
    server.client.hset("xc:grants:node", late.unit, 1)
    server.client.lpush("inbox", "a task")

    assert scripts.keepalive("node", []) == {}
    assert scripts.heartbeat("node", slots=2, inbox="inbox").grants == []
    server.client.delete("inbox")
    assert late in scripts.heartbeat("node", slots=2, inbox="inbox").grants


def test_units_that_each_avoid_a_node_cost_nothing_while_they_wait_and_start_in_order(
    scripts, server
):
    nodes = [f"n{number}" for number in range(100)]
    for node in nodes:
        scripts.heartbeat(node)
    grants = scripts.submit("one", {n: [] for n in range(100)}, max_attempts=2).grants
    for grant in grants:
        scripts.heartbeat(grant.node, leaving=True)
        scripts.commit(grant, fails=True)

    before = server.client.info("stats")["total_commands_processed"]
    assert scripts.call("dispatch").grants == []
    assert server.client.info("stats")["total_commands_processed"] - before < 30

    scripts.call("flag_run", run="one", flag="paused", on=True)
    scripts.heartbeat("fresh", slots=100)
    again = scripts.call("flag_run", run="one", flag="paused").grants
    again += scripts.call("dispatch").grants
    assert [grant.unit for grant in again] == [grant.unit for grant in grants]


def test_a_grant_costs_the_same_with_many_plans_and_beside_a_paused_run(scripts, server):
    def commands_for_a_grant():
        grants.append(scripts.commit(grants.pop()).grants[0])  # It may drop what cannot start.
        before = server.client.info("stats")["total_commands_processed"]
        grants.append(scripts.commit(grants.pop()).grants[0])
        return server.client.info("stats")["total_commands_processed"] - before

    scripts.heartbeat("node")
    grants = scripts.submit("one", {n: [] for n in range(20)}).grants
    alone = commands_for_a_grant()
    for run, plan in itertools.product(["one", "two"], range(64)):
        scripts.submit(run, {0: []}, plan=f"plan{plan}")
    scripts.call("flag_run", run="two", flag="paused", on=True)

    assert commands_for_a_grant() <= alone + 3  # Now and then a call checks the server's identity.


def test_a_heartbeat_renews_from_the_slots_proof_and_only_what_that_slot_holds(scripts, server):
    scripts.heartbeat("node", slots=3)
    grants = scripts.submit("one", {0: [], 1: []}).grants + scripts.submit("two", {0: []}).grants
    for grant in grants:
        scripts.begin(grant)
    scripts.call("flag_run", run="two", flag="cancelled", on=True)
    now = server.client.time()[0] * 1000
    server.client.zadd("xc:leases", {grant.unit: now + 100_000 for grant in grants})
    proofs = [
        {"unit": grant.unit, "token": grant.token, "claimant": claimant, "age": 600_000}
        for grant, claimant in zip(grants, ["slot", "another", "slot"], strict=True)
    ]

    reply = scripts.heartbeat("node", slots=3, renewals=proofs)

    assert reply.renewed_units == {grants[0].unit: grants[0].token}
    left = [server.client.zscore("xc:leases", grant.unit) - now for grant in grants]
    assert left == [pytest.approx(3_000_000, abs=60_000), 100_000, 100_000]


def test_a_slot_may_stay_with_its_run_only_while_no_other_has_fewer_units_running(scripts):
    scripts.heartbeat("node")
    (first,) = scripts.submit("one", {n: [] for n in range(9)}).grants
    scripts.submit("two", {n: [] for n in range(9)})

    (stayed,) = scripts.commit(first, stay="one").grants
    other, _ = scripts.heartbeat("other", slots=2).grants
    (fair,) = scripts.commit(other, stay="one").grants

    assert [grant.unit[:3] for grant in (stayed, other, fair)] == ["one", "two", "two"]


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


@pytest.mark.parametrize(("maxmemory", "stalled"), [(0, True), (1, False)])
def test_a_node_is_not_blamed_for_a_task_that_a_full_redis_refused(
    server, scripts, maxmemory, stalled
):
    scripts.heartbeat("node")
    (grant,) = scripts.submit("one", {0: []}).grants
    server.client.hset("xc:grants:node", grant.unit, 1)  # It was sent long ago.
    server.client.config_set("maxmemory", maxmemory)
    try:
        assert scripts.heartbeat("node").grants == [grant]
    finally:
        server.client.config_set("maxmemory", 0)

    scripts.end_lease(grant.unit)

    assert scripts.heartbeat("node").stalled == stalled


def commit_and_count_nodes_read(server, scripts, grant):
    server.client.config_resetstat()
    (following,) = scripts.commit(grant).grants
    return following, server.client.info("commandstats")["cmdstat_hlen"]["calls"]


def test_idle_nodes_that_refuse_a_run_cost_its_grants_nothing(server, scripts):
    scripts.heartbeat("busy")
    (first,) = scripts.submit("one", {n: [] for n in range(9)}).grants
    second, alone = commit_and_count_nodes_read(server, scripts, first)
    for number in range(20):
        scripts.heartbeat(f"idle{number}", accepts=())

    assert commit_and_count_nodes_read(server, scripts, second)[1] == alone


def test_drained_nodes_cost_a_grant_nothing_and_take_work_once_undrained(server, scripts):
    scripts.heartbeat("busy")
    (first,) = scripts.submit("one", {n: [] for n in range(9)}).grants
    second, alone = commit_and_count_nodes_read(server, scripts, first)
    for number in range(20):
        scripts.heartbeat(f"drained{number}", accepts=())
        scripts.call("drain", node=f"drained{number}", on=True)
        scripts.heartbeat(f"drained{number}", slots=2)

    assert commit_and_count_nodes_read(server, scripts, second)[1] == alone
    assert len(scripts.call("drain", node="drained0").grants) == 2
