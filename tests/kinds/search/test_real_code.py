"""Searches over scripts and compiled code, and scorers whose files were not sent."""

import os

import pytest

from explore_cluster import run_search
from tests.support.provider import texts_of
from tests.support.searching import reply, scores

OPENEVOLVE = {"kind": "openevolve", "evaluator": "evaluator.py"}


def test_a_mode_outlasts_a_commands_edit_with_scratch_files_and_reaches_the_next_search(shop):
    shop.write("scripts/go.sh", "#!/bin/sh\necho 1\n").chmod(0o755)
    shop.write(
        "evaluator.py",
        "import subprocess\n"
        "def evaluate(path): return {'combined_score': int(subprocess.check_output([path]))}",
    )
    edit = "sed -i s/1/2/ go.sh; touch .aider.md; [ $EXPLORE_ITERATION = 1 ] || touch notes"
    proposer = {"command": ["sh", "-c", edit], "ignore": [".aider*"]}
    usual = {"source": "scripts", "scorer": OPENEVOLVE, "max_units_per_runner": 2}

    result = shop.search(iterations=2, mutable=["go.sh"], proposer=proposer, **usual)

    assert scores(result) == [1, 2, None]
    assert "proposer.ignore" in result.outcomes[2].reason
    assert os.access(result.champion_source / "go.sh", os.X_OK)
    file, first = shop.experiment(**usual), shop.folder / "run"
    assert scores(run_search(file, shop.folder / "next", redis_url=shop.url, start_from=first)) == [
        2
    ]


def test_the_error_of_a_candidate_that_is_not_the_parent_reaches_the_next_prompt(shop, provider):
    shop.write(
        "judge.py",
        "def read(candidate):\n"
        "    noise = 'a.c:1:1: warning: unused\\n' * 900\n"
        "    log = noise + 'a.c:5:1: error: no such type\\n' + noise\n"
        "    broken = 'bad' in candidate.read('main.py')\n"
        "    return {'reward': 0, 'artifacts': {'stderr': log}} if broken else 1",
    )
    provider.reply = lambda _: reply("bad")

    shop.search(iterations=2, models={"main": provider.table()}, proposer={"baseline": False})

    first, second = (texts_of(request)[-1] for request in provider.requests)
    assert "error: no such type" in second
    assert "went wrong" not in first


@pytest.mark.parametrize(
    ("file", "text", "scorer"),
    [
        ("judge.py", "def read(): open('da' + 'ta.txt')", {}),
        ("judge.py", "open('da' + 'ta.txt')", {}),
        ("evaluator.py", "def evaluate(path): open('da' + 'ta.txt')", OPENEVOLVE),
        ("evaluator.py", "__import__('hel' + 'per')", OPENEVOLVE),
    ],
)
def test_a_file_that_was_not_sent_fails_the_run_and_names_code_include(shop, file, text, scorer):
    shop.write(file, text)
    shop.write("data.txt", "")
    shop.write("helper.py", "")

    result = shop.search(scorer=scorer, max_attempts=1)

    assert result.status == "failed"
    assert "code.include" in result.error
