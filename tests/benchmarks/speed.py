"""Four workloads on Explore Cluster, Ray Core, plain Celery with locks, and loopx."""

import itertools
import math
import random
from statistics import median, quantiles

from tests.benchmarks._schedulers import ours, peer
from tests.support.lab import items
from tests.support.workloads import contended, lower_bound

US = "Explore Cluster"


def warm_up(slots):
    return items(4 * slots, sleep=0.5)


def no_op():
    print("  No-op items a second: 5,000 an epoch for 21 epochs (Ray and Celery: 3), 2 slots")
    work = [{"item_id": f"i{n}", "family": "f"} for n in range(5000)]
    timings = {US: ours(2, [work] * 21), "loopx": peer("loopx", 2, [work] * 21)}
    print_rates(work, timings | {name: peer(name, 2, [work] * 3) for name in ("Ray", "Celery")})


def keyed_no_op():
    print("  The same with a concurrency key each: 5,000 an epoch for 3 epochs, 2 slots")
    work = [{"item_id": f"i{n}", "family": "f", "concurrency_keys": [f"k{n}"]} for n in range(5000)]
    peers = {name: peer(name, 2, [work] * 3) for name in ("loopx", "Ray", "Celery")}
    print_rates(work, {US: ours(2, [work] * 3)} | peers)


def print_rates(work, timings):
    rates = {name: len(work) / median(each.epoch_seconds) for name, each in timings.items()}
    for name, rate in rates.items():
        print(f"    {name:16}{rate:7,.0f}", f" ours ÷ this = {rates[US] / rate:.1f}" * (name != US))


def contention():
    print("  Makespan ÷ lower bound: 400 items of 20 ms on contended keys, 8 slots, 5 draws")
    draws = [contended(seed, seconds=0.02) for seed in range(5)]
    epochs = [warm_up(8), *draws]
    for name in (US, "loopx", "Ray", "Celery"):
        timing = ours(8, epochs) if name == US else peer(name, 8, epochs)
        pairs = zip(timing.epoch_seconds, draws, strict=True)
        ratios = [seconds / lower_bound(work, 8) for seconds, work in pairs]
        print(f"    {name:16}{median(ratios):7.2f}  ({min(ratios):.2f} to {max(ratios):.2f})")


def skew():
    print("  Busy share: 100 epochs of 16 log-normal items (median 20 ms, sigma 1.5), 8 slots")
    rng = random.Random(0)

    def draw():
        return {"sleep": min(0.8, rng.lognormvariate(math.log(0.02), 1.5))}

    epochs = [warm_up(8), *([item | draw() for item in items(16)] for _ in range(100))]
    timings = {f"{US}, epochs_in_flight = {k}": ours(8, epochs, epochs_in_flight=k) for k in (8, 1)}
    for name, timing in (timings | {"loopx": peer("loopx", 8, epochs)}).items():
        start, end = timing.boundaries[0], timing.boundaries[-1]
        busy = sum(max(0, until - max(at, start)) for at, until in timing.spans)
        print(f"    {name:39}{busy / (8 * (end - start)):5.0%}")


def hand_over():
    print(
        "  One key handed from item to item: 300 items of 20 ms, 2 slots; median, 99th percentile"
    )
    epochs = [warm_up(2), items(300, sleep=0.02, concurrency_keys=["key"])]
    for name in (US, "loopx", "Ray"):
        timing = ours(2, epochs) if name == US else peer(name, 2, epochs)
        spans = sorted(timing.spans)[-300:]
        gaps = [(after[0] - before[1]) * 1000 for before, after in itertools.pairwise(spans)]
        print(f"    {name:16}{median(gaps):7.2f} ms{quantiles(gaps, n=100)[98]:8.2f} ms")


def main():
    for workload in (no_op, keyed_no_op, contention, skew, hand_over):
        workload()
