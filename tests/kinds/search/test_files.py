"""The optimize file, OpenEvolve's config, and the packing example's judge."""

import pytest

from explore_cluster import InputError
from explore_cluster.examples.packing.judge import first_flaw
from explore_cluster.kinds.search.definition import SearchDefinition
from tests.support.searching import Workshop

CONFIG = """
max_iterations: 40
checkpoint_interval: 10
early_stopping_patience: -1
diff_based_evolution: false
llm:
  api_base: https://example.com/v1
  api_key: written-out-key
  models:
    - {name: first, weight: 0.8}
    - {name: second}
  max_tokens: 99
  top_p: null
prompt:
  system_message: Make it fast.
evaluator:
  timeout: 60
  parallel_evaluations: 100
  cascade_thresholds: [1]
"""
COMMAND = {"iterations": 1, "proposer": {"command": ["sh"]}}


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"iterations": 1}, "proposer: iterations need one"),
        ({"source": "sede"}, "source: .*sede: No such file"),
        ({"scorer": {"evaluator": "judge.py"}}, 'name it like "judge:score"'),
        ({"scorer": {"kind": "openevolve", "evaluator": "e.py"}}, "there is no file"),
        ({"scorer": {"timeout_second": 1}}, 'did you mean "timeout_seconds"'),
        ({"tasks": ["a", "a"]}, 'the task "a" stands twice'),
        ({"tasks": "judge.py"}, "tasks: .*not valid JSON"),
        ({"tasks": list(range(200)), "attempts": 1000}, "the limit is 100,000"),
        ({"splits": {"test": ["a"]}}, "splits.train"),
        ({"gates": [{"metric": "score"}]}, r"gates\[0\]: give a min or a max"),
        ({"gates": [{"metric": "score", "min": 0, "profile": "p"}]}, "no such profile"),
        ({"iterations": 1, "proposer": {"kind": "model"}}, "models.main"),
        ({"iterations": 1, "proposer": {"command": ["python propose.py"]}}, "each argument apart"),
        ({"iterations": 1, "proposer": {"command": ["python", "p.py"]}}, "there is no p.py"),
        (COMMAND | {"spend": {"max_cost_usd": 1}}, "unmetered = true"),
        (COMMAND | {"mutable": ["src/*"]}, "none of the seed's files"),
    ],
)
def test_a_mistake_is_named_with_its_file_before_anything_runs(tmp_path, fields, complaint):
    file = Workshop(tmp_path).experiment(**fields)

    with pytest.raises(InputError, match=f"optimize.toml: .*{complaint}"):
        SearchDefinition(file).prepare(None)


def test_tasks_may_be_json_lines_and_are_known_by_their_ids(tmp_path):
    shop = Workshop(tmp_path)
    shop.write("tasks.jsonl", '\ufeff{"id": "one"}\r\n\r\n{"n": 2}\r\n')

    suite = SearchDefinition(shop.experiment(tasks="tasks.jsonl")).grid.suite

    assert suite == {"train": {"one": {"id": "one"}, "#2": {"n": 2}}}


def test_an_openevolve_config_fills_in_what_the_file_leaves_out(tmp_path, caplog):
    shop = Workshop(tmp_path)
    shop.write("config.yaml", CONFIG)

    definition = SearchDefinition(shop.experiment(openevolve_config="config.yaml", iterations=3))

    made, model = definition.experiment, definition.experiment.models["main"]
    assert (made.iterations, made.proposer_kind, made.proposer.edits) == (3, "model", "whole-files")
    assert (made.scorer.timeout_seconds, made.scorer.cascade_thresholds) == (60, [1])
    assert (model.model, model.max_output_tokens) == ("first", 99)
    assert (model.api_key_env, made.proposer.instructions) == ("OPENAI_API_KEY", "Make it fast.")
    assert (made.patience, made.iterations_in_flight) == (None, 64)
    ignored = "checkpoint_interval, early_stopping_patience, llm.api_key"
    assert f"ignored: {ignored}." in caplog.text
    assert "written-out-key" not in repr(definition.fields)


@pytest.mark.parametrize("llm", ["{provider: claude_code, name: sonnet}", "{max_tokens: 99}"])
def test_an_openevolve_model_with_no_endpoint_is_asked_for_and_not_guessed(tmp_path, llm):
    shop = Workshop(tmp_path)
    shop.write("config.yaml", f"max_iterations: 1\nllm: {llm}")

    with pytest.raises(InputError, match=r"models\.main: .* add one"):
        SearchDefinition(shop.experiment(openevolve_config="config.yaml"))


def test_the_packing_judge_forgives_nothing():
    touching = [[(2 * (n % 8) + 1) / 16, (2 * (n // 8) + 1) / 16, 1 / 16] for n in range(26)]

    def flaw(place, value):
        circles = [list(circle) for circle in touching]
        circles[0][place] = value
        return first_flaw(circles)

    assert first_flaw(touching) is None
    assert flaw(0, 1 / 16 + 2**-56) == "circles 0 and 1 overlap"
    assert flaw(0, 1 / 16 - 2**-57) == "circle 0 leaves the square"
    assert all(flaw(2, value) for value in (float("nan"), -0.01, 0, True, "0.01"))
    assert first_flaw(touching[1:]) == "return a list of 26 circles"
