"""Data and packages reach the nodes that have work for them."""

import random
import signal
import zipfile

import pytest

from explore_cluster import InputError, load_run, run_arms
from explore_cluster.kinds.arms.definition import ArmsDefinition
from explore_cluster.runs import data as run_data
from tests.support.inspecting import contents
from tests.support.waiting import wait_for


def start_node(lab, name, *words, **options):
    own_cache = {"EXPLORE_CLUSTER_CACHE_DIR": str(lab.folder / f"cache-{name}")}
    environment = own_cache | options.pop("environment", {})
    return lab.start_node(
        name, "--accept-code", *words, allow=None, environment=environment, **options
    )


def cached_bytes(lab, name):
    files = (lab.folder / f"cache-{name}").glob("data-*/files/**/*")
    return sum(each.stat().st_size for each in files if each.is_file())


@pytest.fixture
def corpus(lab):
    folder, rng = lab.folder / "corpus", random.Random(0)
    (folder / "deep/er").mkdir(parents=True)
    for name, size in {"big.bin": 60 * 2**20, "empty": 0, "deep/er/é ü.txt": 700_000}.items():
        (folder / name).write_bytes(rng.randbytes(size))
    lab.write("corpus/tool", "#!/bin/sh\n").chmod(0o755)
    return folder


def test_data_passes_a_small_redis_once_for_each_node_with_work_and_survives_kills(
    lab, inspect, corpus
):
    lab.use_server("--maxmemory", "24mb")
    table = lab.write("table.csv", "1,2\n")
    inspect([{}], data={"corpus": "corpus", "table": "table.csv"})
    first = start_node(lab, "a")
    start_node(lab, "idle", "--queue", "other")
    lab.wait_for_node("idle")

    running = lab.start_run()
    wait_for(lambda: cached_bytes(lab, "a") > 2**20 or running.process.poll() is not None, "data")
    running.signal(signal.SIGKILL)
    first.signal_all(signal.SIGKILL)
    start_node(lab, "a")
    lab.run()

    (record,) = lab.records()
    assert record["data"]["corpus"]["files"] == contents(corpus)
    assert record["data"]["table"]["files"] == contents(table)
    assert record["data"]["table"]["path"].endswith("/table.csv")
    assert "cache-a" in record["data"]["corpus"]["path"]
    assert cached_bytes(lab, "idle") == 0

    sent = lab.server.client.info("stats")["total_net_output_bytes"]
    assert sent < 90 * 2**20
    lab.run(run_dir="second")
    assert lab.server.client.info("stats")["total_net_output_bytes"] - sent < 5 * 2**20


def test_a_local_node_reads_data_in_place_and_changed_data_is_a_changed_experiment(lab, inspect):
    table = lab.write("tables/one.csv", "1,2\n")
    mounted = {"path": str(table.parent), "on_node": True}
    inspect([{}], data={"sent": "tables", "mounted": mounted})

    lab.run("--local-slots", 1)

    (record,) = lab.records()
    assert {each["path"] for each in record["data"].values()} == {str(table.parent)}
    assert not list((lab.folder / "cache").glob("data-*"))
    table.write_text("1,3\n")
    assert "data.sent has changed" in lab.run(status=2).stderr


def test_a_file_is_hashed_again_only_once_it_has_changed(tmp_path, inspect, monkeypatch):
    monkeypatch.setenv("EXPLORE_CLUSTER_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(run_data, "_SETTLED_NS", 0)
    hashed, real = [], run_data.sha256_of
    monkeypatch.setattr(run_data, "sha256_of", lambda path: hashed.append(path.name) or real(path))
    (tmp_path / "set").mkdir()
    for name in "ab":
        (tmp_path / "set" / name).write_text(name)
    definition = ArmsDefinition(inspect([{}], data={"set": "set"}))

    before = run_data.read_data(definition).identities
    assert run_data.read_data(definition).identities == before
    (tmp_path / "set/b").write_text("other")

    assert run_data.read_data(definition).identities != before
    assert hashed == ["a", "b", "b"]


@pytest.mark.parametrize(
    ("data", "said"),
    [
        ({"set": "nowhere"}, "data.set: .*nowhere: No such file"),
        ({"set": {"path": "here", "on_node": True}}, "whole path"),
        ({"a set": "x"}, "cannot name a variable"),
        ({"a-b": "x", "A_B": "y"}, "both be EXPLORE_DATA_A_B"),
    ],
)
def test_bad_data_is_refused_before_anything_is_made(tmp_path, inspect, data, said):
    with pytest.raises(InputError, match=said):
        run_arms(inspect([{}], data=data), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def write_wheel(folder, version):
    folder.mkdir(exist_ok=True)
    about = f"toy_package-{version}.dist-info"
    with zipfile.ZipFile(folder / f"toy_package-{version}-py3-none-any.whl", "w") as wheel:
        wheel.writestr("toy_package.py", f"VERSION = {version!r}")
        wheel.writestr(
            f"{about}/METADATA", f"Metadata-Version: 2.1\nName: toy-package\nVersion: {version}\n"
        )
        wheel.writestr(
            f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        wheel.writestr(f"{about}/RECORD", "toy_package.py,,\n")


@pytest.fixture
def index(lab):
    """The variables that give uv a package index of our own."""
    for version in ("1.0", "2.0"):
        write_wheel(lab.folder / "wheels", version)
    return {"UV_FIND_LINKS": str(lab.folder / "wheels"), "UV_OFFLINE": "1", "UV_NO_CONFIG": "1"}


@pytest.mark.slow
def test_a_node_installs_each_runs_own_versions_and_status_says_what_went_wrong(
    lab, inspect, index, tmp_path_factory
):
    lab.use_server()
    allowed, forbidden = tmp_path_factory.mktemp("allowed"), tmp_path_factory.mktemp("secret")
    (allowed / "link").symlink_to(forbidden)
    start_node(lab, "installs", "--install", "--data", allowed, slots=2, environment=index)
    start_node(lab, "bare")
    fields = {
        name: {"code": {"requirements": [f"toy-package=={version}"]}}
        for name, version in {"one": "1.0", "two": "2.0", "absent": "3.0"}.items()
    }
    fields["escapes"] = {"data": {"x": {"path": str(allowed / "link"), "on_node": True}}}
    runs = {}
    for name, own in fields.items():
        inspect([{"package": "toy_package"}], name, **own)
        runs[name] = lab.start_run(run_dir=name, file=f"{name}.toml")

    for name, version in {"one": "1.0", "two": "2.0"}.items():
        runs[name].finish()
        (record,) = lab.records(name)
        assert (record["version"], record["node"]) == (version, "installs")
        assert "data" not in record["context"]
        (software,) = load_run(lab.folder / name).nodes
        assert (software.node, software.packages) == ("installs", {"toy-package": version})

    runs["absent"].wait_to_say("there is no version of toy-package==3.0")
    runs["escapes"].wait_to_say(
        f"node installs: it does not allow data.x; for that it needs --data {forbidden}"
    )
    status = lab.cli("status").stdout
    assert "uv could not install the requirements" in status
    assert "run: pip install toy-package==3.0, or start it with --install" in status


def test_install_serves_a_local_run_whose_adapter_imports_the_package(lab, inspect, index):
    inspect([{"package": "toy_package"}], code={"requirements": ["toy-package<2"]})
    adapter = lab.folder / "inspecting.py"
    adapter.write_text(adapter.read_text() + "import toy_package\n")

    lab.run("--install", "--local-slots", 1, environment=index)

    assert lab.records()[0]["version"] == "1.0"


def test_a_node_leaves_when_it_has_been_idle_but_not_while_it_has_work(lab, inspect):
    lab.use_server()
    inspect([{"sleep": 1}] * 4)
    running = lab.start_run()
    running.wait_to_say("no node can run")
    running.wait_to_say("no node is ready")

    node = start_node(lab, "brief", "--exit-when-idle", 3)

    running.finish()
    node.finish()
    assert [record["attempt"] for record in lab.records()] == [1] * 4
    assert lab.fleet().nodes == {}
