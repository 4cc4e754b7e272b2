"""Trees, what may change in them, and `mutate`'s view of them."""

import ast
import random
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from explore_cluster.kinds.search.bounds import Bounds
from explore_cluster.kinds.search.proposers.literals import literals_of, rewritten
from explore_cluster.kinds.search.proposers.mutation import step
from explore_cluster.kinds.search.scoring.evaluator_files import evaluator_tree
from explore_cluster.kinds.search.trees import BadTree, Tree

MARKED = b"a = 1\n# EVOLVE-BLOCK-START\nb = 2\n# EVOLVE-BLOCK-END\nc = 3\n"
SEED = Tree({"main.py": MARKED, "lib/free.py": b"d = 4", "lib/data.json": b"[5]"})
BOUNDS = Bounds(SEED, ["main.py", "lib"], ["**/*.json"], "main.py")


@pytest.mark.parametrize(
    "paths",
    [
        *([path] for path in ("../a", "/a", "a//b", "a\\b", "a\n", "\udcff", "a" * 256, ".git/a")),
        [],
        ["Lib/a", "lib/b"],
        ["a", "a/b"],
        [str(n) for n in range(1025)],
    ],
)
def test_what_could_not_be_unpacked_alike_everywhere_is_no_tree(paths):
    with pytest.raises(BadTree):
        Tree(dict.fromkeys(paths, b""))


def test_a_huge_file_is_refused_before_it_is_read(tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(2**29)

    tracemalloc.start()
    try:
        with pytest.raises(BadTree, match="8 MiB"):
            Tree.read(tmp_path)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    assert peak < 2**20


def test_a_tree_comes_back_from_disk_with_the_same_hash(tmp_path):
    SEED.write(tmp_path)
    (tmp_path / "__pycache__").mkdir()
    (tmp_path / "__pycache__/main.pyc").touch()

    assert Tree.read(tmp_path).sha256 == SEED.sha256


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"main.py": MARKED.replace(b"c = 3", b"c = 4")}, "outside its EVOLVE-BLOCK"),
        ({"main.py": b"a = 1\nb = 2\nc = 3\n"}, "outside its EVOLVE-BLOCK"),
        ({"main.py": None}, "main file"),
        ({"lib/data.json": None}, "not among"),
        ({"new.py": b""}, "not among"),
    ],
)
def test_a_change_out_of_bounds_is_refused(change, complaint):
    BOUNDS.check(SEED.changed({"main.py": MARKED.replace(b"b = 2", b"e"), "lib/new.py": b""}))

    with pytest.raises(BadTree, match=complaint):
        BOUNDS.check(SEED.changed(change))


def test_mutate_sees_only_the_numbers_of_code_that_may_change():
    code = b'"""1\n2"""\nx2 = f(-3.5, y[0], "4", 0x1F, 1_000, 2j) - 1e-3  # 6\nz = [7, .5]'
    tree = SEED.changed({"lib/free.py": code})

    assert [each.value for each in literals_of(tree, BOUNDS)] == [-3.5, 0.001, 7, 0.5, 2]


@settings(max_examples=60)
@given(st.lists(st.integers(-99, 99) | st.floats(-1e9, 1e9), min_size=1, max_size=6), st.integers())
def test_a_step_writes_its_values_and_keeps_each_number_of_its_type(values, seed):
    tree = Tree({"a.py": repr(values).encode()})
    literals = literals_of(tree, Bounds(tree))

    moved = step(literals, random.Random(seed))

    written = ast.literal_eval(rewritten(tree, moved).text("a.py"))
    assert written == [moved.get(each, each.value) for each in literals]
    assert list(map(type, written)) == list(map(type, values))


def test_an_evaluator_travels_with_what_it_names_and_nothing_else(tmp_path):
    files = {
        "evaluator.py": b'"""See config.yaml"""\nimport helper\nopen(f"{here}/case_{n}.txt")',
        "helper.py": b'from pathlib import Path\nPath(__file__).parent / "data"',
        "case_1.txt": b"",
        "data/deep/x.bin": b"",
    }
    Tree(files | dict.fromkeys(["config.yaml", "key.txt", ".env", "other.py"], b"")).write(tmp_path)

    assert evaluator_tree(tmp_path / "evaluator.py", SEED, [])[1].files.keys() == files.keys()
