"""The observation keys of a simulated episode: contacts, objects' grid cells, and events."""

import math

from explore_cluster.kinds.episodes.records import Trace
from explore_workers.robot.control import Control


class Observer:
    """Gathers one episode's observation keys. Each names its task, for scenes differ by task."""

    def __init__(self, control: Control, task: str, cell_metres: float) -> None:
        self._control, self._task, self._cell_metres = control, task, cell_metres
        self._seen: set[str] = set()

    def sample(self) -> None:
        """The runner reads the simulator itself, so no program can make these up."""
        scene = self._control.scene()
        self._seen.update(f"contact:{'+'.join(pair)}" for pair in scene.contacts)
        for name, position in scene.objects.items():
            cell = ",".join(str(math.floor(each / self._cell_metres + 0.5)) for each in position)
            self._seen.add(f"cell:{name}:{cell}")

    def keys(self, trace: Trace) -> list[str]:
        executions = (each for turn in trace.turns for each in turn.executions)
        events = {f"event:{each.skill}:{each.event.kind}" for each in executions}
        return sorted(f"{self._task}:{key}" for key in self._seen | events)
