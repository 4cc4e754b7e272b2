"""Run an experiment for minutes under seeded faults, and check what must hold throughout.

A restart would hide a leak. So every kind of fault strikes in the first part, and after it one
node, the coordinator and Redis are left running, and their memory is watched.
"""

import argparse
import contextlib
import itertools
import logging
import shutil
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import psutil
import tomli_w

from explore_cluster import load_run
from explore_cluster.drill.comparison import compare_runs
from explore_cluster.drill.injector import DrillSetup
from explore_cluster.drill.schedule import COORDINATOR, REDIS, FaultKind, draw_schedule
from explore_cluster.drill.trial import run_trial
from explore_cluster.fleet.protocol.settings import FleetSettings, read_settings
from explore_cluster.fleet.store.connection import Store, StoreError
from explore_cluster.runs.storage.directory import RunDirectory
from tests.soak import ticking

SECONDS_A_FAULT = 8
FIRST_PART, WATCHED_FROM = 0.4, 0.5
SPARED = "node-1"
SAMPLE_SECONDS = 2
ALLOWED_GROWTH = 1.05
RESTARTING = {
    FaultKind.KILL_REDIS,
    FaultKind.FLUSH_REDIS,
    FaultKind.FAILOVER,
    FaultKind.KILL_COORDINATOR,
}


class Memory:
    """Samples of the bytes that each spared part holds."""

    def __init__(self, after):
        self.samples, self._due = defaultdict(list), time.monotonic() + after

    def watch(self, injector):
        if time.monotonic() < self._due:
            return
        self._due = time.monotonic() + SAMPLE_SECONDS
        with contextlib.suppress(StoreError, psutil.NoSuchProcess):
            if coordinator := injector.process(COORDINATOR):
                node = injector.process(SPARED)
                # Runners are left out: a fresh one replaces each whose grant ends early.
                slots = injector.slots(SPARED)
                parts = {COORDINATOR: [coordinator], "supervisor": [node], "slots": slots}
                parts["Celery"] = [slot.parent() for slot in slots[:1]]
                for name, processes in parts.items():
                    self.samples[name].append(sum(p.memory_info().rss for p in processes))
                with Store(injector.address) as store, store.client() as client:
                    self.samples[REDIS].append(client.info("memory")["used_memory"])

    def checks(self):
        yield len(self.samples) == 5, f"memory was sampled in {len(self.samples)} of 5 parts"
        for name, samples in self.samples.items():
            third = max(1, len(samples) // 3)
            early, late = (
                statistics.median(s) / 2**20 for s in (samples[:third], samples[-third:])
            )
            yield late <= early * ALLOWED_GROWTH, f"{name}: {early:.2f} MiB, then {late:.2f} MiB"


def write_experiment(folder):
    shutil.copy(ticking.__file__, folder)
    (folder / "witness").mkdir()
    fields = {
        "name": "soak",
        "adapter": "ticking:Ticking",
        "adapter_options": {"witness": str(folder / "witness")},
        "max_attempts": 10,
        "serialize_families": False,  # so that items without keys may go in batches
        "arms": {"main": {"budget_minutes": 100_000}},
    }
    (folder / "soak.toml").write_text(tomli_w.dumps(fields), encoding="utf-8")
    return DrillSetup(folder / "soak.toml", [], [fields["adapter"]], node_count=3, slots=2)


def schedule_for(setup, seed, seconds):
    lease, turn = read_settings(FleetSettings).lease_seconds, seconds * FIRST_PART
    struck = [name for name in setup.nodes if name != SPARED]
    parts = [
        (set(FaultKind), setup.nodes, 0, turn),
        (set(FaultKind) - RESTARTING, struck, turn, seconds),
    ]
    for kinds, nodes, start, end in parts:
        count = max(1, round((end - start) / SECONDS_A_FAULT))
        yield from draw_schedule(seed, kinds, nodes, count=count, between=(start, end), lease=lease)


def check_keys(witness):
    """Two grants overlapped if the older one used a key after the newer one had."""
    uses = overlaps = 0
    for path in witness.glob("*.fences"):
        fences = list(map(int, path.read_text(encoding="ascii").split()))
        uses += len(fences)
        overlaps += sum(later < earlier for earlier, later in itertools.pairwise(fences))
    return uses and not overlaps, f"{overlaps} overlaps in {uses:,} uses of keys"


def soak(folder, seed, seconds):
    setup, memory = write_experiment(folder), Memory(after=seconds * WATCHED_FROM)
    disturbed, undisturbed = folder / "disturbed", folder / "undisturbed"
    slow = replace(setup, overrides=[f"adapter_options.seconds={seconds}"])
    schedule = list(schedule_for(setup, seed, seconds))
    strikes = run_trial(slow, disturbed, schedule, memory.watch)
    result = load_run(disturbed)
    yield result.status == "passed", f"the run {result.status} {result.error or ''}"
    kinds, redone = {s.kind for s in strikes}, sum(s.units_redone for s in strikes)
    yield (
        len(strikes) >= len(schedule) / 2,
        f"{len(strikes)} of {len(schedule)} faults struck, of {len(kinds)} kinds; {redone} redone",
    )
    yield check_keys(folder / "witness")
    yield from memory.checks()

    epochs = result.arms[0].epoch_count
    instant = ["adapter_options.seconds=0", f"arms.main.max_epochs={epochs}"]
    run_trial(replace(setup, overrides=instant), undisturbed)
    same = compare_runs(RunDirectory(undisturbed), RunDirectory(disturbed))
    yield (
        not same.difference and same.records == epochs * ticking.ITEMS_AN_EPOCH,
        f"{same.records:,} records of {epochs} epochs equal an undisturbed run's",
    )


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    folder = Path(tempfile.mkdtemp(prefix="soak-"))
    print(f"Soaking for {given.minutes:g} minutes with seed {given.seed}, in {folder}", flush=True)
    checks = list(soak(folder, given.seed, given.minutes * 60))
    for passed, finding in checks:
        print(f"{'ok' if passed else 'FAILED':8}{finding}")
    if not all(passed for passed, _ in checks):
        sys.exit(f"The runs and their logs are kept in {folder}")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
