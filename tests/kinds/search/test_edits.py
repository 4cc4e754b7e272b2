import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from explore_cluster.kinds.search.proposers.edits import (
    DIVIDER,
    REPLACE,
    SEARCH,
    apply_reply,
    summary_of,
)
from explore_cluster.kinds.search.trees import BadTree, Tree

TREE = Tree({"a.py": b"x = 1\nmax = 1\ny = 2\n", "lib/b.py": b"z = 3\r\ny = 2\r\n"})


def edit(old, new):
    return "\n".join([SEARCH, *old.splitlines(), DIVIDER, *new.splitlines(), REPLACE, ""])


def changes(reply, tree=TREE):
    made = apply_reply(reply, tree, list(tree.files))
    return {path: made.files.get(path) for path in tree.differences(made)}


A = {"a.py": b"x = 5\nmax = 1\ny = 2\n"}


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (edit("x = 1", "x = 5"), A),
        ("**FILE: `./a.py`**\n```python\n" + edit("x = 1  ", "x = 5") + "```\nDone.", A),
        ("```diff\n# first\n\na.py\n" + edit("x = 1", "x = 5") + "```", A),
        (edit("x = 1", "x = 5").replace("\n", "\r\n") + "It gives\n```\nx = 5\n```", A),
        (edit("x = 1", "x = 4") + edit("x = 4", "x = 5"), A),
        ("### a.py\n\n```py\nx = 5\nmax = 1\ny = 2\n```", A),
        (edit("max = 1", ""), {"a.py": b"x = 1\ny = 2\n"}),
        (edit("max", "min"), {"a.py": b"x = 1\nmin = 1\ny = 2\n"}),
        ("FILE: lib/b.py\n" + edit("y = 2", "y = 7"), {"lib/b.py": b"z = 3\r\ny = 7\r\n"}),
        ("FILE: c.py\n" + edit("", "new"), {"c.py": b"new\n"}),
        ("FILE: c.md\n````\n```\n````\nDELETE: a.py", {"a.py": None, "c.md": b"```\n"}),
    ],
)
def test_a_reply_applies_however_a_model_dresses_it(reply, expected):
    assert changes(reply) == expected


@pytest.mark.parametrize(
    ("reply", "complaint"),
    [
        ("It is fine as it is.", "no edit and no file"),
        (edit("x = 1", "x = 5") + edit("absent", "x"), "change 2 of 2 does not apply"),
        (edit("y = 2", "y = 7"), "several places"),
        ("FILE: a.py\n" + edit("", "x"), "is empty"),
        (edit("x = 1", "x = 5") + edit("z = 3", "z").removesuffix(REPLACE + "\n"), "has no >>>"),
        (edit("x = 1", f"a\n{DIVIDER}\nb"), "exactly one"),
        ("FILE: a.py\n```\nx = ", "never closed"),
        ("```\nx = 5\n```", "which file"),
        ("FILE: ../a.py\n```\nx\n```", "not a plain relative path"),
        ("FILE: A.py\n```\nx\n```", "only by case"),
        ("DELETE: c.py", "no file c.py"),
    ],
)
def test_a_reply_of_which_any_part_does_not_apply_is_refused_whole(reply, complaint):
    with pytest.raises(BadTree, match=complaint):
        changes(reply)


def test_a_lone_code_block_rewrites_the_only_file():
    assert changes("Here:\n```python\ny\n```", Tree({"a.py": b"x"})) == {"a.py": b"y\n"}


def test_the_summary_is_the_opening_line_if_that_is_prose():
    assert [summary_of("\n**Go faster**\n```"), summary_of(edit("a", "b"))] == ["Go faster", ""]


lines = st.lists(st.text("ab \t\\.*(`é\u2028", max_size=6), max_size=6)


@settings(max_examples=150)
@given(lines, lines, lines, lines, st.sampled_from(["\n", "\r\n"]))
def test_an_edit_changes_its_lines_and_no_other_byte(before, old, new, after, end):
    def tree(middle):
        return Tree({"f": "".join(line + end for line in [*before, *middle, *after]).encode()})

    reply = "\n".join([SEARCH, "unique", *old, DIVIDER, "other", *new, REPLACE])

    assert apply_reply(reply, tree(["unique", *old]), ["f"]).files == tree(["other", *new]).files


PIECES = [
    SEARCH,
    DIVIDER,
    REPLACE,
    "```",
    "```py",
    "FILE: a.py",
    "FILE:",
    "DELETE: a.py",
    "x = 1",
    "",
]


@settings(max_examples=400)
@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=8).map("FILE: {}".format), max_size=12))
def test_any_reply_gives_a_tree_or_a_reason(pieces):
    with contextlib.suppress(BadTree):
        assert (
            apply_reply("\n".join(pieces), TREE, ["a.py"]).files["lib/b.py"]
            == TREE.files["lib/b.py"]
        )
