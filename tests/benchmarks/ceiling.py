"""The real Lua scripts under a long backlog, and under 1,000 simulated nodes of 8 slots.

Times are Redis's own CPU time. Simulated nodes send no Celery tasks, so what carrying one costs
Redis is measured apart, on a real node.
"""

import contextlib
import random
import tempfile
import time
from collections import deque
from pathlib import Path

from explore_cluster.fleet.store.survey import survey_fleet, survey_work
from tests.support.lab import Lab, items
from tests.support.scripts import Scripts

NODES, SLOTS = 1000, 8
HEARTBEATS_A_SECOND = RENEWALS_A_SECOND = 1  # in a fleet of 200 nodes or more
USABLE_SHARE = 0.7  # of Redis's one core


@contextlib.contextmanager
def fresh_lab():
    with tempfile.TemporaryDirectory() as name, contextlib.closing(Lab(Path(name))) as lab:
        lab.use_server("--slowlog-log-slower-than", "1000", "--slowlog-max-len", "100000")
        yield lab


def cpu_seconds(server, work):
    def used():
        info = server.client.info("cpu")
        return info["used_cpu_sys"] + info["used_cpu_user"]

    before = used()
    work()
    return used() - before


def longest_script(server):
    entries = server.client.slowlog_get(100_000)
    worst = max(entries, key=lambda entry: entry["duration"])
    return f"{worst['duration'] / 1000:.0f} ms ({worst['command'].split()[3].decode()})"


def finish(scripts, grants, count):
    for _ in range(count):
        grant = grants.popleft()
        scripts.begin(grant)
        grants += scripts.commit(grant).grants


def seconds_a_grant(waiting):
    rng, keys = random.Random(0), [f"key{n}" for n in range(40)]
    with fresh_lab() as lab:
        scripts = Scripts(lab.server)
        scripts.open_run("run")
        scripts.heartbeat("node", slots=SLOTS)
        units = {n: sorted(rng.sample(keys, rng.randint(1, 2))) for n in range(waiting)}
        grants = deque(scripts.submit("run", units).grants)
        return cpu_seconds(lab.server, lambda: finish(scripts, grants, 3000)) / 3000


def seconds_a_real_unit():
    """All that Redis does for a unit that is one Celery task, with its events."""
    with fresh_lab() as lab:
        lab.nodes("node", slots=SLOTS)
        lab.experiment(items(1200, sleep=0.11))
        return cpu_seconds(lab.server, lab.run) / 1200


def large_fleet():
    with fresh_lab() as lab:
        server, scripts, names = lab.server, Scripts(lab.server), [f"n{n}" for n in range(NODES)]

        def beat_all():
            for name in names:
                scripts.heartbeat(name, slots=SLOTS)

        def renew_some():
            for grant in list(grants)[:2000]:
                scripts.call("renew", unit=grant.unit, token=grant.token, claimant="slot")

        scripts.open_run("run")
        beat_all()
        grants = deque(scripts.submit("run", {n: [] for n in range(30_000)}).grants)
        assert len(grants) == NODES * SLOTS
        for grant in grants:
            scripts.begin(grant)
        renewal, beat = (
            cpu_seconds(server, renew_some) / 2000,
            cpu_seconds(server, beat_all) / NODES,
        )
        began = time.monotonic()
        grant = cpu_seconds(server, lambda: finish(scripts, grants, 10_000)) / 10_000
        rate = 10_000 / (time.monotonic() - began)
        survey_fleet(scripts.store), survey_work(scripts.store)
        print(f"    one client drove {rate:,.0f} grants/s, with Redis {rate * grant:.0%} busy")
        print(f"    a grant {grant * 1e6:.0f} µs ({1 / grant:,.0f}/s at most)", end=", ")
        print(f"a heartbeat {beat * 1e6:.0f} µs, a renewal {renewal * 1e6:.0f} µs")
        print(f"    the longest script: {longest_script(server)}")
        return HEARTBEATS_A_SECOND * beat + SLOTS * RENEWALS_A_SECOND * renewal


def main():
    short, long = seconds_a_grant(10_000), seconds_a_grant(100_000)
    print("  A grant with 100,000 units waiting on 40 keys, against 10,000")
    print(f"    {long * 1e6:.0f} µs against {short * 1e6:.0f} µs: {long / short:.2f} ×")
    print(f"  {NODES:,} nodes of {SLOTS} slots")
    upkeep, unit = large_fleet(), seconds_a_real_unit()
    print(f"    a unit on a real node, with its Celery task and events: {unit * 1e6:.0f} µs")
    for seconds in (1, 60):
        nodes = USABLE_SHARE / (upkeep + SLOTS * unit / seconds)
        print(
            f"    at {USABLE_SHARE:.0%} busy, Redis carries {nodes:,.0f} nodes of {seconds} s units"
        )
