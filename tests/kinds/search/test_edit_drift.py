"""Edits whose white space differs from the file's, and files that hold a reply's own markup."""

import textwrap

import pytest

from explore_cluster.kinds.search.proposers.edits import apply_reply
from explore_cluster.kinds.search.trees import BadTree, Tree
from tests.kinds.search.test_edits import edit

BEFORE = "def f():\n    if a:\n        b = 1\n\n        c = 1\n    return b\n"
AFTER = BEFORE.replace("c = 1", "c = 2\n        if c:\n            d = 3")
NEW = "c = 2\nif c:\n    d = 3"


def applied(reply, text=BEFORE, path="a.py"):
    return apply_reply(reply, Tree({path: text.encode()}), [path]).files[path].decode()


@pytest.mark.parametrize(
    "reply",
    [
        edit("c = 1", NEW),
        edit("c=1", NEW),
        edit("c\u00a0= 1", NEW),
        edit("\nc = 1\n\n", f"\n{NEW}\n\n"),
        edit("c = 1", textwrap.indent(NEW, " " * 8)),
        edit("c = 1", textwrap.indent(NEW, " " * 8).lstrip()),
        edit("c = 1\n    return b", textwrap.indent(NEW, " " * 8).lstrip() + "\n    return b"),
        edit(" " * 12 + "c = 1", textwrap.indent(NEW, " " * 12)),
        edit("\t\tc = 1", "\t\tc = 2\n\t\tif c:\n\t\t\td = 3"),
        edit("  c = 1\nreturn b", "  c = 2\n  if c:\n    d = 3\nreturn b"),
        edit("b = 1\nc = 1", f"b = 1\n\n{NEW}"),
        "1. FILE: a.py\n" + textwrap.indent(f"```python\n{edit('c = 1', NEW)}```", "   "),
        "- FILE: a.py\n" + textwrap.indent(f"```python\n{AFTER}```", "  "),
    ],
)
def test_an_edit_takes_the_indentation_and_line_ends_of_the_place_that_it_matches(reply):
    assert applied(reply) == AFTER
    assert applied(reply, BEFORE.replace("\n", "\r\n")) == AFTER.replace("\n", "\r\n")


def test_a_file_of_tabs_gets_tabs_and_keeps_its_byte_order_mark():
    assert applied(edit("c = 1", NEW), BEFORE.replace("    ", "\t")) == AFTER.replace("    ", "\t")
    assert applied(edit("x=1", "x = 2"), "\ufeffx = 1\n") == "\ufeffx = 2\n"


def test_a_block_that_replaces_one_dedented_line_is_moved_whole():
    made = applied(edit("return b", "if b:\n    return b"))

    assert made.endswith("\n    if b:\n        return b\n")


def test_an_exact_match_wins_over_those_that_differ_in_white_space():
    assert applied(edit("x = 1", "x = 2"), "  x = 1\nx = 1\nx=1\n") == "  x = 1\nx = 2\nx=1\n"


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("a.py", 'HELP = """\n```\nrun\n```\n"""\nx = 1\n'),
        ("a.py", "# It's \"\"\" here\nA = '''\n```python\nrun\n'''\nx = 1\n"),
        ("a.py", f'x = 1\nFORM = """\n{edit("x = 1", "x = 2")}"""\n'),
        ("a.md", "Run:\n```sh\nrun\n```\nThen stop.\n"),
        ("a.md", "- Run:\n  ```\n  run\n  ```\nThen stop.\n"),
    ],
)
def test_a_file_that_holds_fences_or_markers_arrives_whole(path, text):
    block = f"```\n{text}```\n"

    assert applied(block, "x = 1\n", path) == text
    assert applied(f"FILE: {path}\n{block}Try:\n```sh\nrun\n```", "x = 1\n", path) == text


@pytest.mark.parametrize(
    ("reply", "complaint"),
    [
        ("FILE: b.md\n```\nRun:\n```\nrun\n```\nThen stop.\n```", "longer fence"),
        ('FILE: a.py\n```\nA = """\n```\n', "never closed"),
        ("FILE: a.py\n```\ndef f():\n    # ... existing code ...\n```", "in place of code"),
        ("```\nimport os\n# The rest of the file remains unchanged\n```", "in place of code"),
        (edit("c = 1", "c = 2") + "FILE: b.py\nIt is new:\n```\nx\n```", "right after its FILE"),
        (edit("if a:\nb = 1\nc = 1", "if a:\nb = 2\nc = 1"), "nested differently"),
        (edit("c = 1", "b = 1") + edit("b  = 1", "b = 2"), "several places"),
    ],
)
def test_what_could_be_read_in_two_ways_or_lacks_code_is_refused(reply, complaint):
    with pytest.raises(BadTree, match=complaint):
        applied(reply)
