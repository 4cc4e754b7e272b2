"""What a sandbox gets of its run's data, GPUs and environment. Plain files stand in for devices."""

import os
import subprocess
import sys

import pytest

from explore_cluster.fleet.protocol.data import data_variables
from explore_cluster.fleet.protocol.environments import activated, site_packages
from explore_workers.kernel import Kernel, gpus

NVIDIA_SMI = """#!/bin/sh
echo '<log><gpu><uuid>GPU-aaaa</uuid><minor_number>3</minor_number></gpu>
<gpu><uuid>GPU-bbbb</uuid><minor_number>0</minor_number></gpu></log>'
"""
AS_THE_DRIVER_STARTS = """
import os, socket, threading
with open(f"/proc/self/task/{threading.get_native_id()}/comm", "w") as name: name.write("cuda")
assert "python" in open("/proc/self/maps").read()
listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
listener.bind(f"\\0cuda-uvmfd-1-{os.getpid()}\\0"); listener.listen()
os.memfd_create("cuda")
"""


@pytest.fixture(autouse=True, params=["bubblewrap", "landlock"])
def _mode(request, monkeypatch):
    monkeypatch.setenv("EXPLORE_CLUSTER_SANDBOX", request.param)


def test_data_is_readable_and_nothing_beside_or_above_it_is(tmp_path, monkeypatch):
    (tmp_path / "corpus").mkdir()
    for name in ("corpus/text", "table.csv", "secret"):
        (tmp_path / name).write_text(name)
    (tmp_path / "corpus/out").symlink_to(tmp_path / "secret")
    (tmp_path / "link").symlink_to("corpus")
    paths = {"corpus": tmp_path / "link", "my-table": tmp_path / "table.csv"}
    for name, value in data_variables(paths).items():
        monkeypatch.setenv(name, value)

    with Kernel(keep_spare=False) as kernel:
        kernel.run(
            "import os; c, t = map(os.getenv, ['EXPLORE_DATA_CORPUS', 'EXPLORE_DATA_MY_TABLE'])"
        )
        assert kernel.run("print(open(c + '/text').read(), open(t).read())").stdout == (
            "corpus/text table.csv\n"
        )
        for path in ("c + '/out'", "c + '/../secret'", "c + '/new', 'w'", "t, 'a'"):
            assert kernel.run(f"open({path})").status == "error", path
        assert "secret" not in kernel.run("print(os.listdir(c + '/..'))").stdout


@pytest.fixture
def devices(tmp_path, monkeypatch):
    for name in ("nvidia0", "nvidia3", "nvidiactl", "nvidia-uvm"):
        (tmp_path / name).touch()
    (tmp_path / "nvidia-smi").write_text(NVIDIA_SMI)
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.setattr(gpus, "_DEVICES", tmp_path)
    gpus.access_to.cache_clear()
    return tmp_path


@pytest.mark.parametrize(
    ("granted", "visible", "opened"),
    [
        ("", "None", []),
        ("7", "7", []),
        ("0", "GPU-aaaa", ["nvidia3", "nvidiactl", "nvidia-uvm"]),
        ("GPU-bb", "GPU-bbbb", ["nvidia0", "nvidiactl", "nvidia-uvm"]),
    ],
)
def test_a_sandbox_has_only_the_gpus_that_were_granted(
    devices, monkeypatch, granted, visible, opened
):
    monkeypatch.setenv("EXPLORE_CLUSTER_GRANTED_GPUS", granted)
    names = ("nvidia0", "nvidia3", "nvidiactl", "nvidia-uvm")
    child = f"import subprocess as s; s.run(['python', '-c', {AS_THE_DRIVER_STARTS!r}], check=True)"

    with Kernel(keep_spare=False) as kernel:
        seen = kernel.run("import os; print(os.getenv('CUDA_VISIBLE_DEVICES'))").stdout
        opens = [n for n in names if not kernel.run(f"os.open('{devices / n}', os.O_RDWR)").error]
        start = kernel.run(child)

    assert (seen, opens) == (f"{visible}\n", opened)
    assert (start.status == "ok") == bool(opened), start.stdout


def test_a_sandbox_imports_from_the_runs_environment_first(tmp_path):
    site_packages(tmp_path).mkdir(parents=True)
    (site_packages(tmp_path) / "numpy.py").write_text("__version__ = 'its own'")
    owner = (
        "from explore_workers.kernel import Kernel\n"
        "print(Kernel().run('import numpy, pydantic; print(numpy.__version__)').stdout, end='')"
    )

    printed = subprocess.check_output(
        [sys.executable, "-c", owner], env=activated(tmp_path, dict(os.environ)), text=True
    )

    assert printed == "its own\n"
