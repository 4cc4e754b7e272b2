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
