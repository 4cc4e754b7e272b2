"""What Redis pays for a long backlog, many plans, many slots and many runs.

Times are Redis's own CPU time. The first two drive the real scripts, and the last two a real node.
"""

import contextlib
import random
import time
from collections import deque
from statistics import median

from tests.benchmarks._schedulers import default_lab
from tests.support.lab import items
from tests.support.scripts import Scripts
from tests.support.waiting import wait_for

SLOTS, GRANTS, ROUNDS = 8, 400, 7
WINDOW_SECONDS = 20
ADAPTER = "adapters:Keyed"


def usage(server):
    """CPU seconds and commands so far, those within scripts included."""
    info = server.client.info("cpu") | server.client.info("stats")
    return info["used_cpu_sys"] + info["used_cpu_user"], info["total_commands_processed"]


def cost_of(server, work):
    before = usage(server)
    work()
    return [after - earlier for after, earlier in zip(usage(server), before, strict=True)]


class Backlog:
    """A node that works off units which wait on 40 keys, spread over some plans."""

    def __init__(self, lab, waiting=10_000, plans=1, abandoned_plans=0):
        self._server, self._scripts = lab.server, Scripts(lab.server)
        self._rng = random.Random(0)
        if abandoned_plans:
            self._submit("abandoned", waiting, abandoned_plans)
            self._scripts.call("release", run="abandoned", owner="abandoned")
        self._submit("run", waiting, plans)
        self._grants = deque(self._scripts.heartbeat("node", slots=SLOTS).grants)

    def cost_of_a_grant(self):
        return [total / GRANTS for total in cost_of(self._server, self._finish_some)]

    def _submit(self, run, waiting, plans):
        self._scripts.open_run(run)
        for plan in range(plans):
            units = {n: self._keys(f"{run}{plan}") for n in range(waiting // plans)}
            self._scripts.submit(run, units, plan=f"plan{plan}", share=f"arm{plan}")

    def _keys(self, prefix):
        return [
            f"{prefix} {n}" for n in sorted(self._rng.sample(range(40), self._rng.randint(1, 2)))
        ]

    def _finish_some(self):
        for _ in range(GRANTS):
            grant = self._grants.popleft()
            self._scripts.begin(grant)
            self._grants += self._scripts.commit(grant).grants


def grants():
    print("  A grant, from its begin to its commit")
    cases = {
        "10,000 units waiting in 1 plan": {},
        "100,000 units": {"waiting": 100_000},
        "64 active plans": {"plans": 64},
        "beside an abandoned run's 64": {"abandoned_plans": 64},
    }
    with contextlib.ExitStack() as labs:
        backlogs = [Backlog(labs.enter_context(default_lab()), **case) for case in cases.values()]
        # In turns, so that a change in the machine's speed touches all alike.
        rounds = [[backlog.cost_of_a_grant() for backlog in backlogs] for _ in range(ROUNDS)]
    costs = [[*map(median, zip(*each, strict=True))] for each in zip(*rounds, strict=True)]
    for name, (seconds, commands) in zip(cases, costs, strict=True):
        print(f"    {name:32}{seconds * 1e6:5.0f} µs {seconds / costs[0][0]:5.2f} ×", end="")
        print(f"{commands:7.0f} commands {commands / costs[0][1]:5.2f} ×")


def commands_a_second(slots):
    """Of a node whose slots all run long units, and of their coordinator."""
    with default_lab() as lab:
        lab.start_node("node", slots=slots)
        lab.experiment(items(slots, gate="never"))
        lab.start_run()
        lab.trace.wait_for_starts(slots)
        return cost_of(lab.server, lambda: time.sleep(WINDOW_SECONDS))[1] / WINDOW_SECONDS


def busy_slots():
    one, many = commands_a_second(1), commands_a_second(16)
    print("  Commands a second for a node with 16 busy slots, against 1")
    print(f"    {many:.0f} against {one:.0f}: {many / one:.2f} ×")


def seconds_a_unit(runs):
    """All that Redis does, over the units that the node finishes. Each is a Celery task."""

    def finished():
        streams = list(lab.server.client.scan_iter("xc:results:*", count=100_000))
        return [lab.server.client.xlen(stream) for stream in streams]

    with default_lab() as lab:
        lab.start_node("node", slots=2, allow=ADAPTER)
        lab.experiment([], adapter=ADAPTER, adapter_options={"count": 1000, "seconds": 0.2})
        for index in range(runs):
            lab.start_run(run_dir=f"run{index}")
        wait_for(lambda: len(finished()) == runs, "every run to have a result", 300)
        time.sleep(WINDOW_SECONDS / 2)
        before = sum(finished())
        seconds, _ = cost_of(lab.server, lambda: time.sleep(WINDOW_SECONDS))
        units = sum(finished()) - before
        print(f"    {runs:2} runs: {units / WINDOW_SECONDS:.1f} units a second,", end=" ")
        print(f"Redis {seconds / WINDOW_SECONDS:.1%} busy, {seconds / units * 1e6:,.0f} µs a unit")
        return seconds / units


def many_runs():
    print("  Redis's CPU for a unit of 0.2 s on a node of 2 slots, with 20 runs against 3")
    few, many = seconds_a_unit(3), seconds_a_unit(20)
    print(f"    {many / few:.2f} ×")


def main():
    for row in (grants, busy_slots, many_runs):
        row()
