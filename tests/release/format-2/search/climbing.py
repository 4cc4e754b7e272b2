import os
import time
from pathlib import Path


def stall():
    """Where the run is killed, as it is stored."""
    if marker := os.environ.get("STALL_MARKER"):
        Path(marker).touch()
        time.sleep(600)


def score(candidate, task, attempt, seed, options, models):
    height = int(candidate.read("height.txt"))
    if height == 2:
        stall()
    return {"reward": height, "metrics": {"luck": seed % 10}, "feedback": task}


class Climber:
    def __init__(self, step):
        self.step = step

    def propose(self, context):
        return {"height.txt": str(int(context.files["height.txt"]) + self.step)}
