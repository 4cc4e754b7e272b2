"""What a search keeps with 16 iterations in flight, and what choosing a parent costs.

It drives the product's selection in this process, on the problems of `landscapes`.
"""

import random
import time
from statistics import fmean, median

from explore_cluster.kinds.search.population import best
from explore_cluster.kinds.search.selection import Selector
from tests.support.evolving import evolve, experiment_of, member
from tests.support.landscapes import PROBLEMS

SEEDS, BUDGETS, IN_FLIGHT = range(5), (150, 600), 16
SIZES, WINDOW = (1000, 10_000), 500


def mean_gain(problem, iterations, in_flight):
    options = {"iterations": iterations, "iterations_in_flight": in_flight}
    searches = (
        evolve(experiment_of({"parents": "diverse"}, seed=seed, **options), problem)
        for seed in SEEDS
    )
    return fmean(best(members).score - members[0].score for members in searches)


def seconds_to_choose(parents):
    """The median at each size. The sizes take turns, so that the load is the same for both."""
    chance, members = random.Random(0), []
    for n in range(max(SIZES) + WINDOW):
        tasks = {str(task): chance.gauss(0, 1) for task in range(10)}
        metrics = {"x": chance.random(), "y": chance.random()}
        members.append(member(n, fmean(tasks.values()), task_scores=tasks, metrics=metrics))
    selectors = {size: Selector(experiment_of({"parents": parents})) for size in SIZES}
    seconds = {size: [] for size in SIZES}
    for step in range(WINDOW):
        for size, selector in selectors.items():
            began = time.perf_counter()
            selector.choose(size + step, members)
            seconds[size].append(time.perf_counter() - began)
    return [median(each) for each in seconds.values()]


def in_flight():
    for iterations in BUDGETS:
        for problem in PROBLEMS:
            alone, together = (mean_gain(problem, iterations, k) for k in (1, IN_FLIGHT))
            print(
                f"  {problem}, {iterations} iterations: a gain of {alone:.3f} one at a time, and "
                f"{together:.3f} with {IN_FLIGHT} in flight ({together / alone:.0%})",
                flush=True,
            )


def main():
    for parents in ("best", "pareto", "diverse"):
        few, many = seconds_to_choose(parents)
        print(
            f"  {parents}: {few * 1e6:.0f} µs among {SIZES[0]:,}; "
            f"{many / few:.2f} × among {SIZES[1]:,}"
        )
    in_flight()
