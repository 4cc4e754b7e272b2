"""How often a search says `better` of candidates that equal the seed, and of those that beat it.

Each trial has ten candidates, and goes through the product's own finalists, ranking and test.
Candidates are shorter than the seed, so that they win every tie.
"""

import random
from functools import cache

from tests.benchmarks.false_winners import sampling_error
from tests.support.contests import judged, splits

TRIALS, CANDIDATES, LEAD = 1000, 10, 0.2
SHAPES = {
    "1 task": {},
    "1 task, final_attempts = 1": {"final_attempts": 1},
    "1 task, final_attempts = 2": {"final_attempts": 2},
    "1 task, final_attempts = 30": {"final_attempts": 30},
    "2 tasks": {"splits": splits(train=2)},
    "5 tasks": {"splits": splits(train=5)},
    "30 tasks": {"splits": splits(train=30)},
    "5 train, 5 validation": {"splits": splits(train=5, validation=5)},
    "1 a split, final_attempts = 1": {
        "splits": splits(train=1, validation=1, test=1),
        "final_attempts": 1,
    },
    "2 a split": {"splits": splits(train=2, validation=2, test=2)},
    "5 a split": {"splits": splits(train=5, validation=5, test=5)},
    "2, 2 and 30 for test": {"splits": splits(train=2, validation=2, test=30)},
}
REWARDS = {
    "binary": lambda rng, expected: float(rng.random() < expected),
    "fractional": lambda rng, expected: rng.betavariate(5 * expected, 5 * (1 - expected)),
}


def share_better(fields, rewards, trials=TRIALS, lead=0, by_task=False):
    """With `by_task`, a tree's luck is drawn once for each task, and attempts only repeat it."""
    rng, draw, said = random.Random(0), REWARDS[rewards], 0

    def luck(iteration, task):
        return draw(rng, 0.5 + lead * bool(iteration))

    for _ in range(trials):
        drawn = cache(luck) if by_task else luck
        verdict = judged(
            lambda iteration, stage, position, drawn=drawn: drawn(iteration, position.task),
            CANDIDATES,
            sizes=[2] + [1] * CANDIDATES,
            **fields,
        )
        gain = verdict.champion and verdict.final_gain
        said += bool(gain and gain.verdict == "better")
    return said / trials


def main():
    print(f"{TRIALS:,} seeded trials a figure; sampling error ±{sampling_error(TRIALS):.1%} at 5%")
    print(f"{'':30}{'equal':>24}{f'ahead by {LEAD}':>24}{'equal, luck by task':>24}")
    print(f"{'':30}", *(f"{name:>12}" for name in [*REWARDS] * 3), sep="")
    for name, fields in SHAPES.items():
        cases = [{}, {"lead": LEAD}]
        # Without a test split, a tree that is lucky at these tasks really is better at them.
        cases += [{"by_task": True}] if len(fields.get("splits", {}).get("test", ())) > 1 else []
        shares = (share_better(fields, rewards, **case) for case in cases for rewards in REWARDS)
        print(f"{name:30}", *(f"{share:12.1%}" for share in shares), sep="", flush=True)
