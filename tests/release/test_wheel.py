"""What is installed, as opposed to what is in the checkout."""

import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tests.support.small_demo import SMALL_DEMO

ROOT = Path(__file__).parents[2]
PACKAGES = (ROOT / "explore_cluster", ROOT / "workers/explore_workers")


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall(folder / "site-packages")
    return folder / "site-packages"


def files_of(package):
    found = (path for path in package.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {path.relative_to(package) for path in found}


@pytest.mark.parametrize("package", PACKAGES, ids=lambda package: package.name)
def test_the_wheel_holds_every_file_of_a_package_and_says_that_it_is_typed(installed, package):
    assert files_of(installed / package.name) == files_of(package) >= {Path("py.typed")}


def test_the_demo_runs_from_the_wheel_and_writes_its_report(installed, lab):
    words = ["--local-slots=1", "--json", *(f"--set={each}" for each in SMALL_DEMO)]

    demo = lab.cli("demo", *words, environment={"PYTHONPATH": str(installed)})

    assert all(arm["novel_value_total"] and not arm["error_count"] for arm in demo.json["arms"])
    assert Path(demo.json["run_dir"], "report.html").is_relative_to(lab.folder / "runs")
    assert Path(demo.json["run_dir"], "report.html").exists()
    assert list(installed.glob("explore_workers/adapter/__pycache__/handler.*")), "ran elsewhere"


def test_the_redis_client_that_crashes_every_local_node_is_not_allowed():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    (client,) = (each for each in map(Requirement, project["dependencies"]) if each.name == "redis")

    assert list(client.specifier.filter(["8.0.0", "8.0.1"])) == ["8.0.1"]
