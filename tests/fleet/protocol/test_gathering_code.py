import pytest

from explore_cluster.base.errors import InputError
from explore_cluster.fleet.protocol.code import MAX_MIB, gather, unmet_requirements


@pytest.fixture
def folder(tmp_path):
    files = {
        "mine.py": "import json, pytest\n\ndef later():\n    from tools import saw\n",
        "tools/saw.py": "import blade",
        "blade.py": "raise SystemExit('never imported')",
        "unrelated.py": "",
        "data/a [1].txt": "a",
        "data/deep/b.bin": "b",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    return tmp_path


def code_of(folder, *include):
    return gather(folder, {"adapter": "mine:Mine"}, include, []).code


def test_a_runs_code_is_its_module_and_the_neighbours_that_it_imports(folder):
    assert sorted(code_of(folder).files) == ["blade.py", "mine.py", "tools/saw.py"]


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("data/*.txt", ["data/a [1].txt"]),
        ("./data/a [1].txt", ["data/a [1].txt"]),
        ("data/", ["data/a [1].txt", "data/deep/b.bin"]),
        ("**/*.bin", ["data/deep/b.bin"]),
    ],
)
def test_include_takes_a_pattern_a_file_or_a_folder(folder, pattern, names):
    assert sorted(code_of(folder, pattern).included) == names


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [("../*", "inside"), ("/data", "inside"), (".", "inside"), ("*.csv", "matches no file")],
)
def test_an_include_that_leaves_the_folder_or_finds_nothing_is_refused(folder, pattern, cause):
    with pytest.raises(InputError, match=cause):
        code_of(folder, pattern)


def test_files_past_the_limit_are_refused(folder):
    with (folder / "huge").open("wb") as file:
        file.truncate(MAX_MIB * 2**20)

    with pytest.raises(InputError, match=r"name large data in \[data\]"):
        code_of(folder, "huge")


def test_a_requirement_is_unmet_if_it_applies_here_and_is_absent_or_of_another_version():
    wanted = ["PyTest>=1", "pytest<1", "no-such-thing", "absent; python_version < '3'"]

    assert unmet_requirements(wanted) == (
        f"pytest<1 (has {pytest.__version__}), no-such-thing (not installed); "
        "run: pip install 'pytest<1' no-such-thing"
    )


def test_an_included_folder_brings_its_linked_subfolders_but_follows_no_loop(tmp_path):
    for name in ("work/data", "elsewhere"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "elsewhere/table.csv").write_text("1,2")
    (tmp_path / "work/data/linked").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "work/data/loop").symlink_to(tmp_path / "work")

    bundle = gather(tmp_path / "work", {}, ["data"], [])

    assert bundle.contents == {"data/linked/table.csv": b"1,2"}


def test_the_remedy_names_an_extra_once_and_says_where_to_run_it(monkeypatch):
    monkeypatch.setattr("sys.path", [])

    said = unmet_requirements(["gymnasium", "metaworld", "other>=2"])

    assert said.endswith("in a copy of Explore Cluster, run: pip install '.[robot]' 'other>=2'")
