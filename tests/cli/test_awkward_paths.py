import json
import shutil

from tests.support.lab import items

SPEC = {"spec_id": "idée", "seed_family": "f0"}


def test_files_saved_on_windows_run_from_a_long_path_with_accents_spaces_and_signs(lab):
    arm = {"planner": "router", "variant_catalog": "mes idées.json"}
    texts = {
        "expérience 1.toml": lab.experiment(items(1), arm=arm).read_text(encoding="utf-8"),
        "mes idées.json": json.dumps({"specs": [SPEC]}, indent=1, ensure_ascii=False),
    }
    folder = lab.folder.joinpath(*["été 漢 [1] $x %20 'a' " + "x" * 150] * 6)
    folder.mkdir(parents=True)
    shutil.move(lab.folder / "scripted.py", folder)
    for name, text in texts.items():
        (folder / name).write_text(text, encoding="utf-8-sig", newline="\r\n")

    lab.run("--local-slots", 1, file=folder / "expérience 1.toml", run_dir=folder / "première")

    ran = [(r["item_id"], r["execution_status"]) for r in lab.records(folder / "première")]
    assert ran == [("i0", "ok"), ("idée", "ok")]
