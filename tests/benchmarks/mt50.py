"""The comparison of `mt10` on all 50 of Meta-World's tasks, with fewer seeds."""

from explore_workers.robot.drivers.metaworld.tasks import INSTRUCTIONS
from tests.benchmarks.mt10 import compare

SEEDS = [0, 1]


def main():
    compare(list(INSTRUCTIONS), SEEDS)
