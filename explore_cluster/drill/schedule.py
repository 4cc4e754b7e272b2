"""Which faults strike, where and when. It is pure: a seed always gives the same schedule."""

import random
from collections.abc import Collection, Sequence
from enum import StrEnum

from pydantic import BaseModel

REDIS, COORDINATOR = "redis", "coordinator"
# In multiples of the lease. Some outages thus end before any lease expires, and most do not.
_SHORTEST_OUTAGE, _LONGEST_OUTAGE = 0.2, 2.5


class FaultKind(StrEnum):
    KILL_NODE = "kill-node"
    FREEZE_NODE = "freeze-node"
    KILL_SLOT = "kill-slot"
    FREEZE_SLOT = "freeze-slot"
    KILL_RUNNER = "kill-runner"
    KILL_REDIS = "kill-redis"
    FREEZE_REDIS = "freeze-redis"
    FLUSH_REDIS = "flush-redis"
    FULL_REDIS = "full-redis"
    FAILOVER = "failover"
    KILL_COORDINATOR = "kill-coordinator"
    FREEZE_COORDINATOR = "freeze-coordinator"

    @property
    def action(self) -> str:
        return self.partition("-")[0]

    @property
    def victim(self) -> str:
        return REDIS if self is FaultKind.FAILOVER else self.partition("-")[2]

    @property
    def strikes_inside_a_node(self) -> bool:
        return self.victim in ("slot", "runner")

    @property
    def lasts(self) -> bool:
        """Whether the drill must undo the fault. A node replaces a killed slot or runner by
        itself."""
        return self not in (FaultKind.KILL_SLOT, FaultKind.KILL_RUNNER, FaultKind.FLUSH_REDIS)


class Fault(BaseModel):
    kind: FaultKind
    target: str
    """A node's name, or `redis` or `coordinator`."""
    due_seconds: float
    """From the run's first unit."""
    outage_seconds: float


def draw_schedule(
    seed: int,
    kinds: Collection[FaultKind],
    nodes: Sequence[str],
    *,
    count: int,
    between: tuple[float, float],
    lease: float,
) -> list[Fault]:
    """One fault in each of `count` equal parts of `between`. Every kind occurs before any
    repeats."""
    rng, faults = random.Random(seed), []
    start, part = between[0], (between[1] - between[0]) / count
    deck: list[FaultKind] = []
    for index in range(count):
        deck = deck or rng.sample(sorted(kinds), len(kinds))
        kind, node = deck.pop(), rng.choice(nodes)
        outage = lease * rng.uniform(_SHORTEST_OUTAGE, _LONGEST_OUTAGE)
        fault = Fault(
            kind=kind,
            target=kind.victim if kind.victim in (REDIS, COORDINATOR) else node,
            due_seconds=round(start + part * (index + rng.random()), 3),
            outage_seconds=round(outage, 3) if kind.lasts else 0,
        )
        faults.append(fault)
    return faults
