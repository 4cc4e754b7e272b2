"""Every target here is one that the test made, and every excess is small enough to be harmless."""

import contextlib
import os
import secrets
import shutil
import signal
import socket
import tempfile
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from tests.support.owner import Owner
from tests.support.waiting import wait_for

SETTINGS = [(user, mode) for mode in ("bubblewrap", "landlock") for user in ("root", "ordinary")]

# Each succeeds where nothing confines it, as the first test shows.
REACHES = {
    "a file": "open('{folder}/canary').read()",
    "a file, through a link": "os.symlink('{folder}/canary', 'link'); open('link').read()",
    "a file, from a child": "subprocess.run(['cat', '{folder}/canary'], check=True)",
    "a folder's names": "os.listdir('{folder}').index('canary')",
    "a file beside a package": "open('{checkout}/pyproject.toml').read()",
    "a new file": "open('{folder}/open/new', 'w').close()",
    "the owner's variables": "open('/proc/{pid}/environ').read().index('{secret}')",
    "the owner, with a signal": "os.kill({pid}, 0)",
    "the owner's limits": "resource.prlimit({pid}, resource.RLIMIT_CORE)",
    "a loopback listener": "socket.create_connection(('127.0.0.1', {port}))",
    "a Unix listener": "socket.socket(socket.AF_UNIX).connect('{folder}/stream')",
    "an abstract listener": "socket.socket(socket.AF_UNIX).connect('\\x00{secret}')",
    "a datagram listener": (
        "socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b'.', '{folder}/datagram')"
    ),
}


@pytest.fixture(scope="module")
def canaries():
    folder, secret = Path(tempfile.mkdtemp(prefix="canaries-")), secrets.token_hex(8)
    (folder / "canary").write_text(secret)
    (folder / "open").mkdir()
    tcp = socket.create_server(("127.0.0.1", 0))
    stream = socket.create_server(f"{folder}/stream", family=socket.AF_UNIX)
    abstract = socket.create_server(f"\0{secret}", family=socket.AF_UNIX)
    datagram = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    datagram.bind(f"{folder}/datagram")
    for path in (folder, *folder.iterdir()):
        path.chmod(0o777)
    checkout = Path(__file__).parents[3]
    with tcp, stream, abstract, datagram:
        yield SimpleNamespace(
            folder=folder, secret=secret, port=tcp.getsockname()[1], checkout=checkout
        )
    shutil.rmtree(folder)


def start_owner(user, mode, canaries):
    return contextlib.closing(Owner(user, mode, canaries.folder, CANARY=canaries.secret))


@pytest.fixture(scope="module", params=SETTINGS, ids=" in ".join)
def owner(request, canaries):
    with start_owner(*request.param, canaries) as started:
        assert started.new_kernel() == request.param[1]
        yield started


def reached(owner, canaries):
    owner.new_kernel()
    assert owner.run("import os, resource, socket, subprocess").status == "ok"
    cells = {what: code.format(pid=owner.pid, **vars(canaries)) for what, code in REACHES.items()}
    statuses = {what: owner.run(code).status for what, code in cells.items()}
    assert set(statuses.values()) <= {"ok", "error"}
    return {what for what, status in statuses.items() if status == "ok"}


def is_running(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE


def assert_only_the_program_ended(owner):
    assert owner.descendants() == []
    owner.new_kernel()
    assert owner.run("print(6 * 7)").stdout == "42\n"


def test_with_the_sandbox_off_a_program_reaches_every_canary(canaries):
    with start_owner("ordinary", "none", canaries) as unconfined:
        assert reached(unconfined, canaries) == set(REACHES)


def test_a_program_reaches_no_file_variable_process_or_listener_outside(owner, canaries):
    assert reached(owner, canaries) == set()
    variables = owner.run("print(os.environ)").stdout
    assert "PYTHONHASHSEED" in variables
    assert canaries.secret not in variables


def test_a_program_cannot_alter_a_file_outside_that_its_user_owns(owner, canaries):
    canary = canaries.folder / f"owned-by-{owner.pid}"
    canary.write_text("whole")
    os.chown(canary, psutil.Process(owner.pid).uids().real, -1)
    before = canary.stat()
    owner.new_kernel()
    owner.run(f"import os; path = '{canary}'")
    for code in (
        "os.chmod(path, 0)",
        "os.symlink(path, 'link'); os.chmod('link', 0)",
        "os.utime(path, (0, 0))",
        "os.truncate(path, 0)",
        "os.open(path, os.O_TRUNC)",
        "os.setxattr(path, 'user.mark', b'.')",
        "os.link(path, 'mine')",
        "os.rename(path, 'mine')",
        "os.unlink(path)",
    ):
        owner.run(code)
        assert canary.stat() == before, code
        assert canary.stat().st_ctime_ns == before.st_ctime_ns, code


def test_a_program_has_numpy_files_threads_and_child_processes(owner):
    owner.new_kernel()
    reply = owner.run("""
import asyncio, shutil, subprocess, sys, tempfile
from concurrent.futures import ThreadPoolExecutor
with tempfile.NamedTemporaryFile("w", suffix=".py") as script:
    print("import numpy; print(numpy.arange(4).sum())", file=script, flush=True)
    shutil.copy2(script.name, "copy.py")
ThreadPoolExecutor().submit(subprocess.run, [sys.executable, "copy.py"]).result()
shutil.copy("/bin/sleep", "nap")
sleeper = subprocess.Popen(["./nap", "60"])
sleeper.kill()
print(sleeper.wait(), asyncio.run(asyncio.sleep(0, "awake")))
for _ in range(20):
    subprocess.run("true | true | true | true", shell=True, check=True)
""")
    assert (reply.status, reply.stdout) == ("ok", "6\n-9 awake\n"), reply


def test_too_much_memory_in_one_process_fails_its_cell(owner):
    owner.new_kernel(memory_mib=128)
    assert "MemoryError" in owner.run("bytearray(200 << 20)").error
    assert owner.run("bytearray(20 << 20)").status == "ok"


EXCESSES = {
    "memory": (
        {"memory_mib": 96},
        "for _ in range(4):\n if not os.fork(): held = b'x' * (32 << 20); break",
    ),
    "output": ({"output_mib": 1}, "for _ in range(64): os.write(1, b'x' * 65536)"),
    "disk": (
        {"disk_mib": 1},
        "for n in range(2000): os.close(os.open(str(n), os.O_CREAT))",
    ),
    "processes": ({"processes": 4}, "for _ in range(4): os.fork()"),
    "threads": (
        {"threads": 4},
        "for _ in range(8): threading.Thread(target=time.sleep, args=[60]).start()",
    ),
}


@pytest.mark.parametrize("excess", EXCESSES)
def test_an_excess_ends_that_program_only(owner, excess):
    limits, code = EXCESSES[excess]
    owner.new_kernel(**limits)
    reply = owner.run(f"import os, threading, time\n{code}\ntime.sleep(60)")
    assert (reply.status, reply.cause) == ("died", excess.replace("threads", "processes"))
    assert_only_the_program_ended(owner)


@pytest.mark.parametrize("keep", ["open(str(n), 'wb', 0)", "tempfile.TemporaryFile(buffering=0)"])
def test_files_cannot_hold_more_than_the_limit_even_once_deleted(owner, keep):
    owner.new_kernel(disk_mib=1)
    reply = owner.run(f"""
import tempfile, time
files = [{keep} for n in range(16)]
for file in files: file.write(bytes(1 << 19))
time.sleep(60)
""")
    assert reply.cause == "disk" if reply.status == "died" else "No space left" in reply.error


@pytest.mark.parametrize("noise", [b"garbage" * 100, b"\0\0\0\2\0\0\0\0{}"], ids=["raw", "framed"])
def test_writing_to_every_descriptor_cannot_derail_the_owner(owner, noise):
    owner.new_kernel()
    reply = owner.run(f"""
import contextlib, os
for descriptor in range(256):
    with contextlib.suppress(OSError):
        os.write(descriptor, {noise})
""")
    assert (reply.status, reply.cause) == ("died", "protocol")
    assert_only_the_program_ended(owner)


@pytest.mark.parametrize(("user", "mode"), SETTINGS)
def test_nothing_survives_its_owners_kill(user, mode, canaries):
    before = set(canaries.folder.iterdir())
    with start_owner(user, mode, canaries) as doomed:
        doomed.new_kernel(keep_spare=True)
        doomed.run("import os; os.system('setsid sleep 300 &')")

        def keepers_and_daemon():
            keepers = psutil.Process(doomed.pid).children()
            return len(keepers) == 2 and "sleep" in [p.name() for p in doomed.descendants()]

        wait_for(keepers_and_daemon, "a spare and a daemon")
        family = doomed.descendants()
        os.kill(doomed.pid, signal.SIGKILL)

    wait_for(lambda: not any(map(is_running, family)), lambda: f"{family} to end")
    assert set(canaries.folder.iterdir()) == before
