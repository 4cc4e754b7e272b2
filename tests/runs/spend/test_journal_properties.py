"""Whatever befalls the journal, it gives a prefix of what was written or is refused."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from explore_cluster.base.errors import DamagedRunError
from explore_cluster.runs.spend.journal import (
    JournalEntry,
    SpendChange,
    append_to_journal,
    read_journal,
)
from explore_cluster.runs.spend.reservations import Account
from explore_cluster.runs.storage.manifest import now

names = st.lists(st.sampled_from([*'é"\\\n\r\u2028\0}a', ',"crc32":"00000000"}']), max_size=4)
costs = st.decimals(0, 1000, places=9)
contents = st.lists(st.tuples(names.map("".join), costs), min_size=1, max_size=4)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("journal") / "accounting.jsonl"


def write(path, contents):
    entries = [
        JournalEntry(
            number=number,
            id=f"{number}{name}",
            step="count",
            at=now(),
            account=Account(arm=name),
            change=SpendChange(cost_usd=cost),
        )
        for number, (name, cost) in enumerate(contents, 1)
    ]
    path.write_bytes(b"")
    append_to_journal(path, entries)
    return entries


@settings(max_examples=40)
@given(contents)
def test_any_names_and_costs_come_back_exactly(path, contents):
    written, read = write(path, contents), []

    assert read_journal(path, len(written), read.append) == path.stat().st_size
    assert read == written


@settings(max_examples=100)
@given(contents, st.data())
def test_no_damage_changes_an_entry_or_loses_one_that_the_manifest_counted(path, contents, data):
    written, read = write(path, contents), []
    whole, known = path.read_bytes(), data.draw(st.integers(0, len(written)))
    places = st.integers(0, len(whole))
    start, end = data.draw(places), data.draw(places)  # Reversed, they repeat a stretch.
    path.write_bytes(whole[:start] + data.draw(st.binary(max_size=3)) + whole[end:])

    try:
        read_journal(path, known, read.append)
    except DamagedRunError:
        assert path.read_bytes() != whole
    else:
        assert read == written[: max(known, len(read))]
