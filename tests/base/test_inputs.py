"""Files and `--set` values as people type them."""

import copy
import json
import tomllib

import pytest
import tomli_w
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import JsonValue

from explore_cluster.base.errors import InputError
from explore_cluster.base.inputs import MAX_DEPTH, Options, apply_override, read_toml, validate

names = st.text(st.characters(codec="utf-8", exclude_characters='"'), max_size=6)
scalars = st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=8)
values = st.recursive(
    scalars, lambda inner: st.lists(inner) | st.dictionaries(names, inner), max_leaves=5
)
PIECES = [*"ab.=[]{}\"'#,\\ \n1é-", "true", '"""', "'''", "2026-01-01"]
typed = st.lists(st.sampled_from(PIECES), max_size=10).map("".join)


class Table(Options):
    name: str = ""
    free: JsonValue = None


def overridden(assignment, fields=()):
    fields = copy.deepcopy(dict(fields))
    apply_override(fields, assignment)
    return fields


def as_toml(value):
    if isinstance(value, dict):
        pairs = (f"{as_toml(name)} = {as_toml(inner)}" for name, inner in value.items())
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(as_toml, value)) + "]"
    return tomli_w.dumps({"v": value}).removeprefix("v = ").removesuffix("\n")


@settings(max_examples=60)
@given(st.lists(names, min_size=1, max_size=4), values, st.sampled_from([as_toml, json.dumps]))
def test_set_puts_any_value_under_any_name(steps, value, spell):
    expected = value
    for step in reversed(steps):
        expected = {step: expected}
    name = ".".join(f'"{step}"' for step in steps)
    assert repr(overridden(f"{name}={spell(value)}")) == repr(expected)


@settings(max_examples=400)
@given(st.sampled_from(["", "a=", "a.b.", "a.b="]), typed)
def test_whatever_is_typed_is_refused_or_changes_one_place_for_good(start, text):
    before = {"a": {"b": 1, "kept": [2]}, "other": 3}
    try:
        after = overridden(start + text, before)
    except InputError:
        return
    assert overridden(start + text, after) == after
    assert after["other"] == 3
    if start == "a.b=":
        assert after["a"].keys() == {"b", "kept"}
        assert after["a"]["kept"] == [2]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("False", False),
        ("None", None),
        ("null", None),
        (".5", 0.5),
        ("1_000", 1000),
        (" 7\r", 7),
        ("", ""),
        ("none", "none"),
        ("1#2", "1#2"),
        ("0,5", "0,5"),
        ("a=b", "a=b"),
        ("2026-01-01", "2026-01-01"),
        (r"C:\data\new", r"C:\data\new"),
        ('"123"', "123"),
    ],
)
def test_set_reads_a_value_as_its_writer_meant_it(text, value):
    assert repr(overridden(f"x={text}")) == repr({"x": value})


def test_set_takes_accents_and_spaces_in_a_name_without_quotation_marks():
    assert overridden("arms.très vite . n = 2") == {"arms": {"très vite": {"n": 2}}}


@pytest.mark.parametrize(
    ("assignment", "cause"),
    [
        ("x", "name=value"),
        ("=1", "name=value"),
        ("a..b=1", "name=value"),
        ("[a]#=1", "name=value"),
        ("items[0]=1", "name=value"),
        ("x=[a,b]", "quotation marks"),
        ("x=\udcff", "UTF-8"),
        ("seed.x=1", "seed is a value"),
    ],
)
def test_set_refuses_what_it_would_misread(assignment, cause):
    with pytest.raises(InputError, match=cause):
        overridden(assignment, {"seed": 0})


def test_set_warns_when_a_misspelt_name_would_add_an_arm(caplog):
    fields = {"arms": {"blind": {}}}
    overridden("arms.blind.spend.max_calls=1", fields)
    assert not caplog.text
    overridden("arms.blnd.budget_minutes=1", fields)
    assert 'did you mean "blind"?' in caplog.text


@pytest.mark.parametrize("form", ["{} = 1", "[{}]", "x = {{ {} = 1 }}"])
@pytest.mark.parametrize("step", ["a", '"=" '])
def test_a_name_with_very_many_dots_is_refused_unparsed(tmp_path, form, step):
    (tmp_path / "e.toml").write_text(form.format(".".join([step] * 5000)))
    with pytest.raises(InputError, match="nested too deeply"):
        read_toml(tmp_path / "e.toml")


@settings(max_examples=60)
@given(st.lists(typed, max_size=3), st.booleans())
def test_dots_in_text_comments_and_numbers_are_not_a_name(tmp_path_factory, texts, multiline):
    dots = "a." * 100
    fields = {"texts": [text + dots + text for text in texts], "numbers": [0.5] * 100}
    text = f"# {dots}\nliteral = '{dots}'\n" + tomli_w.dumps(fields, multiline_strings=multiline)
    path = tmp_path_factory.getbasetemp() / "dots.toml"
    path.write_text(text, encoding="utf-8")
    assert read_toml(path) == tomllib.loads(text)


def test_nesting_is_accepted_up_to_the_limit_and_no_further():
    def nested(depth):
        return overridden("free" + ".a" * (depth - 1) + "=1")

    assert validate(Table, nested(MAX_DEPTH), "e.toml").free
    for depth in (MAX_DEPTH + 1, 20_000):
        with pytest.raises(InputError, match=r"e\.toml: .* nested too deeply"):
            validate(Table, nested(depth), "e.toml")


@pytest.mark.parametrize("line", ["name = 2026", "free = 2026-01-01"])
def test_a_number_or_date_in_place_of_text_is_shown_in_quotation_marks(line):
    with pytest.raises(InputError, match='put it in quotation marks: "2026'):
        validate(Table, tomllib.loads(line), "e.toml")


def test_a_file_saved_on_windows_reads_like_a_clean_one(tmp_path):
    (tmp_path / "e.toml").write_bytes('\ufeffname = """é\r\nb"""\r\n'.encode())
    assert read_toml(tmp_path / "e.toml") == {"name": "é\nb"}
