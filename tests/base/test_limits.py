"""Input past a stated limit is refused by name, before it can use up the memory."""

import itertools
import subprocess
import sys

import pytest

from explore_cluster.base.plain import Malformed
from explore_cluster.kinds.arms import adapter

UNDER_A_CAP = """
import itertools, pathlib, resource, sys
from explore_cluster.kinds.arms.adapter import _read_seeds
from explore_cluster.kinds.arms.catalog import Catalog
from explore_cluster.kinds.arms.items import Identity
from explore_cluster.kinds.arms.items import Item
from explore_cluster.base.errors import InputError
from explore_cluster.base.inputs import read_toml
from explore_workers.adapter.reading import read_records

def file(text):
    pathlib.Path("file").write_text(text, encoding="utf-8")
    return pathlib.Path("file")

def item(fields):
    if flaw := Item.read(fields).flaw:
        raise InputError(flaw)

def record(fields):
    read_records(fields, Identity.of({}), 0, str)

mebibyte, loop = "x" * 2**20, []
loop.append(loop)
resource.setrlimit(resource.RLIMIT_DATA, (2**29, 2**29))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
for case in sys.argv[1:]:
    try:
        eval(case)
        print("accepted")
    except (InputError, ValueError) as error:
        print(repr(str(error)))
"""
CASES = {
    "read_toml(pathlib.Path('/dev/zero'))": "limit of 16 MiB",
    "read_toml(file('#' + 'é' * 2**23))": "limit of 16 MiB",
    "read_toml(file('a = ' + '[' * 10**6))": "nested too deeply",
    "read_toml(file('a.' * 10**6 + 'a = 1'))": "nested too deeply",
    "Catalog.read(file('[' * 10**6))": "nested too deeply",
    "Catalog({'specs': [None] * 3 * 10**6}, 'file')": "limit of 2000000 values",
    "Catalog({'specs': [{}] * 300_000}, 'file')": "specs[0].spec_id: this is required",
    "item({'text': mebibyte * 3})": "accepted",
    "item({'text': mebibyte * 4})": "limit of 4 MiB",
    "item({'text': [mebibyte] * 5000})": "item.text is far over the size limit",
    "item({'text': loop})": "nested more than 64 deep",
    "record({'log': mebibyte * 7})": "accepted",
    "record({'log': mebibyte * 8})": "record.log takes the record over the size limit of 8 MiB",
    "record({'log': dict.fromkeys(map(str, range(5000)), mebibyte)})": "record.log is far over",
    "record({'observation_keys': itertools.repeat('k')})": "limit of 1000000 keys",
    "record({'observation_keys': (mebibyte + str(n) for n in range(5000))})": "limit of 8 MiB",
    "_read_seeds([{}] * (10**6 + 1))": "limit of 1,000,000 items",
}


@pytest.fixture(scope="module")
def answers(tmp_path_factory):
    command = [sys.executable, "-c", UNDER_A_CAP, *CASES]
    folder = tmp_path_factory.mktemp("limits")
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    return dict(zip(CASES, done.stdout.splitlines(), strict=False)), done.stderr


@pytest.mark.parametrize("case", CASES)
def test_each_limit_holds_within_half_a_gibibyte_of_memory(answers, case):
    said, errors = answers

    assert CASES[case] in said.get(case, ""), errors


@pytest.mark.parametrize(
    ("limit", "text", "message"),
    [("MAX_UNITS_AN_EPOCH", "", "items"), ("MAX_LISTED_MIB", "x" * 2**20, "3 MiB")],
    ids=["count", "size"],
)
def test_an_endless_list_of_items_is_refused(monkeypatch, limit, text, message):
    monkeypatch.setattr(adapter, limit, 3)

    with pytest.raises(Malformed, match=f"more than the limit of .*{message}"):
        adapter._read_seeds(itertools.repeat({"text": text}))
