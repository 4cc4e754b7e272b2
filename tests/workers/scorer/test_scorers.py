import contextlib
import math
from pathlib import Path

import psutil
import pytest

from explore_workers.scorer import CandidateFailed
from explore_workers.scorer.score import ScorerBroken
from tests.support.limiter import journal_of, limiter_in
from tests.support.provider import Provider
from tests.support.scoring import Scoring

PROGRAM = {"program.py": "def solve(): return 1"}
STAGED = """
def evaluate(path): return {"combined_score": -1}
def evaluate_stage1(path): return {"combined_score": %s, "first": 1}
def evaluate_stage2(path): return {"combined_score": %s, "second": 1}
def evaluate_stage3(path): return {"combined_score": 3, "third": 1}
"""


@pytest.fixture
def scoring(tmp_path):
    return Scoring(tmp_path)


def take_its_word(candidate):
    return candidate.call("program:solve")


def assert_not_scored(outcome, words):
    assert (outcome.status, outcome.retry) == ("error", True)
    assert words in outcome.note


def test_a_python_scorer_judges_what_a_tree_of_several_files_returns(scoring):
    tree = {
        "main.py": "import sys; print(sys.argv[1], input()); sys.exit(0)",
        "lib/solver.py": (
            "import os, numpy, scipy.optimize\n"
            "def solve(target, *, start):\n"
            "    print(os.environ['OPENBLAS_NUM_THREADS'])\n"
            "    return scipy.optimize.minimize(lambda x: (x[0] - target) ** 2, [start]).x"
        ),
    }

    def score(candidate, task, attempt, options):
        (found,) = candidate.call("lib.solver:solve", task["target"], start=options["start"])
        return {
            "reward": -round(found, 3),
            "metrics": {"attempt": attempt, "odd": math.nan},
            "feedback": candidate.run("main.py", "said", stdin="hello"),
            "artifacts": {"source": candidate.read("main.py"), "plot.png": b"\x89PNG\0"},
        }

    cell = {"task": {"target": 3}, "attempt": 2, "options": {"start": 0}}
    result = scoring.python(score, tree, cell)

    assert (result.reward, result.metrics, result.feedback) == (-3, {"attempt": 2}, "said hello\n")
    assert (result.stdout, result.artifacts) == ("1\n", {"source": tree["main.py"]})
    assert (scoring.folder / "outbox" / Path(result.files["plot.png"]).name).read_bytes()[0] == 0x89


@pytest.mark.parametrize(
    ("body", "kind", "words"),
    [
        ("raise ValueError('no\\nway')", "exception", "ValueError: no way"),
        ("return (", "exception", "SyntaxError"),
        ("return object()", "exception", "cannot leave the sandbox"),
        ("import os; os._exit(0)", "crash", "exited with status 0"),
        ("bytearray(600 << 20)", "memory", "MemoryError"),
        ("return float('nan')", "not_finite", "nan"),
        ("return 10 ** 400", "not_finite", "inf"),
        ("return 'high'", "evaluator", "the reward is a str"),
    ],
)
def test_a_candidates_own_failure_fails_its_cell(scoring, body, kind, words):
    result = scoring.python(take_its_word, {"program.py": f"def solve(): {body}"}, memory_mib=512)
    assert (result.reward, result.failure.kind) == (None, kind)
    assert words in result.failure.message
    assert "_serve" not in (result.failure.trace or "")


def test_a_candidate_that_hangs_fails_and_has_no_time_for_another_call(scoring):
    def score(candidate):
        with contextlib.suppress(CandidateFailed):
            candidate.call("time:sleep", 60)
        return take_its_word(candidate)

    assert scoring.python(score, PROGRAM, timeout_seconds=0.3).failure.kind == "timeout"


def test_a_scorer_may_count_a_crash_as_not_passed_and_go_on(scoring):
    def score(candidate):
        with pytest.raises(CandidateFailed):
            candidate.call("os:_exit", 1)
        return take_its_word(candidate) / 2

    assert scoring.python(score, PROGRAM).reward == 0.5


def test_a_sandbox_killed_from_outside_is_no_score_even_if_the_scorer_hides_it(scoring):
    def score(candidate):
        take_its_word(candidate)
        for process in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.Error):
                if process.cwd().endswith("/work/tree"):
                    process.kill()
        with contextlib.suppress(Exception):
            candidate.call("time:sleep", 60)
        return 0

    assert_not_scored(scoring.python(score, PROGRAM), "from outside")


def test_a_scorer_that_lacks_a_module_or_cannot_be_called_gives_no_score(scoring):
    assert_not_scored(scoring.python(lambda: __import__("absent"), PROGRAM), "'absent'")
    with pytest.raises(ScorerBroken, match="keywords on offer are candidate"):
        scoring.python(lambda program: 1, PROGRAM)


def test_a_model_may_judge_and_neither_its_outage_nor_a_cap_becomes_a_score(scoring):
    def score(candidate, models):
        with contextlib.suppress(Exception):
            question = [{"role": "user", "content": candidate.read("program.py")}]
            return float(models["main"].complete("Grade it.", question).text)
        return 0

    with Provider() as provider:
        provider.reply = lambda request: "0.75"
        scoring.use_model(provider.table(max_retries=0), limiter_in(scoring.folder, max_calls=2))
        assert scoring.python(score, PROGRAM).reward == 0.75
        assert journal_of(scoring.folder)[0]["kind"] == "judge"
        provider.faults.append("503")
        assert_not_scored(scoring.python(score, PROGRAM), "503")
        denied = scoring.python(score, PROGRAM)
    assert (denied.status, denied.retry, denied.note) == ("error", False, "spend_exhausted")


def test_a_cell_that_runs_again_draws_the_same_numbers(scoring):
    source = "import random, numpy\ndef solve(): return random.random() + numpy.random.rand()"
    first, again, other = (
        scoring.python(take_its_word, {"program.py": source}, {"seed": seed}).reward
        for seed in (2**40, 2**40, 1)
    )
    assert first == again != other


def test_an_openevolve_evaluator_has_its_siblings_data_temporary_files_and_children(scoring):
    evaluator = """
import pathlib, subprocess, sys, tempfile
import numpy
from openevolve.evaluation_result import EvaluationResult
from sibling import WEIGHT

def evaluate(program_path):
    pathlib.Path(__file__).with_name("log.txt").write_text("writable")
    with tempfile.TemporaryFile() as printed:
        subprocess.run([sys.executable, program_path], stdout=printed, check=True)
        printed.seek(0)
        found = float(printed.read())
    metrics = {"found": found, "weight": numpy.float32(WEIGHT), "valid": numpy.True_, "note": "ok"}
    return EvaluationResult(metrics, {"data": open("data/given.txt").read()})
"""
    files = {"evaluator.py": evaluator, "sibling.py": "WEIGHT = 2", "data/given.txt": "given"}
    tree = {"main.py": "import helper; print(helper.VALUE)", "helper.py": "VALUE = 6"}

    result = scoring.openevolve(files, tree, {"program": "main.py"})

    assert (result.reward, result.metrics) == (4, {"found": 6, "weight": 2, "valid": 1})
    assert (result.feedback, result.artifacts) == ("note: ok", {"data": "given"})


@pytest.mark.parametrize(
    ("scores", "options", "reward", "stages"),
    [
        ((0.49, 1), {}, 0.49, {"first"}),
        ((0.5, 0.74), {}, 0.74, {"first", "second"}),
        ((0.5, 0.75), {}, 3, {"first", "second", "third"}),
        ((0.1, 1), {"cascade_thresholds": [0.1]}, 1, {"first", "second"}),
        ((1, 1), {"cascade": False}, -1, set()),
    ],
)
def test_stages_run_while_they_reach_their_thresholds(scoring, scores, options, reward, stages):
    result = scoring.openevolve({"evaluator.py": STAGED % scores}, PROGRAM, **options)
    assert (result.reward, set(result.metrics) - {"combined_score"}) == (reward, stages)


@pytest.mark.parametrize(
    ("evaluator", "kind"),
    [
        (STAGED % ("1", "1 / 0"), "evaluator"),
        (STAGED % ("float('nan')", "1"), "not_finite"),
        ("def evaluate(path): return {'a': 1, 'b': float('nan')}", "not_finite"),
        ("def evaluate(path): return {'error': 'none', 'timeout': True}", "evaluator"),
        ("def evaluate(path): return 1", "evaluator"),
    ],
)
def test_an_evaluation_with_no_finite_fitness_fails_its_cell(scoring, evaluator, kind):
    result = scoring.openevolve({"evaluator.py": evaluator}, PROGRAM)
    assert (result.reward, result.failure.kind) == (None, kind)


@pytest.mark.parametrize(
    ("evaluator", "words"),
    [
        ("import absent", "cannot be imported: ModuleNotFoundError: No module named 'absent'"),
        ("def score(path): pass", "has no function evaluate"),
    ],
)
def test_an_evaluator_that_cannot_be_used_gives_no_score(scoring, evaluator, words):
    assert_not_scored(scoring.openevolve({"evaluator.py": evaluator}, PROGRAM), words)


def test_a_result_reads_the_same_in_either_mode(scoring, monkeypatch):
    evaluator = "def evaluate(path): print(path); return {'combined_score': 0, 'error': path}"
    results = []
    for mode in ("bubblewrap", "landlock"):
        monkeypatch.setenv("EXPLORE_CLUSTER_SANDBOX", mode)
        result = scoring.openevolve({"evaluator.py": evaluator}, PROGRAM)
        results.append(result.model_dump(exclude={"seconds"}))
    assert results[0] == results[1]
