"""Which changes count as growth, for any kind of run."""

from dataclasses import replace

import pytest

from explore_cluster.runs.resume_policy import ResumePolicy

POLICY = ResumePolicy(growing=("arms.*.size",), appendable=("arms", "seeds"), extends=True)
STORED = {"seeds": [0, 1], "arms": {"a": {"size": 2, "options": {}}}}


def test_more_of_a_number_a_list_or_a_table_is_growth_where_a_kind_allows_it():
    given = {"seeds": [0, 1, 5], "arms": {"b": {"size": 1}, "a": {"size": 3, "options": {}}}}

    assert list(POLICY.refusals(STORED, given, finished=True)) == []
    assert [tuple(dict(each).values()) for each in POLICY.growth(STORED, given)] == [
        ("seeds", [0, 1], [0, 1, 5]),
        ("arms.a.size", 2, 3),
        ("arms.b", None, {"size": 1}),
    ]
    assert len(list(replace(POLICY, extends=False).refusals(STORED, given, finished=True))) == 3


@pytest.mark.parametrize(
    ("change", "why"),
    [
        ({"seeds": [5, 0, 1]}, "may only gain entries at its end"),
        ({"seeds": [0]}, "may only gain entries at its end"),
        ({"arms": {}}, "arms.a was a table and is now not set"),
        ({"arms": {"a": {"size": 1, "options": {}}}}, "may only grow"),
        ({"arms": {"a": {"size": 2, "options": {"x": 1}}}}, "options.x was not set and is now 1"),
    ],
)
def test_any_other_change_is_refused(change, why):
    (refusal,) = POLICY.refusals(STORED, STORED | change, finished=True)

    assert refusal.endswith(why)
    assert POLICY.growth(STORED, STORED | change) == []
