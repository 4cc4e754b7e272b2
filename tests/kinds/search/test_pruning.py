"""Scoring in rounds."""

import random

import pytest

from explore_cluster.kinds.search.pruning import FIRST_ROUND
from tests.support.contests import searched
from tests.support.evolving import race
from tests.support.searching import scores

TASKS = [f"t{n}" for n in range(14)]
JUDGE = """
import json, os, random, time

def score(candidate, task):
    level = json.loads(candidate.read("main.py"))
    time.sleep(random.SystemRandom().random() / 200)
    if level == 0.5 and os.path.exists({broken!r}) and task == "t3":
        os._exit(1)
    if level < -5:
        raise ValueError("too low")
    return level + random.Random(f"{{level}} {{task}}").gauss(0, 0.1)
"""


def test_pairing_sees_a_small_loss_among_tasks_of_very_different_difficulty():
    chance = random.Random(0)
    rewards = [
        [100 * task + level + chance.gauss(0, 0.1) for task in range(60)] for level in (0, -1, 1)
    ]

    assert [len(each) for each in race(rewards, 0)] == [60, FIRST_ROUND, 60]


@pytest.mark.parametrize("level", [0, 1, 1e308, -1e308])
def test_a_candidate_that_ties_with_the_leaders_is_scored_in_full(level):
    assert len(race([[level] + [0] * 29] * 2, 0)[1]) == 30


def test_variants_cannot_be_pruned():
    with pytest.raises(ValueError, match="every variant is a finalist"):
        searched(lambda *_: 0, prune=True, variants={"a": "b"})


def test_pruning_is_the_same_after_a_failure_in_a_round_and_never_ranks_a_partial_score(lab, shop):
    broken = lab.folder / "broken"
    shop.write("noisy.py", JUDGE.format(broken=str(broken)))
    shop.experiment(
        *["0.5", "-1", "-1  ", "-9", "2", "-2", "0.01"],
        scorer={"evaluator": "noisy:score"},
        tasks=TASKS,
        prune=True,
        iterations_in_flight=3,
        finalists=1,
        max_attempts=1,
    )
    calm = shop.run("calm")
    broken.touch()
    lab.cli("optimize", "optimize.toml", "--run-dir", "run", status=1)
    broken.unlink()
    result = shop.run()

    def cells(of):
        return [(r["iteration"], r["stage"], r["task"], r["score"]) for r in of.records()]

    assert (result.outcomes, cells(result)) == (calm.outcomes, cells(calm))
    assert [each.iteration for each in result.outcomes if each.pruned] == [2, 3, 6, 7]
    assert [n for n, score in enumerate(scores(result)) if score is not None] == [0, 1, 5]
    assert result.outcomes[3].reused_from == "candidate-0002"
    assert "too low" in result.outcomes[4].reason
    assert [each.iteration for each in result.ranking] == [5, 0]
    assert result.spend.scoring_cells == (3 + 4) * len(TASKS) + 4 * FIRST_ROUND
    assert "1 failed, 1 seen before, 4 pruned" in lab.cli("show", "run").stdout
    lab.cli("verify", "run")
