import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from explore_cluster.kinds.search.excerpts import excerpt

LINES = st.integers(0, 400).map(lambda length: "x" * length)
NOISE = [f"a.c:{n}:9: warning: unused variable 'error' [-Wunused-variable]" for n in range(200)]


@pytest.mark.parametrize(
    "lines",
    [
        ["a.c:301:5: error: 'x' undeclared", "  301 |   x = 1;", "a.c:302:1: error: expected ';'"],
        ["a.c:(.text+0x9): undefined reference to `solve'"],
        ["error[E0308]: mismatched types", " --> src/main.rs:2:18"],
        ["thread 'main' panicked at src/main.rs:4:5:", "index out of bounds"],
        ['  File "a.py", line 3, in solve', "    return 1 / 0", "ZeroDivisionError: by zero"],
        [">       assert f() == 2", "E       assert 1 == 2"],
        ["/work/a.js:3", "  f();", "  ^", "", "ReferenceError: f is not defined"],
        ["./main.go:7:2: undefined: solve"],
    ],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\\n"])
def test_the_lines_that_matter_outlast_the_noise_around_them(lines, newline):
    kept = excerpt(newline.join([*NOISE, *lines, *NOISE]), 500)

    assert "\n".join(lines) in kept


def test_the_first_and_last_of_many_coloured_errors_are_kept():
    kept = excerpt("\n".join(f"a.c:{n}: \x1b[31merror\x1b[0m: bad {n}." for n in range(999)), 200)

    assert "error: bad 0." in kept
    assert "error: bad 998." in kept


@settings(max_examples=60)
@given(st.lists(LINES | LINES.map("error: {}".format)), st.integers(30, 300))
def test_an_excerpt_keeps_to_its_limit(lines, limit):
    assert len(excerpt("\n".join(lines), limit)) <= limit
