"""Churn drawn from a seed. It is pure: a seed always gives the same schedule."""

import math
import random
from collections.abc import Collection, Iterator, Sequence
from typing import Annotated

from pydantic import Field

from explore_cluster.base.inputs import Options
from explore_cluster.crews.roster import ChurnEvent

MAX_STEP = 10**15

_Probability = Annotated[float, Field(ge=0, le=1)]


class NodeChurn(Options):
    """One node's own probabilities, in place of those of the `churn` table."""

    kill_probability: _Probability | None = None
    """The chance that this node dies in one step. If not set, the `churn` table's."""

    return_probability: _Probability | None = None
    """The chance that this node returns in one step. If not set, the `churn` table's."""


class Churn(Options):
    steps: int = Field(ge=1, le=MAX_STEP)
    """How many steps the schedule has."""

    kill_probability: _Probability = 0
    """The chance that a live node dies in one step."""

    return_probability: _Probability
    """The chance that a dead node returns in one step."""

    nodes: dict[str, NodeChurn] = {}
    """The nodes that differ from the rest."""

    def expected_events(self, nodes: Sequence[str]) -> float:
        cycles = (1 / kill + 1 / back for kill, back in map(self._odds, nodes) if kill and back)
        return len(nodes) + sum(2 * self.steps / cycle for cycle in cycles)

    def draw(self, seed: int, nodes: Sequence[str], absent: Collection[str]) -> list[ChurnEvent]:
        """Within a step, returns come before kills."""
        events = (each for node in nodes for each in self._life(seed, node, node not in absent))
        return sorted(events, key=lambda event: (event.t, event.kind == "kill", event.name))

    def _life(self, seed: int, node: str, alive: bool) -> Iterator[ChurnEvent]:
        """One node's events. It has its own random stream, so adding a node changes no other's."""
        rng, (kill, back), t = random.Random(f"churn {seed} {node}"), self._odds(node), -1
        while (t := t + _steps_until(kill if alive else back, rng)) < self.steps:
            yield ChurnEvent(t, "kill" if alive else "spawn", node)
            alive = not alive

    def _odds(self, node: str) -> tuple[float, float]:
        own = self.nodes[node].model_dump(exclude_none=True) if node in self.nodes else {}
        return (
            own.get("kill_probability", self.kill_probability),
            own.get("return_probability", self.return_probability),
        )


def _steps_until(probability: float, rng: random.Random) -> int:
    """One geometric draw stands for a coin tossed at each step, so quiet steps cost nothing."""
    if probability in (0, 1):
        return 1 if probability else MAX_STEP + 1
    return 1 + int(min(MAX_STEP, math.log(1 - rng.random()) / math.log1p(-probability)))
