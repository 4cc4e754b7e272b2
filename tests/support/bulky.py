"""An adapter whose items give back a file of `file_bytes`, and a field of `field_bytes`."""

import random
import time
from pathlib import Path


class Bulky:
    def __init__(self, count, gate=None, padding=0, file_bytes=0, field_bytes=0):
        self.count, self.gate, self.padding = count, gate, padding
        self.file_bytes, self.field_bytes = file_bytes, field_bytes

    def list_seed_items(self):
        return [
            {"item_id": f"i{n}", "family": f"f{n}", "padding": "p" * self.padding}
            for n in range(self.count)
        ]

    def execute(self, item, *, run_root):
        name = item["item_id"]
        if self.gate:
            Path(self.gate + ".reached").touch()
            while not Path(self.gate).exists():
                time.sleep(0.01)
        record = {"observation_keys": [name], "field": "f" * self.field_bytes}
        if self.file_bytes:
            (run_root / name).write_bytes(content(name, self.file_bytes))
            record["artifacts"] = {"out": str(run_root / name)}
        return record


def content(name, size):
    return random.Random(name).randbytes(size)
