"""Which files and modes travel with a seed, an evaluator and a command's edit."""

import hashlib
import json
import os

import pytest

from explore_cluster import InputError
from explore_cluster.kinds.search.advice import with_remedy
from explore_cluster.kinds.search.bounds import Bounds
from explore_cluster.kinds.search.candidate_store import CandidateStore
from explore_cluster.kinds.search.definition import SearchDefinition
from explore_cluster.kinds.search.proposal_pool import ProposerSetup
from explore_cluster.kinds.search.proposers.request import ProposalResult
from explore_cluster.kinds.search.proposers.scratch import read_edit
from explore_cluster.kinds.search.trees import BadTree, Tree
from explore_cluster.runs.storage.directory import RunDirectory
from tests.support.searching import Workshop

TREE = Tree({"go.sh": b"echo 1", "lib/main.py": b"x = 1", "run.log": b"old"}, ["go.sh"])
OPENEVOLVE = {"kind": "openevolve", "evaluator": "evaluator.py"}


def test_a_mode_survives_an_edit_and_the_disk(tmp_path):
    TREE.changed({"go.sh": b"echo 2", "new.sh": b""}).write(tmp_path)

    assert os.access(tmp_path / "go.sh", os.X_OK)
    assert Tree.read(tmp_path).executable == {"go.sh"}


def test_a_change_of_mode_is_an_edit_and_a_tree_without_modes_keeps_its_released_hash():
    plain = TREE.without_modes()

    released = hashlib.sha256(json.dumps(sorted(plain.hashes.items())).encode()).hexdigest()
    assert plain.sha256 == released != TREE.sha256
    with pytest.raises(BadTree, match=r"go\.sh is not among"):
        Bounds(TREE, ["lib"]).check(plain)


def test_a_run_directory_that_lost_its_modes_still_gives_them(tmp_path):
    shelf = CandidateStore(RunDirectory(tmp_path), "candidates")
    proposer = ProposerSetup("fixed", lambda request: ProposalResult(TREE), Bounds(TREE))
    shelf.put(proposer.proposal_of(ProposalResult(TREE), 0), TREE)
    shelf.path(0, "source/go.sh").chmod(0o644)

    assert shelf.tree(0).sha256 == shelf.proposal(0).tree_sha256 == TREE.sha256


def test_scratch_files_are_no_part_of_an_edit(tmp_path):
    edited = TREE.changed({"lib/main.py": b"x = 2", "lib/new.py": b""})
    scratch = [".aider.tags/db", "lib/.aider.md", ".pytest_cache/v", "env/pyvenv.cfg", "go.sh~"]
    edited.changed(dict.fromkeys([*scratch, "run.log", "lib/a.log"], b"new")).write(tmp_path)
    (tmp_path / ".aider.link").symlink_to("go.sh")
    with (tmp_path / "huge.log").open("wb") as file:
        file.truncate(2**29)

    assert read_edit(tmp_path, TREE, [".aider*", "*.log"]).sha256 == edited.sha256


def test_a_pattern_with_a_leading_slash_ignores_only_at_the_top(tmp_path):
    TREE.changed({"notes/a": b"", "lib/notes/a": b""}).write(tmp_path)

    assert TREE.differences(read_edit(tmp_path, TREE, ["/notes/"])) == ["lib/notes/a"]


def test_an_evaluator_takes_a_large_data_set_through_links(tmp_path):
    shop = Workshop(tmp_path)
    shop.write("evaluator.py", "open('data/x')")
    shop.write("store/deep/tool.sh", "").chmod(0o755)
    shop.write("store/large.bin", "0" * 9 * 2**20)
    shop.write("more/.DS_Store", "")
    shop.write("more/a", "")
    (tmp_path / "data").mkdir()
    for name, target in {"all": "../store", "loop": ".", "up": "..", "broken": "none"}.items():
        (tmp_path / "data" / name).symlink_to(target)

    file = shop.experiment(scorer=OPENEVOLVE, code={"include": ["more"]})

    sent = SearchDefinition(file).grid.scoring.files
    assert [*sent.files] == [
        "data/all/deep/tool.sh",
        "data/all/large.bin",
        "evaluator.py",
        "more/a",
    ]
    assert sent.executable == {"data/all/deep/tool.sh"}


def test_included_files_keep_their_place_relative_to_an_evaluator_in_a_subfolder(tmp_path):
    shop = Workshop(tmp_path)
    shop.write("eval/evaluator.py", "import helper")
    shop.write("eval/helper.py", "")
    shop.write("data/a", "")
    scorer = OPENEVOLVE | {"evaluator": "eval/evaluator.py"}

    scoring = SearchDefinition(
        shop.experiment(scorer=scorer, code={"include": ["data"]})
    ).grid.scoring

    assert [*scoring.files.files] == ["data/a", "eval/evaluator.py", "eval/helper.py"]
    assert json.loads(scoring.settings)["evaluator"] == "eval/evaluator.py"


@pytest.mark.parametrize(("size", "complaint"), [(2**29, "256 MiB"), (2**24, "scorer.disk_mib")])
def test_data_past_a_limit_is_refused_by_that_limits_name(tmp_path, size, complaint):
    shop = Workshop(tmp_path)
    shop.write("evaluator.py", "open('train.bin')")
    with (tmp_path / "train.bin").open("wb") as file:
        file.truncate(size)

    with pytest.raises(InputError, match=complaint):
        SearchDefinition(shop.experiment(scorer=OPENEVOLVE | {"disk_mib": 16}))


@pytest.mark.parametrize(
    ("error", "may_be_unsent"),
    [
        ("FileNotFoundError: [Errno 2] No such file or directory: 'a.csv'", True),
        ("ModuleNotFoundError: No module named 'helper'", True),
        ("FileNotFoundError: a.txt not found.", True),
        ("ZeroDivisionError: division by zero", False),
        ("models.main: 404, model not found", False),
    ],
)
def test_only_an_error_about_a_missing_file_names_code_include(error, may_be_unsent):
    assert ("code.include" in with_remedy(error)) == may_be_unsent
