"""Trials of one contender on one parser: PACKAGE CONTENDER SECONDS REPLICATE…

It prints, as JSON, what each trial kept. The parser is instrumented once, and each trial is a fork.
"""

import gc
import json
import multiprocessing
import os
import sys
import tempfile
import time
from pathlib import Path

from explore_cluster.examples.parsers.parsers import LONGEST_TEXT, MUTANTS_PER_ITEM, probe_imports
from tests.benchmarks._hunt import targets
from tests.support.simulation import Simulation


def with_planner(target, planner, seconds, replicate, folder):
    deadline = time.process_time() + seconds

    def execute(item, epoch, seed):
        if time.process_time() > deadline:
            return {}
        return target.fuzz(item, MUTANTS_PER_ITEM, seed)

    seeds = [{"item_id": str(n), "text": text} for n, text in enumerate(target.seeds)]
    arm, kept = Simulation(seeds, execute, planner, replicate=replicate), []
    while time.process_time() < deadline:
        records = arm.run(1).epochs[-1]
        kept += [record.private["input"] for record in records if record.novel_value]
        records.clear()  # A real run keeps them on disk.
    _finish(folder, kept, target)


def with_atheris(target, _, seconds, replicate, folder):
    import atheris

    corpus, dictionary = folder / "corpus", folder / "dictionary"
    corpus.mkdir()
    for number, text in enumerate(target.seeds):
        (corpus / str(number)).write_bytes(text.encode())
    escaped = ("".join(f"\\x{byte:02x}" for byte in token.encode()) for token in target.tokens)
    dictionary.write_text("".join(f'"{token}"\n' for token in escaped))
    deadline, crashes = None, {}

    def test_one_input(data):
        nonlocal deadline
        deadline = deadline or time.process_time() + seconds
        if target.parse.count % 16 == 0 and time.process_time() > deadline:
            kept = [path.read_bytes().decode(errors="ignore") for path in corpus.iterdir()]
            _finish(folder, [*kept, *crashes.values()], target)
        text = data.decode(errors="ignore")
        if crash := target.run(text)[1]:
            crashes.setdefault(crash, text)

    flags = [f"-seed={replicate + 1}", f"-max_len={LONGEST_TEXT}", f"-dict={dictionary}"]
    atheris.Setup([sys.argv[0], *flags, "-verbosity=0", str(corpus)], test_one_input)
    atheris.Fuzz()


def _finish(folder, kept, target):
    (folder / "trial.json").write_text(json.dumps({"kept": kept, "inputs": target.parse.count}))
    os._exit(0)  # libFuzzer has no limit in CPU time, and never returns.


def trials(package, contender, seconds, replicates):
    if contender == "Atheris":
        import atheris

        hunt = with_atheris
        with atheris.instrument_imports(include=[package]):
            target = targets.load(package)
    else:
        probe_imports(package)
        hunt, target = with_planner, targets.load(package)
    gc.freeze()  # Or each collection would also walk all that was imported.
    for replicate in replicates:
        with tempfile.TemporaryDirectory() as folder:
            arguments = target, contender, seconds, replicate, Path(folder)
            fork = multiprocessing.get_context("fork").Process(target=hunt, args=arguments)
            fork.start()
            fork.join()
            yield json.loads(Path(folder, "trial.json").read_text())


if __name__ == "__main__":
    package, contender, seconds, *replicates = sys.argv[1:]
    print(json.dumps(list(trials(package, contender, float(seconds), map(int, replicates)))))
