"""How many more nodes of one kind a fleet's waiting units could use. It only reads surveys."""

import math
from collections import Counter
from collections.abc import Collection, Iterator
from fractions import Fraction
from typing import NamedTuple

from explore_cluster.fleet.protocol.resources import WHOLE_GPU, Needs, Offer
from explore_cluster.fleet.protocol.units import Route
from explore_cluster.fleet.store.survey import ANY_QUEUE, Fleet, Node, RunInFleet, Workload

# What our nodes have shown of a run is believed for so long, and then tried again.
CEILING_SECONDS = 300
FIRST_REFUSAL_SECONDS = 900  # doubles each time


class Demand(NamedTuple):
    nodes: int
    """How many new nodes would find work now."""
    ongoing: bool
    """Whether a run that such nodes could serve has any units, waiting or running."""
    obstacles: list[str]
    """Why some waiting units do not count."""


class _Refusal(NamedTuple):
    reason: str
    seconds: float
    until: float


class _Ceiling(NamedTuple):
    """No more units of a route ran at once although there was room, as when they share a key."""

    units: int
    until: float


class DemandEstimator:
    """Learns from our nodes what one offers, what they refuse, and what more cannot help."""

    def __init__(self, slots: int, queues: Collection[str]) -> None:
        self._slots, self._queues = slots, queues
        self._offers: dict[tuple[int, int], Offer] = {}
        self._refusals: dict[str, _Refusal] = {}
        self._ceilings: dict[tuple[str, Route], _Ceiling] = {}
        self._had_room: set[tuple[str, Route]] = set()

    def estimate(self, fleet: Fleet, work: Workload, ours: Collection[Node], now: float) -> Demand:
        self._learn(work, ours, now)
        running = Counter(
            (unit.plan, Route(unit.queue, needs=Needs.decoded(unit.needs)))
            for unit in work.running.values()
        )
        had_room, self._had_room = self._had_room, set()
        nodes, ongoing, obstacles = Fraction(), False, dict[str, None]()
        for name, run in work.runs.items():
            if not run.attended or run.paused or run.cancelled:
                continue
            if (refusal := self._refusals.get(run.program)) and now < refusal.until:
                obstacles[f"Run {name} gets no nodes, as one refused it: {refusal.reason}"] = None
                continue
            ongoing |= any(plan in run.plans and self._serves(route) for plan, route in running)
            allowance = _allowances(run, running)
            for plan, route, units in self._waiting(run):
                if shortfall := self._shortfall(route.needs):
                    obstacles[f"Units of run {name} fit no such node: {shortfall}"] = None
                    continue
                ongoing, key = True, (plan, route)
                if any(_has_room(node, run.program, route) for node in fleet.nodes.values()):
                    # Once may be chance, as a survey takes several calls.
                    if key in had_room and not fleet.quiet:
                        self._ceilings[key] = _Ceiling(running[key], now + CEILING_SECONDS)
                    self._had_room.add(key)
                    continue
                if (ceiling := self._ceilings.get(key)) and running[key] <= ceiling.units:
                    units = min(units, ceiling.units - running[key])
                share = run.plans[plan].plan_options.share
                if share in allowance:
                    units = max(0, min(units, allowance[share]))
                    allowance[share] -= units
                nodes += Fraction(units, self._units_a_node(route.needs))
        return Demand(math.ceil(nodes), ongoing, list(obstacles))

    def _learn(self, work: Workload, ours: Collection[Node], now: float) -> None:
        self._offers |= {(node.memory_mib, len(node.gpus)): node for node in ours}
        self._ceilings = {key: each for key, each in self._ceilings.items() if now < each.until}
        unsettled = {run.program for run in work.runs.values() if run.attended}
        unsettled -= {program for node in ours for program in node.accepts}
        self._refusals = {p: each for p, each in self._refusals.items() if p in unsettled}
        for program, reason in (each for node in ours for each in node.refuses.items()):
            last = self._refusals.get(program)
            if program in unsettled and not (last and now < last.until):
                seconds = 2 * last.seconds if last else FIRST_REFUSAL_SECONDS
                self._refusals[program] = _Refusal(reason, seconds, now + seconds)

    def _serves(self, route: Route) -> bool:
        return route.queue in self._queues or ANY_QUEUE in self._queues

    def _waiting(self, run: RunInFleet) -> Iterator[tuple[str, Route, int]]:
        for name, plan in run.plans.items():
            yield from ((name, r, units) for r, units in plan.waiting() if self._serves(r))

    def _shortfall(self, needs: Needs) -> str | None:
        """Until a node has been seen, only its slots are known."""
        if not self._offers:
            return Offer(slots=self._slots).shortfall(Needs(needs.slots))
        shortfalls = [offer.shortfall(needs) for offer in self._offers.values()]
        return shortfalls[-1] if all(shortfalls) else None

    def _units_a_node(self, needs: Needs) -> int:
        fits = (_units_that_fit(offer, needs) for offer in self._offers.values())
        return max(fits, default=self._slots // needs.slots)


def _allowances(run: RunInFleet, running: Counter[tuple[str, Route]]) -> dict[str, int]:
    """How many more units each share that has a limit, such as `worker_count`, may start."""
    options = {name: plan.plan_options for name, plan in run.plans.items()}
    left = {each.share: each.limit for each in options.values() if each.limit}
    for (plan, _), units in running.items():
        if plan in options and options[plan].share in left:
            left[options[plan].share] -= units
    return left


def _units_that_fit(offer: Offer, needs: Needs) -> int:
    counts = [offer.slots // needs.slots]
    if needs.memory_mib:
        counts.append(offer.memory_mib // needs.memory_mib)
    if needs.milli_gpus > WHOLE_GPU:
        counts.append(WHOLE_GPU * len(offer.gpus) // needs.milli_gpus)
    elif needs.milli_gpus:
        counts.append(WHOLE_GPU // needs.milli_gpus * len(offer.gpus))
    return min(counts)


def _has_room(node: Node, program: str, route: Route) -> bool:
    needs = route.needs
    return (
        node.state == "live"
        and node.objection(program, route.queue, needs) is None
        and node.busy + needs.slots <= node.slots
        and node.memory_used_mib + needs.memory_mib <= node.memory_mib
        and round(node.gpus_used * WHOLE_GPU) + needs.milli_gpus <= WHOLE_GPU * len(node.gpus)
    )
