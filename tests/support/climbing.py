"""An adapter with an objective, and planners for it, which note their calls in a file."""

import json
import os
import random
import signal
import time
from pathlib import Path


class Hill:
    def __init__(self, peak=3):
        self.peak = peak

    def execute(self, item, *, seed):
        noise = random.Random(seed).random() / 100
        loss = (item["x"] - self.peak) ** 2 + noise
        return {"loss": loss, "observation_keys": [round(item["x"], 1)], "peak": self.peak}


class Climb:
    """What it proposes depends on every call that it has had, and on their order."""

    def __init__(self, log=None, step=1.0):
        self.log, self.step = log, step
        self.best, self.calls = [float("inf"), 0.0], 0

    def ask(self, count, *, epoch, seed):
        self._note(f"ask {epoch}")
        rng = random.Random(seed + self.calls)
        return [{"x": self.best[1] + rng.gauss(0, self.step)} for _ in range(count)]

    def tell(self, results):
        self._note(f"tell {results[0].records[0]['epoch']}")
        for each in results:
            self.best = min(self.best, [each.records[0].get("loss", float("inf")), each.item["x"]])

    def _note(self, call):
        self.calls += 1
        if self.log:
            with Path(self.log).open("a") as file:
                file.write(call + "\n")


class SavedClimb(Climb):
    def state(self):
        return {"best": self.best, "calls": self.calls}

    def restore(self, state):
        self.best, self.calls = state["best"], state["calls"]


class Faulty(Climb):
    """From epoch 2 on it does what the file `fault` says, for as long as that exists."""

    def ask(self, count, *, epoch, seed):
        items = super().ask(count, epoch=epoch, seed=seed)
        match Path("fault").read_text() if epoch > 1 and Path("fault").exists() else "":
            case "raise":
                raise ValueError("no idea")
            case "hang":
                time.sleep(3600)
            case "crash":
                os.kill(os.getpid(), signal.SIGSEGV)
            case "many":
                return items * 2
            case "object":
                return [{"x": object()}]
            case junk if junk:
                return json.loads(junk)
        return items
