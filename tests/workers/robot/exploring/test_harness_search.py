"""Episodes as a search's scorer."""

import pytest

from explore_cluster import run_search
from explore_cluster.base.errors import InputError
from tests.support.provider import Provider

REPLY = "<python>solve(); finish()</python>"
SKILL = '''
@skill("composite")
def solve():
    """Do the task."""
    return move({where})
'''


def search(folder, url, variants=(), scorer=(), **fields):
    seed = ("skills.py", SKILL.format(where="[0, 0.6, 0.2]"))
    for name, (file, text) in ({"seed": seed} | dict(variants)).items():
        (folder / name).mkdir()
        (folder / name / file).write_text(text)
    usual = {
        "source": str(folder / "seed"),
        "variants": {name: str(folder / name) for name in variants},
        "tasks": ["reach-v3"],
        "finalists": 1,
        "final_attempts": 1,
        "scorer": {"kind": "episodes", "robot": {"options": {"cameras": []}}} | dict(scorer),
        "models": {"main": {"replies": [REPLY]}},
    }
    return run_search(usual | fields, folder / "run", redis_url=url)


def test_a_harness_scores_what_the_robot_did_and_a_broken_one_has_no_score(tmp_path, robot_fleet):
    variants = {
        "reaching": ("skills.py", SKILL.format(where="locate('goal')")),
        "broken": ("skills.py", "1 / 0"),
        "wordy": ("notes.md", "more than the context holds " * 2000),
    }

    with Provider(context=8000) as provider:
        provider.reply = lambda _: REPLY
        result = search(tmp_path, robot_fleet, variants, models={"main": provider.table()})

    assert result.status == "passed", result.error
    assert [outcome.score for outcome in result.outcomes] == [0, 1, None, None]
    assert result.spend.cost_usd == pytest.approx(float(provider.bill))
    assert result.champion_candidate_id == "candidate-0001"
    assert (result.gain.mean, result.gain.verdict) == (1, "better")


def test_a_robot_that_cannot_start_fails_the_run_and_scores_nothing(tmp_path):
    (tmp_path / "broken_rig.py").write_text("def make():\n    raise OSError('no power')\n")
    scorer = {"robot": {"driver": "broken_rig:make"}, "failed_cells": "not-passed"}

    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path)
        result = search(tmp_path, None, scorer=scorer)

    assert (result.status, result.outcomes) == ("failed", [])
    assert "no power" in result.error


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"tasks": ["reach"]}, 'did you mean "reach-v3"'),
        ({"models": {}}, "nothing would drive the robot"),
        ({"profiles": {"low": {"rung": "R9"}}}, "profiles.low"),
        ({"scorer": {"evaluator": "judge:score"}}, "has no evaluator"),
    ],
)
def test_a_bad_search_of_harnesses_is_refused(tmp_path, fields, message):
    with pytest.raises(InputError, match=message):
        search(tmp_path, None, **fields)
