"""What reserving and settling add to a call to a model, on a local cluster.

An adapter sends the same request to a provider on loopback, by turns through `models` and straight
through the same HTTP client. It pauses between calls as a real model would make it, so the
coordinator is asleep when each reservation comes.
"""

import contextlib
import statistics
import tempfile
from pathlib import Path

from explore_cluster.base.text import count
from tests.support.lab import Lab, items
from tests.support.provider import Provider

CALLS_A_SLOT = 60
AIM_MS = 20
_ADAPTER = """
import random, time
from explore_cluster.models.exchange import ChatRequest
from explore_cluster.models.prompt import Prompt
from explore_cluster.models.table import Hosted

HELLO = [{"role": "user", "content": "hello"}]

class Timer:
    def __init__(self, items, table):
        self.items, self.table = items, Hosted(**table)

    def list_seed_items(self):
        return self.items

    def execute(self, item, models):
        ways = {
            "bare": lambda: ChatRequest(self.table, Prompt(None, HELLO)).send(),
            "reserved": lambda: models["main"].complete(None, HELLO),
        }
        times = {way: [] for way in ways}
        for _ in range(item["calls"]):
            for way, call in ways.items():
                time.sleep(random.uniform(0.05, 0.25))
                began = time.perf_counter()
                call()
                times[way].append(1000 * (time.perf_counter() - began))
        return times
"""


def main():
    for slots in (1, 8):
        records = measure(slots)
        bare, reserved = ([ms for r in records for ms in r[way]] for way in ("bare", "reserved"))
        low, high = statistics.median(bare), statistics.median(reserved)
        tail = statistics.quantiles(reserved, n=20)[-1] - statistics.quantiles(bare, n=20)[-1]
        print(
            f"  {count(slots, 'slot')}, {len(bare)} calls each way: median {low:.1f} ms bare and "
            f"{high:.1f} ms reserved, so {high - low:.1f} ms more ({tail:.1f} at p95)"
        )
    print(f"  the aim is at most {AIM_MS} ms more at the median")


def measure(slots):
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.closing(Lab(Path(folder).resolve())) as lab,
        Provider() as provider,
    ):
        lab.write("timer.py", _ADAPTER)
        lab.experiment(
            [],
            adapter="timer:Timer",
            adapter_options={"items": items(slots, calls=CALLS_A_SLOT), "table": provider.table()},
            models={"main": provider.table()},
            spend={"max_cost_usd": 100},
        )
        assert lab.run("--local-slots", slots).json["spend"]["calls"] == slots * CALLS_A_SLOT
        return lab.records()
