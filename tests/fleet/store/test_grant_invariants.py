"""The Lua scripts under any order of events, against a model that knows only what they replied."""

import itertools
import math
import random
from collections import Counter

from explore_cluster.fleet.protocol.units import Grant
from explore_cluster.fleet.store.encoding import results_in
from explore_cluster.fleet.store.survey import survey_fleet, survey_work
from tests.support.scripts import Scripts, batch_results

RUNS = ["one", "two"]
OWNED = "robot"
HOUR = 3600  # Leases are hours long, so that one ends only when the model moves the clock.
NODES = {
    "a": {"slots": 2, "memory_mib": 100, "gpus": ["0"], "lease": HOUR},
    "b": {"slots": 3, "memory_mib": 100, "gpus": ["0", "1"], "lease": 3 * HOUR, "owns": [OWNED]},
}
RESOURCES = [
    *({"cpus": 2}, {"cpus": 3}, {"memory_mib": 60}, {"memory_mib": 40}, {"gpus": 1}, {"gpus": 2}),
    *({"gpus": 0.25}, {"gpus": 0.5}, {"gpus": 0.75}, {"cpus": 2, "memory_mib": 50, "gpus": 0.5}),
]
KEYS = ["x", "y", "z", OWNED]
ATTEMPTS = 2
HARD_CASES = [
    *("duplicate delivery", "expired", "late commit", "claimed in a commit", "quarantined"),
    *("failed during a resume", "flushed under running work", "batch", "narrowed", "refused"),
    *("shared a GPU", "had two GPUs", "held a node"),
    *("batch with one key", "batch with many keys", "renewed", "refused a renewal"),
    *("chain with many keys", "narrowed to its first", "kept alive", "refused a keepalive"),
]


class FleetMachine:
    def __init__(self, server, rng):
        self.redis, self.scripts, self.rng = server.client, Scripts(server, HOUR), rng
        self.seen = Counter()
        self.keys = {}  # unit -> its keys
        self.resources = {}  # unit -> its own, or None
        self.sent = []  # every grant ever made; any may be delivered at any time
        self.last_token = 0
        self.begun = set()  # tokens
        self.live = {}  # token -> a grant that has not ended
        self.claims = []  # (grant, claimant) for each that a slot began; any may commit
        self.batches = {}  # token -> the units that its slot was given, if they are several
        self.failures = Counter()
        self.finished = {}  # unit -> the token whose result counts
        self.collected = {}  # the same, for results that coordinators had read before a flush
        self.quarantined = None  # the token under which the owned key went silent
        self.forgotten = []  # (keys, seconds left) of running work whose grant a flush removed
        self.resuming = set()  # runs whose new coordinator has yet to submit
        self.full = False
        self.expiring = None  # the unit whose lease is running out, as its slot is frozen
        self.claimants = (f"slot{n}" for n in itertools.count())
        for run in RUNS:
            self.scripts.open_run(run)
        for node in NODES:
            self.heartbeat(node)

    def note(self, reply):
        for grant in reply.grants:
            self.note_grant(grant)
        return reply

    def note_grant(self, grant):
        if grant.token not in self.live:
            assert int(grant.token) > self.last_token
            self.last_token = int(grant.token)
            assert run_of(grant.unit) not in self.resuming
            self.sent.append(grant)
            self.live[grant.token] = grant

    def note_claim(self, grant, claimant):
        self.claims.append((grant, claimant))
        self.begun.add(grant.token)

    def is_begun(self, grant):
        return grant.token in self.begun

    def step(self):
        rng, live = self.rng, list(self.live.values())
        node, coin = rng.choice(list(NODES)), lambda: rng.random() < 0.3
        unbegun = [grant for grant in live if not self.is_begun(grant)]
        working = [claim for claim in self.claims if claim[0].token in self.live]
        moves = [  # weight, what it needs one of, and what it does with that
            (1, RUNS, self.submit),
            (1, [node], self.heartbeat),
            (1, [node], self.keepalive),
            (2, [node], self.restart_celery),
            (5, unbegun, self.begin),
            (2, self.sent[-8:], self.begin),
            (7, working, lambda claim: self.commit(*claim, fails=coin(), go_on=not coin())),
            (2, self.claims[-8:], lambda claim: self.commit(*claim)),
            (1.5, live, self.expire),
            (1, [self.quarantined] if self.quarantined else [], self.confirm),
            (0.5, RUNS, self.resume),
            (1, sorted(self.resuming), self.submit),
            (0.15, working, lambda _: self.flush()),
            (2, self.forgotten, lambda _: self.pass_an_hour()),
            (1 if self.full else 0.2, [not self.full], self.limit_memory),
        ]
        ((_, among, move),) = rng.choices(moves, [w if among else 0 for w, among, _ in moves])
        move(rng.choice(among))

    def submit(self, run, *, more=True):
        """The run's earlier units are submitted again too, as after a resume or a flush."""
        first = sum(run_of(unit) == run for unit in self.keys)
        fresh = [self.rng.sample(KEYS, self.rng.randint(0, 3)) for _ in range(4 * more)]
        fresh += [[]] * 30 if more and self.rng.random() < 0.1 else []  # enough for a batch
        if more and self.rng.random() < 0.15:  # enough for a loose group, or for a chain
            rare = [[f"k{n}", *self.rng.sample(KEYS, n % 9 == 0)] for n in range(24)]
            linked = [["z", *keys] for keys in rare[:8]]
            fresh += self.rng.choice([rare, rare, [["z"]] * 24, linked])
        wanted = self.keys | {f"{run}.plan:{first + n}": keys for n, keys in enumerate(fresh)}
        units = {
            int(unit.rpartition(":")[2]): keys
            for unit, keys in wanted.items()
            if run_of(unit) == run and unit not in self.collected
        }
        for unit in sorted(wanted.keys() - self.keys.keys()):
            plain = len(fresh) > 4 or self.rng.random() < 0.5
            self.resources[unit] = None if plain else self.rng.choice(RESOURCES)
        resources = {n: self.resources[f"{run}.plan:{n}"] for n in units}
        self.resuming.discard(run)
        reply = self.scripts.submit(run, units, resources=resources, max_attempts=ATTEMPTS)
        assert (reply.refused == "full") == (self.full and more)
        self.seen["refused"] += reply.refused == "full"
        if not reply.refused:
            self.keys = wanted
        self.note(reply)

    def renewals(self, node):
        """The proofs that a node sends, and the units that they should renew."""
        claims = [claim for claim in self.claims[-6:] if claim[0].node == node]
        proofs = [{"unit": g.unit, "token": g.token, "claimant": c, "age": 0} for g, c in claims]
        proofs = [
            proof
            for proof in proofs
            if proof["token"] in self.live or proof["unit"] != self.expiring
        ]
        return proofs, {grant.unit: grant.token for grant, _ in claims if grant.token in self.live}

    def keepalive(self, node):
        proofs, due = self.renewals(node)
        renewed = self.scripts.keepalive(node, proofs)
        if renewed is None:
            self.seen["refused a keepalive"] += 1
        else:
            assert renewed == due
            self.seen["kept alive"] += 1

    def heartbeat(self, node, **fields):
        proofs, due = self.renewals(node)
        reply = self.note(self.scripts.heartbeat(node, **NODES[node], renewals=proofs, **fields))
        assert reply.renewed_units == due
        self.seen["renewed"] += len(due)
        self.seen["refused a renewal"] += len(proofs) - len(due)

    def restart_celery(self, node):
        """A node that let a grant expire unbegun gets no more until it has done this."""
        self.heartbeat(node, consuming=False)
        self.heartbeat(node)

    def resume(self, run):
        """The coordinator is killed, and another takes the run. Its units go on meanwhile."""
        self.scripts.open_run(run, owner=next(self.claimants))
        self.resuming.add(run)

    def flush(self):
        """A monitor with a short lease calls first. Node b may be cut off, but still working."""
        self.limit_memory(False)
        for node in ("b", "a"):  # So that a knows how long b's lease is.
            self.heartbeat(node)
        for grant in filter(self.is_begun, self.live.values()):
            units = self.batches.get(grant.token, [grant.unit])
            self.forgotten.append(
                ({key for unit in units for key in self.keys[unit]}, NODES[grant.node]["lease"])
            )
            self.seen["flushed under running work"] += 1
        self.each_finished_unit_has_the_one_result_that_was_accepted()
        self.collected |= self.finished
        self.live, self.finished, self.quarantined, self.failures = {}, {}, None, Counter()
        self.redis.flushall()
        self.scripts.scrape(lease=1)
        for run in RUNS:
            self.scripts.open_run(run, owners={OWNED: "b"})
            self.submit(run, more=False)
        self.heartbeat("a")

    def pass_an_hour(self):
        self.forgotten = [(keys, left - HOUR) for keys, left in self.forgotten if left > HOUR]
        self.scripts.shorten_quiet(HOUR)
        self.heartbeat("a")

    def limit_memory(self, full):
        self.redis.config_set("maxmemory", int(full))
        self.full = full

    def begin(self, grant):
        claimant = next(self.claimants)
        reply = self.note(self.scripts.begin(grant, claimant))
        due = grant.token in self.live and not self.is_begun(grant)
        assert (reply.work is not None) == due
        self.seen["begun" if due else "duplicate delivery"] += 1
        if due:
            assert reply.blobs == [grant.unit.encode()]
            self.note_claim(grant, claimant)

    def commit(self, grant, claimant, *, fails=False, go_on=False):
        successor = next(self.claimants) if go_on else None
        more = {"next_claimant": successor, "batches": {"program": 4}}
        more["chain"] = self.rng.random() < 0.3 or None
        more["stay"] = self.rng.choice([None, *RUNS])
        due = self.live.pop(grant.token, None) is not None
        if members := self.batches.get(grant.token):
            reply = self.commit_batch(grant, claimant, members, due, fails and go_on, more)
        else:
            body = grant.token.encode()
            reply = self.scripts.commit(grant, claimant, body=body, fails=fails, **more)
            self.failures[grant.unit] += due and fails
            if due and (not fails or self.failures[grant.unit] == ATTEMPTS):
                self.finished[grant.unit] = grant.token
            elif due and run_of(grant.unit) in self.resuming:
                self.seen["failed during a resume"] += 1
        assert reply.committed == due
        self.seen["committed" if due else "late commit"] += 1
        made = list(reply.grants)
        if work := reply.work:
            made.append(Grant(**work.model_dump(), node=grant.node, plan_label={}))
            self.note_claim(made[-1], successor)
            self.seen["claimed in a commit"] += 1
            if len(reply.blobs) > 1:
                units = self.batches[work.token] = [payload.decode() for payload in reply.blobs]
                keys = [frozenset(self.keys[unit]) for unit in units]
                shares_one = frozenset.intersection(*keys)
                self.seen["chain with many keys"] += bool(shares_one) and len(set(keys)) > 1
            if members and fails:  # It keeps the fence that it had in the batch.
                self.sent.append(alone := made.pop())
                self.live[alone.token] = alone
                self.batches.pop(alone.token, None)
        for each in sorted(made, key=lambda each: each.token):
            self.note_grant(each)

    def commit_batch(self, grant, claimant, members, due, narrow, more):
        """Some units have succeeded. With `narrow`, the slot goes on with the next one alone."""
        done = self.rng.randint(1, len(members)) - narrow
        fences = [str(int(grant.token) + n) for n in range(done)]
        names = {"unit": grant.unit, "token": grant.token, "claimant": claimant, "node": grant.node}
        reply = self.scripts.call(
            "commit_batch", batch_results(fences), **names, done=done, narrow=narrow or None, **more
        )
        if due:
            self.finished |= zip(members, fences, strict=False)
            self.seen["narrowed" if narrow else "batch"] += 1
            assert not narrow or reply.work.unit == members[done]
            if not done:  # The token lives on, under the slot's next claim.
                self.claims.remove((grant, claimant))
                self.seen["narrowed to its first"] += 1
        return reply

    def expire(self, grant):
        if sum(begun.unit == grant.unit for begun, _ in self.claims) < 9:  # Ten halt the run.
            del self.live[grant.token]
            if OWNED in self.keys[grant.unit] and self.is_begun(grant):
                self.quarantined = grant.token
                self.seen["quarantined"] += 1
            self.scripts.end_lease(grant.unit)
            self.expiring = grant.unit
            self.heartbeat("a")
            self.expiring = None
            self.seen["expired"] += 1

    def confirm(self, token):
        confirmed, self.quarantined = {OWNED: token}, None
        self.heartbeat("b", confirmed=confirmed)

    def nothing_is_granted_twice(self):
        running = survey_work(self.scripts.store).running
        self.no_two_units_share_a_key(running)
        self.no_slot_device_or_memory_is_granted_twice(running)

    def no_two_units_share_a_key(self, running):
        assert sorted(running) == sorted(grant.unit for grant in self.live.values())
        members = [self.batches.get(grant.token, [grant.unit]) for grant in self.live.values()]
        keys = [{key for unit in units for key in self.keys[unit]} for units in members]
        for units, own in zip(members, keys, strict=True):
            assert len(units) == 1 or OWNED not in own
            alike = all(self.keys[unit] == self.keys[units[0]] for unit in units)
            self.seen["batch with one key"] += len(units) > 1 and alike and bool(own)
            self.seen["batch with many keys"] += not alike
        held = [key for own in keys for key in own]
        holders = {key.decode() for key in self.redis.hkeys("xc:holders")}
        assert holders == {*held, *[OWNED] * bool(self.quarantined)}
        held += [OWNED] if self.quarantined else []
        held += [key for keys, _ in self.forgotten for key in keys]
        assert len(held) == len(set(held))

    def grants_keep_to_slots_and_owners(self):
        busy = Counter(grant.node for grant in self.live.values())
        assert all(busy[node] <= about["slots"] for node, about in NODES.items())
        assert all(g.node == "b" for g in self.live.values() if OWNED in self.keys[g.unit])

    def no_slot_device_or_memory_is_granted_twice(self, running):
        fleet = survey_fleet(self.scripts.store)
        for name, about in NODES.items():
            slots, memory, by_gpu = 0, 0, Counter()
            for unit in (unit for unit, grant in running.items() if grant.node == name):
                asked, devices = self.resources[unit] or {}, running[unit].devices
                slots, memory = slots + asked.get("cpus", 1), memory + asked.get("memory_mib", 0)
                assert len(set(devices)) == math.ceil(asked.get("gpus", 0))
                self.seen["shared a GPU"] += any(by_gpu[gpu] for gpu in devices)
                self.seen["had two GPUs"] += len(devices) == 2
                by_gpu.update(dict.fromkeys(devices, min(1, asked.get("gpus", 0))))
            assert slots <= about["slots"]
            assert memory <= about["memory_mib"]
            assert all(gpu in about["gpus"] and share <= 1 for gpu, share in by_gpu.items())
            if node := fleet.nodes.get(name):
                counted = node.busy, node.memory_used_mib, node.gpus_used
                assert counted == (slots, memory, sum(by_gpu.values()))
            self.seen["held a node"] += self.redis.hexists(f"xc:node:{name}", "held_for")

    def each_finished_unit_has_the_one_result_that_was_accepted(self):
        results = [
            (f"{run}.plan:{result.position}", result.body.decode())
            for run in RUNS
            for _, fields in self.redis.xrange(f"xc:results:{run}.plan")
            for result in results_in(fields)
        ]
        assert sorted(results) == sorted(self.finished.items())

    def finish(self):
        """Whatever happened, the rest finishes with no further prompting, and leaves nothing."""
        for run in sorted(self.resuming):
            self.submit(run, more=False)
        self.limit_memory(True)  # A full server still works off what it holds.
        while self.forgotten or survey_fleet(self.scripts.store).quiet:
            self.pass_an_hour()
        if self.quarantined:
            self.confirm(self.quarantined)
        for node in NODES:
            self.restart_celery(node)
        while self.live:
            grant = next(iter(self.live.values()))
            if not self.is_begun(grant):
                self.begin(grant)
            self.commit(*next(claim for claim in self.claims if claim[0] is grant))
            self.nothing_is_granted_twice()
        assert sorted([*self.finished, *self.collected]) == sorted(self.keys)
        self.each_finished_unit_has_the_one_result_that_was_accepted()
        for run in RUNS:
            assert self.scripts.call("clear", run=run, owner=self.scripts.owners[run]).cleared
        lasting = {b"fleet", b"nodes", b"node", b"idle", b"owners"}
        assert {key.split(b":")[1] for key in self.redis.scan_iter()} <= lasting


def run_of(unit):
    return unit.partition(".")[0]


def test_no_order_of_events_shares_a_key_or_counts_a_unit_twice(server):
    seen = Counter()
    for seed in range(8):
        server.client.config_set("maxmemory", 0)
        server.client.flushall()
        machine = FleetMachine(server, random.Random(seed))

        for step in range(400):
            machine.step()
            machine.nothing_is_granted_twice()
            machine.grants_keep_to_slots_and_owners()
            if step % 50 == 0:
                machine.each_finished_unit_has_the_one_result_that_was_accepted()

        machine.finish()
        seen += machine.seen
    assert all(seen[case] for case in HARD_CASES), seen
