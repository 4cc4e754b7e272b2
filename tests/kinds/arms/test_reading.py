import collections
import dataclasses
import datetime
import enum
import itertools
import json
import uuid
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from explore_cluster.base.methods import Method
from explore_cluster.base.plain import Malformed
from explore_cluster.kinds.arms.items import Identity, Item
from explore_workers.adapter.reading import MAX_RECORD_MIB, read_records

ITEM = Identity(item_id="i", family="f", is_variant=True, variant_spec_id="s")
ENDLESS = []
ENDLESS.append(ENDLESS)


def read(returned):
    return read_records(returned, ITEM, minutes=3, keep=lambda path: str(path.stat()))


def test_an_empty_record_takes_its_identity_from_the_item_and_its_duration_from_the_clock():
    (record,) = read({})

    assert ITEM._asdict().items() <= dict(record).items()
    assert (record.duration_minutes, record.accepted) == (3, False)


def test_records_in_a_list_may_name_themselves_and_share_the_measured_time():
    records = read([{"item_id": "own", "family": "g"}, {"duration_minutes": 0}, {"family": ""}])

    assert [(r.item_id, r.family, r.duration_minutes) for r in records] == [
        ("own", "g", 1),
        ("i", "f", 0),
        ("i", "general", 1),
    ]


@pytest.mark.parametrize(
    ("given", "keys"),
    [
        ([1, "1", None, 1.5, (2, 3), "K", "k "], ["1", "1", "None", "1.5", "(2, 3)", "K", "k "]),
        ({"b", "a"}, ["a", "b"]),
        (np.array([4, 5]), ["4", "5"]),
        (range(2), ["0", "1"]),
    ],
)
def test_observation_keys_are_stringified(given, keys):
    assert read({"observation_keys": given})[0].observation_keys == keys


def test_private_fields_are_kept_as_json_and_cannot_forge_credit():
    mode = enum.StrEnum("Mode", ["fast"]).fast
    fields = {"pose": np.ones(2, "float32"), "file": Path("a"), "mode": mode, "novel_value": 99}

    exported = read(fields)[0].exported()

    assert [exported[name] for name in fields] == [[1, 1], "a", "fast", 0]


EVERYDAY = [
    ([float("nan"), float("inf"), -np.float32("inf")], ["NaN", "Infinity", "-Infinity"]),
    (np.array([[1.5, np.nan]]), [[1.5, "NaN"]]),
    ([np.bool_(True), np.longdouble(2), np.datetime64("2026-01-02")], [True, 2, "2026-01-02"]),
    (datetime.datetime(2026, 1, 2, 3, 4), "2026-01-02T03:04:00"),
    (datetime.timedelta(seconds=90), "PT1M30S"),
    ([Decimal("0.10"), Fraction(1, 4), 1 + 2j], ["0.10", 0.25, "1+2j"]),
    (uuid.UUID(int=1), "00000000-0000-0000-0000-000000000001"),
    (enum.Enum("Colour", {"red": "r"}).red, "r"),
    (b"a\xff", "aÿ"),
    ("bad \udcff name", "bad \\udcff name"),
    (dataclasses.make_dataclass("Point", ["x"])(np.ones(1)), {"x": [1]}),
    (SimpleNamespace(rate=0.1), {"rate": 0.1}),
    (
        [range(2), collections.deque([1]), {"a": 1}.keys(), {"a": 1}.values()],
        [[0, 1], [1], ["a"], [1]],
    ),
    (collections.Counter({(1, 2): 3, None: 1}), {"(1, 2)": 3, "None": 1}),
    ([2**5000], [hex(2**5000)]),
]


@pytest.mark.parametrize(("value", "kept"), EVERYDAY, ids=range(len(EVERYDAY)))
def test_an_everyday_value_in_an_item_or_a_record_is_converted(value, kept):
    (record,) = read({"observation_keys": ["seen"], "own": value})

    assert json.loads(json.dumps(record.exported(), allow_nan=False))["own"] == kept
    assert record.observation_keys == ["seen"]
    assert Item.read({"own": value}).fields == {"own": kept}


def test_any_other_object_in_a_record_is_described_alike_in_every_process():
    odd = [object(), ValueError("no"), itertools.count(), (n for n in "a")]

    described = read({"own": odd})[0].exported()["own"]

    assert described[:3] == ["<object object>", "ValueError('no')", "count(0)"]
    assert described[3].startswith("<generator object")


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("observation_keys", "abc"),
        ("observation_keys", 7),
        ("observation_keys", [b"abc"]),
        ("observation_keys", [float("nan")]),
        ("observation_keys", ["\ud800"]),
        ("weighted_flags", ["x"]),
        ("weighted_flags", {"x": float("inf")}),
        ("weighted_flags", {"x": "high"}),
        ("weighted_flags", {"x": 1e308}),
        ("duration_minutes", float("nan")),
        ("duration_minutes", -1),
        ("follow_ups", ["not an item"]),
        ("artifacts", ["a.txt"]),
        ("artifacts", {"log": "no-such-file"}),
        ("notes", range(10**12)),
        ("notes", ENDLESS),
        pytest.param("notes", "x" * MAX_RECORD_MIB * 2**20, id="notes-large"),
    ],
    ids=ascii,
)
def test_a_malformed_record_names_its_field(field, value):
    with pytest.raises(Malformed, match=f"record.{field}"):
        read({field: value})


@pytest.mark.parametrize("returned", [None, "done", [], [{}, 3]])
def test_what_is_no_record_at_all_is_a_type_error(returned):
    with pytest.raises(TypeError, match="record"):
        read(returned)


@pytest.mark.parametrize(
    ("fields", "keys"),
    [
        ({"concurrency_keys": [" a ", "", None, "b", "a"], "concurrency_key": "c"}, ("a", "b")),
        ({"concurrency_keys": "rig"}, ("rig",)),
        ({"concurrency_keys": [" "], "concurrency_key": " c"}, ("c",)),
        ({}, ()),
    ],
)
def test_an_items_keys_are_trimmed_and_have_no_blanks_or_repeats(fields, keys):
    assert Item.read(fields).keys == keys


@pytest.mark.parametrize(
    ("field", "value"),
    [("queue", 3), ("timeout_seconds", "5"), ("concurrency_keys", [["a"]]), ("text", object())],
)
def test_a_malformed_item_keeps_its_identity_and_names_its_field(field, value):
    item = Item.read({"item_id": "i", "family": "f", field: value})

    assert item.identity == Identity(item_id="i", family="f")
    assert item.flaw.startswith(f"item.{field} ")


def test_a_method_gets_only_the_context_that_it_accepts():
    context = {"epoch": 2, "seed": 5}

    assert Method(lambda item, *, epoch: (item, epoch))("i", **context) == ("i", 2)
    assert Method(lambda item, **rest: rest)("i", **context) == context
    assert Method(lambda seed, **rest: (seed, rest))("i", **context) == ("i", {"epoch": 2})
