"""Scorers as people write them: with scripts, compilers and values of any type."""

import contextlib
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

from explore_cluster.fleet.protocol.data import data_variables
from explore_workers.scorer import CandidateFailed
from tests.support.scoring import Scoring

PROGRAM = {"program.py": ""}


@pytest.fixture
def scoring(tmp_path):
    return Scoring(tmp_path)


@pytest.mark.parametrize("mode", ["bubblewrap", "landlock"])
def test_scripts_of_the_tree_and_the_evaluator_are_executable(scoring, monkeypatch, mode):
    monkeypatch.setenv("EXPLORE_CLUSTER_SANDBOX", mode)
    evaluator = """
import os, subprocess
def evaluate(path):
    total = int(subprocess.check_output(["./bench.sh"])) + int(subprocess.check_output([path]))
    return {"combined_score": total, "own": os.access(__file__, os.X_OK)}
"""
    files = {"evaluator.py": evaluator, "bench.sh": "#!/bin/sh\necho 3"}
    tree, cell = {"go.sh": "#!/bin/sh\necho 4"}, {"executable": ["go.sh"]}

    result = scoring.openevolve(files, tree, cell, executable=["bench.sh"])

    assert result.metrics == {"combined_score": 7, "own": 0}


@pytest.mark.parametrize(
    "reward", [Decimal("0.5"), Fraction(1, 2), np.array([[0.5]]), np.longdouble(0.5)]
)
def test_no_everyday_value_costs_a_judges_reward(scoring, reward):
    metrics = {"cost": Decimal(2), "loss": np.nan, "gone": None, "shape": (2, 3), 7: np.int8(1)}
    metrics |= {"file": Path("a/b"), "row": np.arange(2)}
    artifacts = {"raw": bytearray(b"ab"), "grid": np.eye(1)}
    returned = {"reward": reward, "metrics": metrics, "artifacts": artifacts}

    result = scoring.python(lambda: returned | {"feedback": np.arange(3)}, PROGRAM)

    assert (result.reward, result.metrics) == (0.5, {"cost": 2, "7": 1})
    assert result.feedback == "[0, 1, 2]\nshape: (2, 3)\nfile: a/b\nrow: [0, 1]"
    assert result.artifacts == {"raw": "ab", "grid": "[[1.0]]"}


def test_no_everyday_value_costs_an_evaluators_score(scoring):
    evaluator = """
import decimal, pathlib, numpy
def evaluate(path):
    return {
        "combined_score": decimal.Decimal("0.5"), "one": numpy.array([2]), "huge": 10**5000,
        "loss": numpy.inf, "file": pathlib.Path("a"), "artifacts": dict.fromkeys(range(300), ()),
    }
"""
    result = scoring.openevolve({"evaluator.py": evaluator}, PROGRAM)

    assert (result.reward, result.metrics) == (0.5, {"combined_score": 0.5, "one": 2})
    assert (result.feedback, len(result.artifacts)) == ("file: a", 64)


@pytest.mark.parametrize(("features", "reward"), [(["length"], 0.9), (["length", "fit"], 200.45)])
def test_features_are_left_out_of_the_mean_unless_they_are_all(scoring, features, reward):
    evaluator = "def evaluate(path): return {'fit': 0.9, 'length': 400}"

    result = scoring.openevolve({"evaluator.py": evaluator}, PROGRAM, feature_dimensions=features)

    assert result.reward == reward


def test_each_stage_may_have_the_whole_time_limit(scoring):
    evaluator = """
import time
def evaluate_stage1(path): time.sleep(1); return {"combined_score": 1}
evaluate_stage2 = evaluate_stage3 = evaluate_stage1
"""
    options = {"timeout_seconds": 2.9, "timeout_per_stage": True}

    assert scoring.openevolve({"evaluator.py": evaluator}, PROGRAM, **options).reward == 1


@pytest.mark.parametrize("ending", ["done.check_returncode()", "raise RuntimeError(done.stderr)"])
def test_a_failure_has_a_compilers_errors_from_among_its_warnings(scoring, ending):
    evaluator = f"""
import subprocess
def evaluate(path):
    done = subprocess.run(["sh", "-c", "cat $0 >&2; exit 1", path], capture_output=True, text=True)
    {ending}
"""
    noise = "".join(f"a.c:{n}:9: warning: unused variable\n" for n in range(2000))
    errors = ["a.c:7:1: error: 'x' undeclared", "a.c:9:1: error: expected ';'"]
    output = noise + noise.join(f"{error}\n" for error in errors) + noise

    failure = scoring.openevolve({"evaluator.py": evaluator}, {"output.txt": output}).failure

    assert all(error in failure.message and error in failure.trace for error in errors)


@pytest.mark.parametrize("mode", ["bubblewrap", "landlock"])
def test_exec_builds_and_runs_a_program_whose_files_outlast_a_timeout(scoring, monkeypatch, mode):
    monkeypatch.setenv("EXPLORE_CLUSTER_SANDBOX", mode)
    source = """#include <stdio.h>
int main(void) { int n; scanf("%d", &n); while (!n);
printf("%d", 2 * n); fputs("\\xff", stderr); return 3; }"""

    def score(candidate):
        assert candidate.exec(["gcc", "main.c", "-o", "main"]).returncode == 0
        with pytest.raises(CandidateFailed, match=r"time limit of 0\.1 s"):
            candidate.exec(["./main"], "0", timeout_seconds=0.1)
        done = candidate.exec(["./main"], stdin="21")
        return {"reward": int(done.stdout), "feedback": f"{done.returncode} {done.stderr}"}

    result = scoring.python(score, {"main.c": source})

    assert (result.reward, result.feedback) == (42, "3 \ufffd")


def test_a_compiler_that_the_node_lacks_is_never_a_score(scoring):
    def score(candidate):
        with contextlib.suppress(Exception):
            candidate.exec(["no-such-compiler"])
        return 0

    assert "the sandbox has no program no-such-compiler" in scoring.python(score, PROGRAM).note


def test_a_judge_and_its_candidate_find_the_runs_data(scoring, tmp_path, monkeypatch):
    (tmp_path / "number").write_text("4")
    for name, value in data_variables({"number": tmp_path / "number"}).items():
        monkeypatch.setenv(name, value)

    def score(candidate, data):
        printed = candidate.exec(["sh", "-c", "cat $EXPLORE_DATA_NUMBER"]).stdout
        return int(printed + data["number"].read_text())

    assert scoring.python(score, PROGRAM).reward == 44
