"""The share of cells that `prune` scores on 60 noisy tasks, and how often it loses the true best.

Each trial races 100 candidates in this process. A candidate's expected reward at a task is its
level, plus the task's ease. The true best is the one with the highest level, and it is lost if it
is pruned. Scoring everything can miss it too, by leaving it out of the three finalists.
"""

import random
from statistics import fmean

from tests.support.evolving import race

TRIALS, CANDIDATES, TASKS, FINALISTS = 100, 100, 60, 3
CASES = [("fractional", 0.1), ("fractional", 0.03), ("binary", 0.1)]
"""The kind of reward, and the standard deviation of the levels."""
EASE, NOISE = 0.15, 0.2


def trial(kind, spread, seed):
    chance = random.Random(seed)
    ease = [chance.gauss(0, EASE) for _ in range(TASKS)]
    levels = [chance.gauss(0.5, spread) for _ in range(CANDIDATES)]

    def reward(expected):
        return (
            float(chance.random() < expected) if kind == "binary" else chance.gauss(expected, NOISE)
        )

    rewards = [[reward(level + each) for each in ease] for level in levels]
    scored, true_best = race(rewards, seed), levels.index(max(levels))
    ranked = sorted(range(CANDIDATES), key=lambda n: -fmean(rewards[n]))
    whole = [n for n in ranked if len(scored[n]) == TASKS]
    return (
        sum(map(len, scored)) / (CANDIDATES * TASKS),
        true_best not in whole,
        true_best not in whole[:FINALISTS],
        true_best not in ranked[:FINALISTS],
    )


def main():
    for kind, spread in CASES:
        trials = [trial(kind, spread, seed) for seed in range(TRIALS)]
        share, lost, missed, missed_anyway = map(fmean, zip(*trials, strict=True))
        print(
            f"  {kind}, levels ± {spread}: {share:.1%} of the cells; the true best is pruned in "
            f"{lost:.1%}, and no finalist in {missed:.1%} (without prune, {missed_anyway:.1%})",
            flush=True,
        )
