import json
import shutil
import signal
from dataclasses import asdict
from pathlib import Path

import pytest
import tomli_w

from tests.support import tables
from tests.support.waiting import wait_for

CASES = sorted(Path(__file__).with_name("conformance").glob("*.json"))


@pytest.fixture(params=CASES, ids=lambda path: path.stem)
def case(request):
    return json.loads(request.param.read_text(encoding="utf-8"))


def write_experiment(lab, case, arms, **options):
    table = case["table"]
    shutil.copy(tables.__file__, lab.folder)
    arm = case["arm"] | {"budget_minutes": 60}
    if "catalog" in table:
        lab.write("catalog.json", json.dumps({"specs": table["catalog"]}))
        arm["variant_catalog"] = "catalog.json"
    fields = {
        "adapter": "tables:Episodes" if table.get("episodes") else "tables:Items",
        "adapter_options": {"table": json.dumps(table)} | options,
        "arms": {name: arm | own for name, own in arms.items()},
    }
    return lab.write("experiment.toml", tomli_w.dumps(fields))


def assert_conforms(result, expected):
    assert result.status == "passed", result.error
    for arm in result.arms:
        records, gains = ([[] for _ in range(arm.epoch_count)] for _ in range(2))
        for record in result.records():
            if record["arm_key"] == arm.arm_key:
                error = record.get("adapter_error", {}).get("type")
                records[record["epoch"] - 1].append(
                    [record["item_id"], record["novel_value"], error]
                )
        for choice in arm.variants:
            gains[choice.epoch - 1].append([choice.spec_id, choice.gain])
        assert records == expected["records"]
        assert gains == expected["variant_gains"]
        assert {name: getattr(arm, name) for name in expected["totals"]} == expected["totals"]
        metrics = asdict(arm.execution_metrics)
        assert metrics == pytest.approx(expected["execution_metrics"], abs=0.01)


def test_a_case_gives_its_results_on_one_slot_and_on_four(fleet, lab, case):
    arms = {"one": {"worker_count": 1}, "four": {"worker_count": 4}}

    result = fleet.run(write_experiment(lab, case, arms))

    assert [arm.arm_key for arm in result.arms] == ["one", "four"]
    assert_conforms(result, case["expected"])


def test_a_case_gives_its_results_after_a_kill_in_mid_epoch(fleet, lab, case):
    experiment = write_experiment(lab, case, {"main": {}}, hold=str(lab.folder))
    coordinator = lab.start_run("--redis", fleet.url)
    wait_for((lab.folder / "held").exists, lambda: coordinator.stderr)
    coordinator.signal(signal.SIGKILL)
    coordinator.finish(-signal.SIGKILL)
    (lab.folder / "let-go").touch()

    assert_conforms(fleet.run(experiment), case["expected"])
