"""An OpenEvolve config means here what it means there."""

import copy

import pytest

from explore_cluster.kinds.search.definition import SearchDefinition
from explore_cluster.kinds.search.resume_policy import RULES
from tests.support.searching import Workshop

CONFIG = """
max_iterations: 1
llm: {primary_model: old, models: [{name: %s}], temperature: 0.5, top_p: 0.9}
evaluator: {timeout: 7}
database: {feature_dimensions: [length]}
"""


def defined(folder, model="plain", **scorer):
    shop = Workshop(folder)
    shop.write("config.yaml", CONFIG % model)
    shop.write("evaluator.py", "").chmod(0o755)
    (folder / "seed/main.py").chmod(0o755)
    scorer |= {"kind": "openevolve", "evaluator": "evaluator.py"}
    return SearchDefinition(shop.experiment(openevolve_config="config.yaml", scorer=scorer))


@pytest.mark.parametrize(
    ("name", "sampling"),
    [("gpt-4o", (0.5, {"top_p": 0.9})), ("o3-mini", (None, {})), ("GPT-5", (None, {}))],
)
def test_the_first_of_models_is_asked_with_the_options_that_it_accepts(tmp_path, name, sampling):
    model = defined(tmp_path, name).experiment.models["main"]

    assert (model.model, (model.temperature, model.extra_body)) == (name, sampling)


def test_their_timeout_is_for_each_stage_and_ours_for_all(tmp_path):
    theirs = defined(tmp_path).experiment.scorer
    ours = defined(tmp_path, timeout_seconds=9).experiment.scorer

    assert (theirs.timeout_seconds, theirs.timeout_per_stage) == (7, True)
    assert (ours.timeout_seconds, ours.timeout_per_stage) == (9, False)
    assert theirs.feature_dimensions == ["length"]


def test_a_search_of_the_first_release_is_compared_under_its_own_rules(tmp_path):
    definition = defined(tmp_path)
    stored = copy.deepcopy(definition.fields)
    del stored["contents"][RULES]
    del stored["scorer"]["timeout_per_stage"], stored["scorer"]["feature_dimensions"]
    stored["contents"]["seed tree"] = definition.seed.without_modes().sha256
    stored["contents"]["evaluator"] = definition.grid.scoring.files.without_modes().sha256

    assert not list(definition.resume_policy.refusals(stored, definition.fields, finished=True))
    assert definition.experiment.models["main"].model == "old"
    assert RULES not in definition.fields["contents"]


def test_a_main_model_proposes_with_no_proposer_table(tmp_path):
    file = Workshop(tmp_path).experiment(iterations=1, models={"main": {"replies": []}})

    experiment = SearchDefinition(file).experiment

    assert (experiment.proposer_kind, experiment.scorer_models) == ("model", {})


ENSEMBLE = """
max_iterations: 1
llm:
  temperature: 0.5
  models: [{name: small, weight: 0.7}, {name: o3, weight: 0.3, api_base: "http://127.0.0.1:1/v1"}]
database: {num_islands: 3, migration_interval: 7, feature_dimensions: [a, b], feature_bins: {a: 4}}
"""


def with_config(folder, config, **fields):
    shop = Workshop(folder)
    shop.write("config.yaml", config)
    return SearchDefinition(shop.experiment(openevolve_config="config.yaml", **fields))


def test_their_islands_features_and_ensemble_are_ours(tmp_path):
    experiment = with_config(tmp_path, ENSEMBLE).experiment
    proposer, second = experiment.proposer, experiment.models["model-2"]

    assert (proposer.parents, proposer.islands, proposer.migration_interval) == ("diverse", 3, 7)
    assert {name: each.bins for name, each in proposer.features.items()} == {"a": 4, "b": 10}
    assert proposer.models == {"main": 0.7, "model-2": 0.3}
    assert (second.model, second.temperature, second.base_url[-4:]) == ("o3", None, "1/v1")
    assert (experiment.models["main"].temperature, experiment.scorer_models) == (0.5, {})


def test_a_secondary_model_joins_the_primary_and_the_optimize_file_has_the_last_word(tmp_path):
    config = "max_iterations: 1\nllm: {primary_model: a, secondary_model: b}"

    theirs = with_config(tmp_path, config).experiment.proposer
    ours = with_config(
        tmp_path, config, proposer={"parents": "best"}, models={"main": {"replies": []}}
    ).experiment.proposer

    assert theirs.models == {"main": 1, "model-2": 0.2}
    assert (ours.parents, ours.models) == ("best", {})


def test_a_search_that_began_without_their_archive_and_ensemble_resumes_without(tmp_path):
    definition = with_config(tmp_path, ENSEMBLE)
    stored = copy.deepcopy(definition.fields)
    stored["contents"][RULES] = 2

    assert not list(definition.resume_policy.refusals(stored, definition.fields, finished=True))
    assert definition.experiment.proposer.parents == "best"
    assert [*definition.experiment.models] == ["main"]
