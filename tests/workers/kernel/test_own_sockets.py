"""Sockets, shared memory and file times stay inside. Every target is one that the test made."""

import os
import secrets
import socket
from multiprocessing.shared_memory import SharedMemory
from pathlib import Path

import pytest

from explore_workers.kernel import Kernel, KernelDied, Limits

PRELUDE = """
import os, socket
from multiprocessing.shared_memory import SharedMemory
unix = lambda: socket.socket(socket.AF_UNIX)
"""
# Each succeeds where nothing confines it. The package's folder is one that the program may read.
REACHES = [
    "unix().connect('{package}/listener')",
    "os.symlink('{package}/listener', 'a'); unix().connect('a')",
    "os.symlink('{package}', 'b'); unix().connect(os.getcwd() + '/b/listener')",
    "unix().connect('/proc/self/fd/%d' % os.open('{package}/listener', os.O_PATH))",
    "unix().bind('{package}/new')",
    "os.symlink('{package}', 'c'); unix().bind('c/newer')",
    "unix().bind('\\x00{name}')",
    "unix().bind('')",
    "socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)",
    "os.utime('{package}/__init__.py', (0, 0))",
    "os.utime(os.open('{package}/__init__.py', os.O_RDONLY), (0, 0))",
    "os.symlink('{package}/__init__.py', 'd'); os.utime('d', (0, 0))",
    "os.truncate('{package}/__init__.py', 0)",
    "os.sched_setaffinity({pid}, {cores})",
    "os.open('/dev/shm/{name}', os.O_RDWR | os.O_NOFOLLOW)",
    "open('/dev/shm/{name}')",
    "os.open('/dev/shm/../..{package}/made', os.O_CREAT | os.O_EXCL)",
    "os.unlink('/dev/shm/{name}')",
]


@pytest.mark.parametrize("mode", ["none", "bubblewrap", "landlock"])
def test_only_an_unconfined_program_reaches_the_canaries(mode, monkeypatch, tmp_path_factory):
    name = f"canary_{secrets.token_hex(4)}"
    package = tmp_path_factory.mktemp("c") / name
    package.mkdir()
    (package / "__init__.py").touch()
    monkeypatch.syspath_prepend(package.parent)
    monkeypatch.chdir(package)
    monkeypatch.setenv("EXPLORE_CLUSTER_SANDBOX", mode)
    shared = Path("/dev/shm", name)
    shared.touch()
    try:
        with (
            socket.create_server("listener", family=socket.AF_UNIX),
            Kernel(packages=[name], keep_spare=False) as kernel,
        ):
            kernel.run(PRELUDE)
            facts = {"pid": os.getpid(), "cores": os.sched_getaffinity(0)}
            cells = {code: code.format(package=package, name=name, **facts) for code in REACHES}
            reached = [code for code in REACHES if kernel.run(cells[code]).status == "ok"]
    finally:
        shared.unlink(missing_ok=True)
    assert reached == (REACHES if mode == "none" else [])


@pytest.mark.parametrize("mode", ["bubblewrap", "landlock"])
def test_shared_memory_is_private_and_counts_as_files(mode, monkeypatch):
    name = f"canary_{secrets.token_hex(4)}"
    monkeypatch.setenv("EXPLORE_CLUSTER_SANDBOX", mode)
    with Kernel(limits=Limits(disk_mib=1), keep_spare=False) as kernel:
        assert not kernel.run(f"{PRELUDE}kept = SharedMemory('{name}', True, 8)").error
        with pytest.raises(FileNotFoundError):
            SharedMemory(name)
        with pytest.raises(KernelDied, match="disk_mib"):
            kernel.run(f"""
for n in range(2000): os.close(os.open(f'/dev/shm/{name}{{n}}', os.O_CREAT | os.O_EXCL))
import time; time.sleep(60)""")
