"""Seeding random number generators, so that a program draws the same numbers on each run."""

import random
import sys


def seed_everything(seed: int) -> None:
    """Seed Python's global generator, and numpy's if it was preloaded."""
    random.seed(seed)
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed(seed % 2**32)
