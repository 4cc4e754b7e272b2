"""MAP-Elites from pyribs, as a planner: it keeps the smoothest pose of each cell, and varies it."""

from typing import Any

from reaching import CELLS, JOINTS
from ribs.archives import GridArchive
from ribs.emitters import GaussianEmitter


class MapElites:
    def __init__(self, sigma: float = 0.1) -> None:
        self.sigma = sigma

    def ask(self, count: int, *, epoch: int, seed: int) -> list[dict[str, Any]]:
        if epoch == 1:  # Each replicate has a seed of its own.
            self.archive = GridArchive(
                solution_dim=JOINTS, dims=(CELLS, CELLS), ranges=[(-1, 1)] * 2, seed=seed
            )
            self.emitter = GaussianEmitter(
                self.archive, sigma=self.sigma, x0=[0.0] * JOINTS, batch_size=count, seed=seed
            )
        return [{"angles": pose} for pose in self.emitter.ask()]

    def tell(self, results: list[Any]) -> None:
        done = [each for each in results if each.records[0]["execution_status"] == "ok"]
        if done:
            self.archive.add(
                solution=[each.item["angles"] for each in done],
                objective=[each.records[0]["smoothness"] for each in done],
                measures=[each.records[0]["hand"] for each in done],
            )
