"""CUDA on a real NVIDIA GPU, through PyTorch. Run it with `make test-gpu`."""

from itertools import pairwise

import pytest

from explore_workers.kernel import Kernel

PRODUCT = "int((torch.ones(64, 64, device='cuda') @ torch.ones(64, 64, device='cuda')).sum())"
ADAPTER = f"""
import time

class Multiplies:
    def list_seed_items(self):
        return [
            {{"item_id": f"i{{n}}", "family": f"f{{n}}", "resources": {{"gpus": int(n < 4)}}}}
            for n in range(6)
        ]

    def execute(self, item):
        import torch
        began, seen = time.time(), torch.cuda.device_count()
        product = {PRODUCT} if seen else None
        time.sleep(0.3)
        return {{"seen": seen, "product": product, "span": [began, time.time()]}}
"""
JUDGE = """
def score(candidate):
    ran = candidate.exec(["python", "main.py"], timeout_seconds=120)
    assert ran.returncode == 0, ran.stderr
    return {"reward": float(ran.stdout)}
"""
SEARCH = """
source = "seed"
iterations = 1
scorer = {kind = "python", evaluator = "judge:score"}
proposer = {kind = "mutate"}
resources = {gpus = 1}
"""
MODES = pytest.mark.parametrize("mode", ["bubblewrap", "landlock"])


def test_adapters_take_turns_on_a_gpu_and_only_those_that_asked_see_it(lab):
    lab.write("multiplies.py", ADAPTER)
    lab.experiment([], adapter="multiplies:Multiplies", adapter_options={}, worker_count=4)

    lab.run(environment={"CUDA_VISIBLE_DEVICES": "0"})

    records = sorted(lab.records(), key=lambda record: record["item_id"])
    assert [(r["seen"], r["product"]) for r in records] == [(1, 64**3)] * 4 + [(0, None)] * 2
    spans = sorted(record["span"] for record in records[:4])
    assert all(first[1] <= second[0] for first, second in pairwise(spans))


@MODES
def test_a_candidate_computes_on_its_gpu(lab, mode):
    lab.write("seed/main.py", f"import torch\nprint({PRODUCT})\n")
    lab.write("judge.py", JUDGE)
    lab.write("optimize.toml", SEARCH)
    words = ("optimize", "optimize.toml", "--run-dir", "run")

    lab.cli(*words, environment={"EXPLORE_CLUSTER_SANDBOX": mode})

    assert lab.records()[0]["reward"] == 64**3


@MODES
@pytest.mark.parametrize(("granted", "seen"), [("0", "True\n"), ("", "False\n")])
def test_a_sandbox_reaches_a_gpu_only_if_granted_one(monkeypatch, mode, granted, seen):
    monkeypatch.setenv("EXPLORE_CLUSTER_SANDBOX", mode)
    monkeypatch.setenv("EXPLORE_CLUSTER_GRANTED_GPUS", granted)

    with Kernel(keep_spare=False) as kernel:
        cell = kernel.run("import torch; print(torch.cuda.is_available())")

    assert cell.stdout.endswith(seen), cell
