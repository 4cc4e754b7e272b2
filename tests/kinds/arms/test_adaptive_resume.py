"""An adaptive arm plans from its checkpoint, so neither slots nor crashes change what it draws."""

import shutil

import pytest
import tomli_w

from tests.support import families

WORKLOAD = {"count": 6, "rich": 1, "late_epoch": 6, "luck": 0.7, "follow_ups": True}


def write_experiment(lab, **options):
    shutil.copy(families.__file__, lab.folder)
    arm = {"planner": "adaptive", "budget_minutes": 60, "max_epochs": 14, "archive_size": 10}
    fields = {"adapter": "families:Families", "adapter_options": WORKLOAD}
    fields |= {"serialize_families": False, "arms": {"main": arm | options}}
    return lab.write("experiment.toml", tomli_w.dumps(fields))


@pytest.mark.parametrize("in_flight", [1, 3])
def test_interrupts_and_more_slots_change_no_record(lab, fleet, in_flight):
    def interrupt(boundary):
        if boundary.epoch in (1, 4, 9):
            raise KeyboardInterrupt

    fleet.run(write_experiment(lab, epochs_in_flight=in_flight, worker_count=1), "undisturbed")

    experiment = write_experiment(lab, epochs_in_flight=in_flight)
    for _ in range(3):
        with pytest.raises(KeyboardInterrupt):
            fleet.run(experiment, on_boundary=interrupt)
    assert fleet.run(experiment).status == "passed"

    assert lab.outcome() == lab.outcome("undisturbed")
    assert sum(record["item_id"].startswith("follow-up:") for record in lab.records()) > 20
