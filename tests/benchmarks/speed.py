"""Four workloads on Explore Cluster, Ray Core, plain Celery with locks, and loopx."""

import itertools
import math
import random
from statistics import fmean, median, quantiles

from tests.benchmarks._schedulers import our_command, ours, peer
from tests.support.lab import items
from tests.support.workloads import contended, lower_bound

US = "Explore Cluster"
OUR_EPOCHS = 21
PEERS_EPOCHS = {"loopx": 3, "Ray": 3, "Celery": 1}


def warm_up(slots):
    return items(4 * slots, sleep=0.5)


def no_op():
    print("  No-op items a second, 5,000 an epoch on 2 slots: after a first epoch; whole command")
    plain = [{"item_id": f"i{n}", "family": "f"} for n in range(5000)]
    keyed = [item | {"concurrency_keys": [f"k{n}"]} for n, item in enumerate(plain)]
    families = [item | {"family": f"f{n}"} for n, item in enumerate(plain)]
    print("   With a concurrency key each")
    rates = peer_rates(keyed)
    print_our_rates(keyed, rates)
    print("   With a family each, which is a key too")
    print_our_rates(families, rates)
    print("   With no key: serialize_families = false")
    print_our_rates(plain, peer_rates(plain), serialize_families=False)


def peer_rates(work):
    rates = {}
    for name, epochs in PEERS_EPOCHS.items():
        timing = peer(name, 2, [work[:500], *[work] * epochs])
        rates[name] = len(work) / fmean(timing.epoch_seconds)
        print(f"    {name:16}{rates[name]:7,.0f}")
    return rates


def print_our_rates(work, peers, **options):
    timing, seconds = our_command(2, [work] * OUR_EPOCHS, **options)
    steady, whole = len(work) / fmean(timing.epoch_seconds), len(work) * OUR_EPOCHS / seconds
    ratios = (f"{steady / rate:.1f} × {name}" for name, rate in peers.items())
    print(f"    {US:16}{steady:7,.0f}; {whole:,.0f}  ({', '.join(ratios)})")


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
    timings = {
        f"{US}, epochs_in_flight = 8": ours(8, epochs, epochs_in_flight=8),
        f"{US}, the first 25 in turn": ours(8, epochs[:26]),
        "loopx, the first 25": peer("loopx", 8, epochs[:26]),
    }
    for name, timing in timings.items():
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
    for workload in (no_op, contention, skew, hand_over):
        workload()
