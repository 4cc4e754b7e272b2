"""Adapters that cost nothing of their own."""

import json
import random
import time
from pathlib import Path

from job import execute


class Listed:
    """Runs the job that the peers run."""

    def __init__(self, path):
        self.path, self.epochs = Path(path), None

    def list_seed_items(self, epoch):
        self.epochs = self.epochs or json.loads(self.path.read_text())["epochs"]
        return self.epochs[epoch - 1]

    def execute(self, item):
        return execute(item)


class Endless:
    """Every record has an observation key of its own."""

    def __init__(self, count):
        self.count = count

    def list_seed_items(self):
        return [{"item_id": f"i{n}", "family": f"f{n % 8}"} for n in range(self.count)]

    def execute(self, item, epoch):
        return {"observation_keys": [f"{epoch}:{item['item_id']}"], "at": time.time()}


class Keyed:
    """Each item holds a key of its own, and sleeps for 0.5 to 1.5 times `seconds`."""

    def __init__(self, count, seconds):
        self.count, self.seconds = count, seconds

    def list_seed_items(self):
        rng = random.Random(0)
        return [
            {"item_id": f"i{n}", "family": f"f{n}", "concurrency_keys": [f"k{n}"]}
            | {"sleep": self.seconds * rng.uniform(0.5, 1.5)}
            for n in range(self.count)
        ]

    def execute(self, item):
        time.sleep(item["sleep"])
        return {"observation_keys": [item["item_id"]]}
