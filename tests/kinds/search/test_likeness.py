"""Which trees count as the same code."""

import pytest

from explore_cluster.kinds.search.likeness import code_digest, tokens_changed
from explore_cluster.kinds.search.trees import Tree


def same(path, first, second):
    return len({code_digest(Tree({path: text.encode()})) for text in (first, second)}) == 1


@pytest.mark.parametrize(
    ("path", "first", "second"),
    [
        ("a.py", "x = f(1,2)", "# Why.\r\n\r\nx = f(\r\n    1, 2,  # So.\r\n)\r\n"),
        ("a.py", "if x:\n\ty = 'a'", '\ufeffif x:\n    y = "a"\n'),
        ("a.c", "int a;\nint b;", "// It's so.\n  int /* \" */ a;  // Why.\n\n\tint b;\n"),
        ("a.rs", "fn f<'a>(x: &'a u8) {}", "fn f<'a>(x: /* x */ &'a u8) {}"),
    ],
)
def test_comments_and_layout_make_no_new_code(path, first, second):
    assert same(path, first, second)


@pytest.mark.parametrize(
    ("path", "first", "second"),
    [
        ("a.py", "x = 1", "x = 1.0"),
        ("a.py", "x = '# a'", "x = '# b'"),
        ("a.py", '"""Be brief."""', '"""Be kind."""'),
        ("a.py", "if x:\n  a\n  b", "if x:\n  a\nb"),
        ("a.py", "if x:\n\ta\n        b", "if x:\n\ta\n\tb"),
        ("a.py", "#!/bin/a\nx", "#!/bin/b\nx"),
        ("a.py", "(" * 5000, "(" * 5000 + " "),
        ("a.c", 'f("// a");', 'f("// b");'),
        ("a.c", 'f(\'"\', "a b");', 'f(\'"\', "a  b");'),
        ("a.c", "#define A 1\nb", "#define A 1 b"),
        ("a.c", "a; /* b", "a;"),
        ("a.cpp", 'R"(" // a)"', 'R"(" // b)"'),
        ("prompt.md", "# Be brief", "# Be kind"),
    ],
    ids=lambda value: value[:30],
)
def test_whatever_could_change_behaviour_is_new_code(path, first, second):
    assert not same(path, first, second)


def test_tokens_changed_counts_those_added_and_those_removed():
    assert tokens_changed(Tree({"a": b"x = 1.5"}), Tree({"a": b"x  = 2.5", "b": b"y"})) == 3
