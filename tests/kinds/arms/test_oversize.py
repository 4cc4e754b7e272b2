ADAPTER = """
import os

class Large:
    def list_seed_items(self):
        return [{"item_id": name} for name in ("artifact", "records", "fits")]

    def execute(self, item, *, run_root):
        if item["item_id"] == "artifact":
            (run_root / "film").touch()
            os.truncate(run_root / "film", 256 * 2**20 + 1)
            return {"artifacts": {"film": "film"}}
        return [{"log": "x" * 7 * 2**20}] * (5 if item["item_id"] == "records" else 1)
"""


def test_a_unit_over_a_size_limit_is_one_error_record_and_the_run_goes_on(fleet, lab):
    lab.write("large.py", ADAPTER)

    result = fleet.run(lab.experiment([], adapter="large:Large", adapter_options={}))

    artifact, records, fits = result.records()
    assert "film cannot be kept" in artifact["adapter_error"]["message"]
    assert "256 MiB" in artifact["adapter_error"]["message"]
    assert "limit of 32 MiB" in records["adapter_error"]["message"]
    assert len(fits["log"]) == 7 * 2**20
