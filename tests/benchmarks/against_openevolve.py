"""The best score of OpenEvolve's selection and of ours, with the same calls to one stand-in model.

Both sides read the same `config.yaml`. The stand-in edits by seeded rules, and reads only the
program, so this measures selection and not prompts. OpenEvolve runs whole, from the environment of
`OPENEVOLVE_PYTHON`. Our side runs in this process, with no fleet. Scores do not depend on the load.

Everything runs in a network namespace that has only loopback. To run some of the problems, name
them in `PROBLEMS`.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import urllib.request
from collections import Counter
from pathlib import Path
from statistics import median

from explore_cluster.kinds.search.experiment import SearchExperiment
from explore_cluster.kinds.search.openevolve_config import import_config
from explore_cluster.kinds.search.population import best
from explore_cluster.kinds.search.resume_policy import LATEST_RULES
from explore_cluster.reports.comparison import clear_winner, judge_pairs
from tests.support import landscapes
from tests.support.evolving import evolve
from tests.support.provider import Provider, texts_of

SEEDS, CALLS = range(10), 100
IN_FLIGHT = 5
"""OpenEvolve keeps a proposal in flight for each of its five islands, even with one worker."""

EVALUATOR = """
import sys
sys.path.insert(0, {folder!r})
import landscapes

def evaluate(path):
    with open(path) as file:
        return landscapes.measure({problem!r}, file.read())
"""


class StandIn:
    """A model's name is the seed of its edits, so both sides of a trial get the same draws."""

    def __init__(self):
        self.calls = Counter()

    def __call__(self, request):
        name = request["model"]
        self.calls[name] += 1
        return landscapes.edit(texts_of(request)[-1], random.Random(f"{name} {self.calls[name]}"))


def write_project(folder, problem, seed, url):
    config = {
        "max_iterations": CALLS,
        "random_seed": seed,
        "log_level": "ERROR",
        "checkpoint_interval": 10 * CALLS,
        "llm": {"api_base": url, "api_key": "none", "primary_model": f"{problem}-{seed}"},
        "database": {"feature_dimensions": ["x", "y"]},
        "evaluator": {"cascade_evaluation": False},
    }
    folder.mkdir()
    (folder / "config.yaml").write_text(json.dumps(config))
    (folder / "main.py").write_text(landscapes.SEED_PROGRAM)
    support = str(Path(landscapes.__file__).parent)
    (folder / "evaluator.py").write_text(EVALUATOR.format(folder=support, problem=problem))
    return folder


def theirs(folders, problem):
    script = Path(__file__).with_name("openevolve_peer") / "trials.py"
    subprocess.run([os.environ["OPENEVOLVE_PYTHON"], script, *folders], check=True)
    return [json.loads((folder / "best.json").read_text()) for folder in folders]


def ours(folders, problem):
    return [best(_our_trial(folder, problem)).score for folder in folders]


def _our_trial(folder, problem):
    fields = {"source": "main.py", "openevolve_config": "config.yaml"}
    fields["scorer"] = {"kind": "openevolve", "evaluator": "evaluator.py"}
    import_config(fields, folder, LATEST_RULES)
    experiment = SearchExperiment.model_validate(fields | {"iterations_in_flight": IN_FLIGHT})
    table = experiment.models["main"]

    def ask(program):
        body = {"model": table.model, "messages": [{"role": "user", "content": program}]}
        url = f"{table.base_url}/chat/completions"
        with urllib.request.urlopen(url, json.dumps(body | {"max_tokens": 4096}).encode()) as reply:
            return json.load(reply)["choices"][0]["message"]["content"]

    return evolve(experiment, problem, ask)


def contest(problem):
    samples = {}
    with Provider() as provider, tempfile.TemporaryDirectory() as name:
        folders = [write_project(Path(name, str(n)), problem, n, provider.url) for n in SEEDS]
        for side, run in (("ours", ours), ("OpenEvolve", theirs)):
            provider.reply = stand_in = StandIn()
            samples[side] = run(folders, problem)
            assert [*stand_in.calls.values()] == [CALLS] * len(SEEDS), stand_in.calls
    pairs = judge_pairs(samples)
    medians = ", ".join(f"{side} {median(scores):.3f}" for side, scores in samples.items())
    winner = clear_winner([*samples], pairs) or "cannot tell"
    print(f"  {problem}: {medians}; p = {pairs[0].p_holm:.2g}; ahead: {winner}")
    for side, scores in samples.items():
        print(f"    {side}:", *(f"{score:.3f}" for score in scores), flush=True)


def main():
    isolated = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"']
    environment = {n: v for n, v in os.environ.items() if not n.lower().endswith("_proxy")}
    environment["PATH"] += ":/usr/sbin"
    subprocess.run([*isolated, "sh", sys.executable, "-m", __name__], check=True, env=environment)


if __name__ == "__main__":
    for each in os.environ.get("PROBLEMS", "").split() or landscapes.PROBLEMS:
        contest(each)
