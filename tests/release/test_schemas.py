"""An editor that has the schemas accepts what we accept, and marks the common mistakes."""

import json
import tomllib
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from explore_cluster.kinds.arms.catalog import Catalog
from explore_cluster.kinds.schemas import MODELS, schema_of

ROOT = Path(__file__).parents[2]
SHIPPED = sorted(
    str(path.relative_to(ROOT))
    for package in ("explore_cluster", "workers")
    for pattern in ("*.toml", "catalog.json")
    for path in (ROOT / package).rglob(pattern)
)
ARMS = {"adapter": "a:A", "arms": {"a": {"budget_minutes": 1}}}
MODEL = {"base_url": "http://127.0.0.1/v1", "model": "m"}


def is_valid(name, fields):
    return Draft202012Validator(schema_of(name)).is_valid(fields)


@pytest.mark.parametrize("name", MODELS)
def test_each_schema_is_a_json_schema(name):
    Draft202012Validator.check_schema(json.loads(json.dumps(schema_of(name), allow_nan=False)))


@pytest.mark.parametrize("file", SHIPPED)
def test_a_shipped_file_fits_exactly_one_schema(file):
    parse = tomllib.loads if file.endswith(".toml") else json.loads
    fields = parse((ROOT / file).read_text(encoding="utf-8"))

    assert sum(is_valid(name, fields) for name in MODELS) == 1


@pytest.mark.parametrize(
    ("name", "fields", "valid"),
    [
        ("experiment", ARMS, True),
        ("experiment", ARMS | {"replicate": 2}, False),
        ("experiment", ARMS | {"arms": {"a": {}}}, False),
        ("experiment", ARMS | {"arms": {"a": {"budget_minutes": 0}}}, False),
        ("experiment", ARMS | {"arms": {"a": {"budget_minutes": 1, "planner": "swep"}}}, False),
        ("experiment", ARMS | {"models": {"main": MODEL}}, True),
        ("experiment", ARMS | {"models": {"main": {"file": "model.toml", "stream": True}}}, True),
        ("experiment", ARMS | {"models": {"main": {"model": "m"}}}, False),
        ("crew-replay", {"size": 1, "nodes": 3, "events": []}, True),
        ("catalog", {"specs": [{"spec_id": 1, "seed_family": "f", "priority": None}]}, True),
        ("catalog", {"specs": [{"spec_id": "s"}]}, False),
        ("model", MODEL, True),
        ("model", {"replies": ["a"]}, True),
        ("model", MODEL | {"replies": ["a"]}, False),
    ],
)
def test_a_schema_tells_good_fields_from_bad(name, fields, valid):
    assert is_valid(name, fields) is valid


def test_a_catalog_may_name_its_schema():
    fields = {"$schema": "./catalog.schema.json", "specs": []}

    assert is_valid("catalog", fields)
    assert Catalog(fields, "catalog.json").specs == []


def test_the_command_prints_a_schema_or_suggests_its_name(lab):
    assert lab.cli("schema", "robot-profile").json == schema_of("robot-profile")
    assert 'did you mean "episodes"?' in lab.cli("schema", "episode", status=2).stderr
