"""What users write about models and caps, and what is made of it before anything runs."""

import pytest

from explore_cluster import InputError
from explore_cluster.fleet.protocol.endpoints import Endpoint
from explore_cluster.fleet.protocol.settings import NodeSettings, read_settings
from explore_cluster.kinds.arms.definition import ArmsDefinition
from explore_cluster.models.exchange import request_fields
from explore_cluster.models.metering import check_prices
from explore_cluster.models.prices import cost_of, worst_cost
from explore_cluster.models.prompt import Prompt, image_part
from explore_cluster.models.table import Hosted
from explore_cluster.runs.caps import Caps, Tokens

URL = "http://127.0.0.1:8000/v1"
TABLE = {"base_url": URL, "model": "some-model"}
SECRET = "sk-abcdef123456"


def define(table=TABLE, **fields):
    usual = {"adapter": "a:A", "arms": {"one": {"budget_minutes": 1}}, "models": {"main": table}}
    return ArmsDefinition(usual | fields)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"api_key": SECRET}, 'main.api_key: unknown option; did you mean "api_key_env"'),
        ({"api_key_env": SECRET}, "main.api_key_env: give the name of a variable"),
        ({"base_url": f"https://me:{SECRET}@host/v1"}, "a key belongs in a variable"),
        ({"base_url": f"{URL}?key={SECRET}"}, "a key belongs in a variable"),
        ({"base_url": "localhost:8000"}, "main.base_url: write it like"),
        ({"base_url": f"{URL}/chat/completions"}, "leave out /chat/completions"),
        ({"usd_per_million_input": 1}, "give both"),
        ({"usd_per_million_input": -1}, "greater than or equal to 0"),
        ({"extra_body": {"max_tokens": 10**6}}, "main.extra_body: remove max_tokens"),
        ({"replies": ["x"]}, "main.base_url: unknown option"),
        ({"file": "absent.toml"}, r"models.main.file: .*absent.toml: No such file"),
    ],
)
def test_a_bad_table_is_named_with_its_cure_and_without_its_key(change, words):
    with pytest.raises(InputError, match=words) as raised:
        define(TABLE | change)

    assert SECRET not in str(raised.value)


def test_a_table_may_come_from_a_file_and_be_added_to(tmp_path):
    (tmp_path / "m.toml").write_text(f'base_url = "{URL}/"\nmodel = "other"\nstream = true\n')

    kept = define({"file": str(tmp_path / "m.toml"), "model": "some-model"})

    assert kept.fields == define(TABLE | {"stream": True}).fields


def test_a_resume_takes_higher_caps_and_a_moved_model_but_no_other_model():
    def refusals(table=TABLE, **spend):
        before = define(spend={"max_cost_usd": 5, "max_calls_by_kind": {"judge": 2}})
        after = define(table, spend=spend)
        return list(after.resume_policy.refusals(before.fields, after.fields, finished=False))

    assert refusals(TABLE | {"base_url": "https://elsewhere/v1", "timeout_seconds": 9}) == []
    assert refusals(max_cost_usd=6, max_calls_by_kind={"judge": 3}) == []
    assert len(refusals(max_cost_usd=4, max_calls_by_kind={"judge": 1})) == 2
    assert refusals(TABLE | {"model": "x"}) == ['models.main.model was "some-model" and is now "x"']


def test_only_a_cost_cap_needs_a_price():
    tables = define().experiment.models
    check_prices(tables, [Caps(max_tokens=5)])

    with pytest.raises(InputError, match=r'no price is known for "some-model".*usd_per_million'):
        check_prices(tables, [Caps(), Caps(max_cost_usd=1)])


@pytest.mark.parametrize(
    "table",
    [
        TABLE
        | {
            "usd_per_million_input": 3,
            "usd_per_million_output": 15,
            "usd_per_million_cache_write": 6,
        },
        {"base_url": "https://openrouter.ai/api/v1", "model": "anthropic/claude-sonnet-4.5"},
    ],
)
def test_the_worst_case_has_the_whole_prompt_written_to_the_cache(table):
    table, most = Hosted(**table), Tokens(input=1000, output=100)

    written = cost_of(table, Tokens(input=1000, cache_write=1000, output=100))

    assert worst_cost(table, most) == written > cost_of(table, most)


def test_the_bound_on_a_prompt_grows_with_its_bytes_its_images_and_its_tools():
    def bound(content, **fields):
        return Prompt(None, [{"role": "user", "content": content}]).most_tokens(
            Hosted(**TABLE | fields)
        )

    assert bound("x🙂é") - bound("x") == 6
    assert bound([image_part(b"1")] * 2, max_image_tokens=700) - bound([]) == 1400
    assert bound("x", extra_body={"tools": [{"description": "y" * 500}]}) > bound("x") + 500


@pytest.mark.parametrize(
    ("base_url", "body"),
    [
        ("https://api.openai.com/v1", {"max_completion_tokens": 9, "reasoning_effort": "low"}),
        ("https://openrouter.ai/api/v1", {"max_tokens": 9, "reasoning": {"effort": "low"}}),
        ("http://localhost:11434/v1", {"max_tokens": 9, "reasoning_effort": "low"}),
    ],
)
def test_each_provider_gets_the_limit_and_the_effort_by_its_own_names(base_url, body):
    table = Hosted(base_url=base_url, model="m", max_output_tokens=9, reasoning_effort="low")

    assert request_fields(table)["extra_body"] == body


def test_a_key_is_tied_to_exactly_one_url():
    allowed = read_settings(NodeSettings, name="n", slots=1, endpoints=[f"KEY={URL}/"]).endpoints

    def is_allowed(base_url, variable):
        return Endpoint(base_url=base_url, api_key_env=variable).is_among(allowed)

    assert is_allowed(URL, "KEY")
    assert is_allowed(URL, None)
    assert not is_allowed(URL, "OTHER_SECRET")
    assert not is_allowed(f"{URL}/../other", "KEY")
    assert not is_allowed("http://127.0.0.1:8001/v1", "KEY")
