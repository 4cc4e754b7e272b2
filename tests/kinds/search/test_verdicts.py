"""What each summary of a search says about the seed."""

import json

import pytest

from explore_cluster import InputError
from explore_cluster.reports.export import write_tree
from explore_cluster.reports.report import write_report
from explore_cluster.reports.terminal import result_parts
from explore_cluster.runs.storage.directory import RunDirectory
from tests.support.pages import ParsedPage
from tests.support.searching import scores

SPLITS = {"train": ["a"], "validation": ["v"], "test": ["t", "u"]}


def search(shop, *rewards):
    """The seed scores 0.6 everywhere. Each proposal has a reward for each of the four tasks."""
    shop.write("seed/main.py", "0.6\n")
    texts = (json.dumps(dict(zip("avtu", each, strict=True))) for each in rewards)
    return shop.search(*texts, splits=SPLITS)


def headline(result):
    """The terminal, a notebook and the report must all lead with it."""
    _, first, *_ = result_parts(result)
    assert ParsedPage(write_report(RunDirectory(result.run_dir)).report).headline == first.plain
    assert first.plain in repr(result)
    return first.plain


def test_nothing_beats_the_seed_by_fitting_the_train_split(shop):
    result = search(shop, *([0.9, 0.1, 0.1, n / 10] for n in range(3)))

    assert (result.champion_candidate_id, result.gain) == ("candidate-0000", None)
    assert headline(result) == (
        "Nothing beat the seed, so the champion is candidate-0000: on the validation split it "
        "scored 0.6, and the next, candidate-0001, 0.1."
    )


def test_a_candidate_that_loses_on_the_test_split_is_neither_exported_nor_gone_on_from(shop):
    result = search(shop, [0.9, 0.9, 0.1, 0.11])

    assert (result.status, result.champion_candidate_id, result.gain) == ("passed", None, None)
    assert "worse than the seed: on the test split it scored 0.105, and the" in headline(result)
    with pytest.raises(InputError, match="candidate-0001 was worse than the seed"):
        write_tree(RunDirectory(result.run_dir), shop.folder / "tree", None)
    shop.experiment(splits=SPLITS)
    assert scores(shop.run("next", start_from=result.run_dir)) == [0.6]


def test_a_champion_whose_lead_could_be_luck_is_not_called_better(shop, lab):
    result = search(shop, [0.9, 0.9, 0.9, 0.5])

    assert lab.cli("show", "run", "--json").json["gain"] == {
        "split": "test",
        "cells": 2,
        "mean": pytest.approx(0.1),
        "low": pytest.approx(-2.4412, abs=1e-4),
        "high": pytest.approx(2.6412, abs=1e-4),
        "p_value": pytest.approx(0.7048, abs=1e-4),
        "verdict": "cannot_tell",
    }
    assert headline(result).startswith("Cannot tell whether the champion, candidate-0001, beats")


def test_a_search_that_the_first_release_finished_keeps_its_champion_with_a_warning(shop):
    """With one proposal, that release stored the same reports. Only its checkpoint differs."""
    path = search(shop, [0.9, 0.9, 0.1, 0.11]).run_dir / "search/checkpoint.json"
    checkpoint = json.loads(path.read_text())
    del checkpoint["state"]["seed_is_finalist"]
    path.write_text(json.dumps(checkpoint))

    result = shop.run()

    assert (result.champion_candidate_id, result.gain.verdict) == ("candidate-0001", "worse")
    assert "on the test split it scored 0.105, and the seed 0.6" in result.warnings[0]
    assert "but it is worse than the seed" in headline(result)
