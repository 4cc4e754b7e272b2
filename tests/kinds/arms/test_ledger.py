import pytest
from hypothesis import given
from hypothesis import strategies as st

from explore_cluster.kinds.arms.ledger import MemoryLedger, RouterSample, credit
from explore_cluster.kinds.arms.totals import Totals
from tests.support.folding import entries, failure, group, probes, record


def novelty(*records):
    probes(*records)
    return [each.novel_value for each in records]


def test_raw_value_counts_repeated_keys_and_novel_value_does_not():
    only = record("a", "a", "b", flags={"deep": 2.5})

    assert novelty(only) == [4.5]
    assert only.raw_value == 5.5


def test_a_key_is_new_once_in_all_and_a_flag_once_in_each_family():
    records = [record("k", family=family, flags={"x": 10}) for family in "aba"]

    assert novelty(*records) == [11, 10, 0]


@pytest.mark.parametrize("padding", ["", "p" * 100], ids=["short", "hashed"])
def test_family_and_flag_do_not_run_together(padding):
    pairs = [("a", "b:x"), ("a:b", "x"), ("a:", "bx"), ("a", ":bx")]
    records = [record(family=family, flags={flag + padding: 1}) for family, flag in pairs]

    assert novelty(*records) == [1, 1, 1, 1]


def test_no_key_can_pass_for_a_flag():
    lookalikes = record("x", "flag:a:x", "f1:ax", "p1:ax", "1:ax")

    assert novelty(lookalikes, record(family="a", flags={"x": 7})) == [5, 7]


_names = st.sampled_from(["", "a", "A", "a:", ":a", "1:a", "k", "\0", "z" * 90, "z" * 91])
_reports = st.tuples(_names, st.lists(_names), st.dictionaries(_names, st.integers(-3, 3)))


@given(st.lists(st.lists(_reports, max_size=3), max_size=3))
def test_credit_is_that_of_two_plain_sets(epochs):
    ledger, seen_keys, seen_flags = MemoryLedger(), set(), set()
    for epoch, reports in enumerate(epochs, 1):
        records = [record(*keys, family=family, flags=flags) for family, keys, flags in reports]
        credit(ledger, epoch, entries(*records))
        for paid, (family, keys, flags) in zip(records, reports, strict=True):
            new_flags = [w for flag, w in flags.items() if (family, flag) not in seen_flags]
            assert paid.novel_value == len(set(keys) - seen_keys) + sum(new_flags)
            seen_keys.update(keys)
            seen_flags.update((family, flag) for flag in flags)


def test_a_group_is_one_probe():
    prefix = record("a", flags={"x": 1}, duration_minutes=3, accepted=True)
    good = record("a", "b", flags={"x": 4}, duration_minutes=1, accepted=True)
    bad = failure(family="other", duration_minutes=0.5, retryable_infra_error=True)

    assert probes(group(prefix, good, bad)) == [
        RouterSample("f", raw=6, novel=6, minutes=4.5, accepted=1, judged=2, infra_error=True)
    ]
    assert (prefix.novel_value, good.novel_value) == (2, 1)


def test_a_skipped_record_is_no_probe_and_no_error():
    skipped, totals = record(execution_status="skipped"), Totals()

    totals.add(entries(skipped), new_keys=0, minute=1)

    assert probes(skipped) == []
    assert (totals.skipped_count, totals.error_count, totals.coverage_count) == (1, 0, 0)


def test_a_family_is_covered_from_its_first_record_that_is_not_an_error():
    totals = Totals()

    for minute, each in enumerate([failure(), record(), record()], 1):
        totals.add(entries(each, failure(family="dead")), new_keys=0, minute=minute)

    assert totals.coverage_count == 1
    assert totals.families["f"].covered_at_minute == 2


def test_totals_carry_no_floating_point_noise():
    records, totals = [record(flags={"a": 0.1}), record(flags={"b": 0.2})], Totals()
    probes(*records)

    totals.add(entries(*records), new_keys=0, minute=1)

    assert totals.raw_value == totals.novel_value == totals.families["f"].novel_value == 0.3


@given(st.lists(st.lists(st.lists(st.sampled_from("a\0\xff\udcff"), max_size=3).map("".join))))
def test_the_ledger_in_memory_tells_claims_apart_even_when_all_share_a_bucket(epochs):
    ledger, seen = MemoryLedger(), set()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("explore_cluster.kinds.arms.ledger._BUCKETS", 1)
        for claims in epochs:
            assert ledger.first_seen(dict.fromkeys(claims, "")) == set(claims) - seen
            seen.update(claims)
