"""The baseline that a tuner must beat. It learns nothing, so it needs no `tell`."""

import random
from typing import Any

from tuning import SPACE


class RandomSearch:
    def ask(self, count: int, *, epoch: int, seed: int) -> list[dict[str, Any]]:
        rng = random.Random(seed)
        return [
            {"item_id": f"trial-{number}"}
            | {name: low * (high / low) ** rng.random() for name, (low, high) in SPACE.items()}
            for number in range((epoch - 1) * count, epoch * count)
        ]
