"""Where can a flat arm of many joints reach? Random poses curl up near its base."""

import cmath
import itertools
import math
import random
import statistics
from typing import Any

JOINTS = 24
CELLS = 40  # along each side of the square that the arm stands in


class Reach:
    def execute(self, item: dict[str, Any]) -> dict[str, Any]:
        angles = item["angles"]
        hand = sum(cmath.rect(1 / JOINTS, heading) for heading in itertools.accumulate(angles))
        column, row = (int((side + 1) / 2 * CELLS) for side in (hand.real, hand.imag))
        return {
            "observation_keys": [f"{column},{row}"],  # Each cell is novel once.
            "hand": [hand.real, hand.imag],
            "smoothness": -statistics.pstdev(angles),
        }


class RandomPoses:
    def ask(self, count: int, *, seed: int) -> list[dict[str, Any]]:
        rng = random.Random(seed)
        poses = ([rng.uniform(-math.pi, math.pi) for _ in range(JOINTS)] for _ in range(count))
        return [{"angles": pose} for pose in poses]
