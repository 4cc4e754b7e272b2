import json
import shutil
from pathlib import Path

import explore_cluster
from tests.support import squares


def test_a_fourth_kind_of_run_takes_one_folder_and_one_line(lab):
    package = lab.folder / "checkout/explore_cluster"
    shutil.copytree(Path(explore_cluster.__file__).parent, package)
    shutil.copytree(Path(squares.__file__).parent, package / "kinds/squares")
    registry = package / "runs/registry.py"
    registry.write_text(registry.read_text().replace('"episodes"]', '"episodes", "squares"]'))
    lab.environment["PYTHONPATH"] = str(package.parent)
    lab.write("squares.toml", "numbers = [1, 2, 3]")

    ran = lab.cli("square", "squares.toml", "--offset", 1, "--run-dir", "run", "--json")

    assert (ran.json["kind"], ran.json["status"], ran.json["total"]) == ("squares", "passed", 29)
    rows = map(json.loads, lab.cli("export", "run").stdout.splitlines())
    assert [row["square"] for row in rows] == [4, 9, 16]
    assert "The squares are whole." in lab.cli("verify", "run").stdout
    assert lab.cli("report", "run", "--json").json["verdict"] == "The squares add up to 29."
    assert lab.cli("schema", "squares").json["required"] == ["numbers"]
