"""What a node agrees to run, and how code and files travel."""

import shutil
from pathlib import Path

import pytest
import tomli_w

import explore_cluster
from explore_cluster.version import VERSION
from tests.support.lab import items
from tests.support.operating import Operator, new_fleet
from tests.support.waiting import wait_for

PROBE = """
import os, time
from pathlib import Path

import neighbour

class Probe:
    def __init__(self, queue, gate="/"):
        self.queue, self.gate = queue, Path(gate)

    def list_seed_items(self):
        return [{"item_id": f"i{n}", "family": f"f{n}", "queue": self.queue} for n in range(4)]

    def execute(self, item, *, run_root):
        while not self.gate.exists():
            time.sleep(0.01)
        (run_root / "copy.bin").write_bytes(Path("data/words.txt").read_bytes() * 100_000)
        return {
            "observation_keys": [neighbour.EDITION, Path("data/words.txt").read_text()],
            "artifacts": {"copy": "copy.bin"},
            "folder": os.getcwd(),
        }
"""
TRIPWIRE = """
from pathlib import Path

Path(__file__).with_name("imported").touch()

class Tripwire:
    def list_seed_items(self):
        return [{"item_id": "only", "queue": "strict"}]

    def execute(self, item):
        return {}
"""


def write_probe(lab, folder, queue, *, edition="first", requirements=(), **options):
    lab.write(f"{folder}/probe.py", PROBE)
    lab.write(f"{folder}/neighbour.py", f"EDITION = {edition!r}")
    lab.write(f"{folder}/data/words.txt", f"{edition} words")
    experiment = {
        "adapter": "probe:Probe",
        "adapter_options": {"queue": queue} | options,
        "code": {"include": ["data/*.txt"], "requirements": list(requirements)},
        "arms": {"main": {"planner": "sweep", "budget_minutes": 60, "max_epochs": 1}},
    }
    return lab.write(f"{folder}/experiment.toml", tomli_w.dumps(experiment))


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    """Each node is alone on the queue of its name. `open` has an empty folder."""
    with new_fleet(tmp_path_factory.mktemp("fleet")) as fleet:
        empty, packages, own = (fleet.folder / name for name in ("empty", "packages", "own"))
        empty.mkdir()
        packages.mkdir()
        write_probe(fleet, "own", "strict")
        fleet.write("own/tripwire.py", TRIPWIRE)
        fleet.start_node(
            *("open", "--queue", "open", "--accept-code"),
            slots=2,
            allow=None,
            folder=empty,
            environment={"PYTHONPATH": str(packages)},
        )
        fleet.start_node(
            *("strict", "--queue", "strict", "--allow", "scripted:Scripted"),
            allow="probe:Probe",
            folder=own,
        )
        fleet.wait_for_node("open")
        fleet.wait_for_node("strict")
        yield fleet


@pytest.fixture
def operator(fleet, lab):
    with Operator(lab, fleet.server.url) as operator:
        yield operator


def refusal(operator, node):
    (why,) = wait_for(lambda: operator.node(node).refuses, f"{node} to refuse").values()
    return why


def test_a_node_that_accepts_code_gets_the_files_and_sends_back_artifacts(fleet, lab, operator):
    records = operator.run(write_probe(lab, "mine", "open"))

    assert len(records) == 4
    for record in records:
        assert record["observation_keys"] == ["first", "first words"]
        assert Path(record["folder"]).is_relative_to(fleet.folder / "state")
    kept = lab.folder / "run" / records[-1]["artifacts"]["copy"]
    assert kept.read_bytes() == b"first words" * 100_000
    wait_for(lambda: not Path(records[0]["folder"]).exists(), "the node to drop the run's files")


def test_a_node_runs_its_own_copy_of_code_that_its_owner_allowed(fleet, lab, operator):
    records = operator.run(write_probe(lab, "mine", "strict"))

    assert {record["folder"] for record in records} == {str(fleet.folder / "own")}


def test_two_runs_with_different_versions_of_one_module_do_not_mix(lab, operator):
    gate = lab.folder / "gate"
    results = {
        edition: operator.start_run(
            write_probe(lab, edition, "open", edition=edition, gate=str(gate)), f"run-{edition}"
        )
        for edition in ("old", "new")
    }
    wait_for(lambda: sum(q.waiting + q.running for q in operator.status().queues) == 8, "both runs")
    gate.touch()

    for edition, result in results.items():
        seen = [record["observation_keys"] for record in result().records()]
        assert seen == 4 * [[edition, f"{edition} words"]]


def test_a_node_whose_copy_differs_gets_no_work_and_status_names_the_files(lab, operator):
    operator.start_run(write_probe(lab, "mine", "strict", edition="second"))

    operator.wait_for_reason("differs from the run's: neighbour.py, data/words.txt")

    status = lab.cli("status", "run").stdout
    assert "Node strict takes no work from" in status
    assert "differs from the run's: neighbour.py, data/words.txt" in status
    assert lab.records() == []


def test_a_node_without_the_code_gets_no_work(lab, operator):
    lab.experiment(items(1, queue="strict"))
    operator.start_run()

    assert refusal(operator, "strict").startswith("it lacks the code: there is no module scripted")
    operator.wait_for_reason("node strict: it lacks the code")
    assert lab.trace.starts() == []


def test_a_node_gets_no_work_until_it_has_the_runs_requirements(fleet, lab, operator):
    def install(version):
        about = f"Metadata-Version: 2.1\nName: lab-driver\nVersion: {version}\n"
        fleet.write("packages/lab_driver-0.dist-info/METADATA", about)

    install("1.9")
    result = operator.start_run(write_probe(lab, "mine", "open", requirements=["lab-driver>=2"]))

    assert refusal(operator, "open").startswith("it lacks the requirement lab-driver>=2 (has 1.9)")
    assert "it lacks the requirement lab-driver>=2" in operator.wait_for_reason("queue open")
    assert operator.node("open").busy == 0
    install("2.0")
    assert [record["attempt"] for record in result().records()] == 4 * [1]


def test_a_node_never_imports_an_adapter_that_it_does_not_allow(fleet, lab, operator):
    lab.write("tripwire.py", TRIPWIRE)
    lab.experiment([], adapter="tripwire:Tripwire", adapter_options={})
    operator.start_run()

    operator.wait_for_reason("node strict: it does not allow tripwire:Tripwire")
    operator.run(write_probe(lab, "mine", "strict"), "allowed")

    assert (lab.folder / "imported").exists()  # by the coordinator, so the tripwire works
    assert not (fleet.folder / "own/imported").exists()


def test_a_node_of_an_incompatible_version_is_refused_by_name(lab, operator):
    release = lab.folder / "release"
    shutil.copytree(Path(explore_cluster.__file__).parent, release / "explore_cluster")
    lab.write("release/explore_cluster/version.py", 'VERSION = "99.0.0"')

    node = lab.start_node("newcomer", environment={"PYTHONPATH": str(release)}).finish(2)

    assert "node newcomer runs Explore Cluster 99.0.0, but the fleet at" in node.stderr
    assert f"runs {VERSION.rpartition('.')[0]}.x" in node.stderr
    assert operator.node("newcomer") is None
