"""What `findings` costs on a million records, of which a tenth have a flag and 2% an error."""

import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.stored import StoredRun, entry

RECORDS, EPOCH, FAMILIES = 1_000_000, 1000, 10


def write_run(path, flags):
    """With very many flags, an epoch's head cannot list them, and every record is read."""
    rng, run = random.Random(0), StoredRun(path, {"a": {}, "b": {}}, replicates=5)

    def unit(number):
        return entry(
            family=f"family {rng.randrange(FAMILIES)}",
            item={"text": rng.randbytes(rng.randrange(100)).hex()},
            error=f"no {number}" if number % 50 == 0 else None,
            observation_keys=[f"key {rng.random()}" for _ in range(5)],
            weighted_flags={} if number % 10 else dict.fromkeys(flags(rng), 1),
        )

    for place in range(10):
        epochs = ([unit(n) for n in range(EPOCH)] for _ in range(RECORDS // 10 // EPOCH))
        run.add("ab"[place % 2], place // 2, epochs)


def main():
    print("distinct flags  CPU seconds  peak MiB")
    for name, flags in {
        "200": lambda rng: [f"flag {rng.randrange(20)}"],
        "a million": lambda rng: [f"flag {rng.random()}" for _ in range(10)],
    }.items():
        with tempfile.TemporaryDirectory() as folder:
            write_run(Path(folder), flags)
            command = [sys.executable, "-m", "explore_cluster", "findings", folder, "--json"]
            process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
            _, status, used = os.wait4(process.pid, 0)
            assert status == 0
            print(f"{name:>14}{used.ru_utime + used.ru_stime:13.1f}{used.ru_maxrss / 1024:10.0f}")
