import os
import time
from pathlib import Path


def stall():
    """Where the run is killed, as it is stored."""
    if marker := os.environ.get("STALL_MARKER"):
        Path(marker).touch()
        time.sleep(600)


class Counting:
    def __init__(self, base):
        self.base = base

    def list_seed_items(self, *, epoch, seed):
        return [{"item_id": "one", "family": "odd", "n": 1}, {"item_id": "two", "n": 2}]

    def compile_variant(self, spec, seed_item):
        return {"n": seed_item["n"] + spec["start"]}

    def execute(self, item, *, run_root, arm, epoch, branch_id, seed, fence, models):
        if epoch == 2:
            stall()
        (run_root / "said.txt").write_text(models["main"].complete("", [{"role": "user", "content": "Hi"}]).text)
        return {
            "observation_keys": [item["n"], seed % self.base],
            "weighted_flags": {arm: 0.5},
            "follow_ups": [{"n": item["n"] * self.base}],
            "artifacts": {"said": "said.txt"},
        }
