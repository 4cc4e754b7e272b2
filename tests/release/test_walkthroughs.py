"""The docs' first steps, typed into a real shell. Only their budgets are made smaller."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from explore_cluster import load_run
from tests.release import pages
from tests.support.small_demo import SMALL_DEMO
from tests.support.waiting import PATIENCE_SECONDS

PRELUDE = """
set -e
pip() { :; }
explore-cluster() {
  case $1 in run | optimize | episodes) set -- "$@" --local-slots 1 $SMALLER ;; esac
  command explore-cluster "$@"
}
"""


@pytest.fixture
def shell(lab):
    def run(script, *smaller):
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        environment = {"PATH": path, "SMALLER": " ".join(f"--set {each}" for each in smaller)}
        done = subprocess.run(
            ["bash", "-c", PRELUDE + script],
            cwd=lab.folder,
            env=lab.environment | environment,
            capture_output=True,
            text=True,
            timeout=3 * PATIENCE_SECONDS,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def script_with(page, words):
    return next(script for script in pages.scripts(page) if words in script)


def test_the_readme_goes_from_a_copied_example_to_its_report(lab, shell):
    shell(script_with("README.md", "init parsers"), *SMALL_DEMO)

    (report,) = lab.folder.rglob("report.html")
    assert all(arm.novel_value_total for arm in load_run(report.parent).arms)


def test_the_search_page_goes_from_a_copied_example_to_its_champion(lab, shell):
    shell(script_with("docs/optimize.md", "init packing"), "iterations=0", "final_attempts=1")

    assert (lab.folder / "mine/champion/packing.py").exists()


@pytest.mark.slow
def test_the_episodes_page_picks_and_places(lab, shell):
    lab.write("episodes.toml", pages.blocks("docs/episodes.md", "toml")[0])

    shell(script_with("docs/episodes.md", "report"), "seeds=[0]", "robot.options.cameras=[]")

    (report,) = lab.folder.rglob("report.html")
    assert [episode.success for episode in load_run(report.parent).episodes] == [True]


def test_the_sandbox_page_prints_what_it_says(capsys):
    example = pages.blocks("docs/sandbox.md", "python")[0]

    exec(example, {})

    assert capsys.readouterr().out.split() == example.rpartition("#")[2].split()


def test_bash_completes_commands_and_options(shell):
    ask = """
    unset -f explore-cluster
    eval "$(_EXPLORE_CLUSTER_COMPLETE=source_bash explore-cluster)"
    function=$(complete -p explore-cluster | sed 's/.*-F //; s/ .*//')
    tab() { COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)); $function "$1"; echo "${COMPREPLY[@]}"; }
    tab explore-cluster un
    tab explore-cluster crews replay --fi
    """

    assert shell(ask).splitlines() == ["unpause undrain", "--fingerprints"]
