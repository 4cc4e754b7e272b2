"""What evaluators commonly do works in both modes, and what is refused says who refused it."""

import shutil

import pytest

from explore_workers.kernel import Kernel, KernelDied, Limits
from tests.support.scoring import Scoring

PRELUDE = """
import os, socket, subprocess, sys
def sh(command, **files):
    for name, text in files.items():
        with open(name.replace("_", "."), "w") as file:
            file.write(text)
    done = subprocess.run(command, shell=True, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr + done.stdout)
    print(done.stdout.strip())
"""

POOLS = """
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing.shared_memory import SharedMemory

@dataclass
class Scale:
    by: int

SCALE = Scale(7)

def scaled(n):
    return n * SCALE.by

def fill(lock, queue, value, shared, name):
    memory = SharedMemory(name)
    with lock:
        value.value = shared["n"] = memory.buf[0]
    queue.put(scaled(1))

context = multiprocessing.get_context(METHOD)
with context.Pool(2) as pool:
    assert pool.map(scaled, [1, 2]) == [7, 14]
with ProcessPoolExecutor(1, context) as pool:
    assert pool.submit(scaled, 3).result() == 21
memory = SharedMemory(create=True, size=8)
memory.buf[0] = 5
with context.Manager() as manager:
    given = context.Lock(), context.Queue(), context.Value("i"), manager.dict(), memory.name
    child = context.Process(target=fill, args=given)
    child.start()
    child.join()
    print(given[1].get(timeout=30), given[2].value, given[3]["n"])
memory.close()
memory.unlink()
"""

C = '#include <stdio.h>\nint main() { printf("%d", 6 * 7); }'
# Each prints 42. The key begins with the program that it needs.
PROGRAMS = {
    "make, which sees a touched file": f"""
sh("make -s -j2 a && touch -d 2001-01-01 a && ! make -q a && ./a", a_c={C!r})""",
    "g++ with threads": """sh("g++ -pthread b.cc -o b && ./b", b_cc='''#include <cstdio>
#include <pthread.h>
void *say(void *) { printf("42"); return 0; }
int main() { pthread_t t; pthread_create(&t, 0, say, 0); pthread_join(t, 0); }''')""",
    "gcc with a sanitizer": f"""sh("gcc -fsanitize=address s.c -o s && ./s", s_c={C!r})""",
    "tar, then calls that name a path or a process": """
subprocess.run("echo 42xx > t && tar cf t.tar t && tar xf t.tar", shell=True, check=True)
os.truncate("t", 2), os.sched_setaffinity(os.getpid(), os.sched_getaffinity(0))
sh("cat t")""",
    "node with WebAssembly": """
sh("node -p 'new WebAssembly.Memory({initial: 42}).buffer.byteLength >> 16'")""",
    "rustc": """sh("rustc r.rs && ./r", r_rs='fn main() { print!("42") }')""",
    "javac": """sh("javac J.java && java J", J_java='''class J {
public static void main(String[] a) { System.out.print(42); } }''')""",
    "sh reserving more than the limit": """
sh("python -c 'import mmap; mmap.mmap(-1, 3 << 30, mmap.MAP_PRIVATE); print(42)'")""",
    "sh with the standard library's files": """
import mimetypes, psutil, sqlite3, tarfile, tempfile
mimetypes.init(), psutil.Process().memory_info()
with tempfile.TemporaryDirectory() as folder:
    os.rename(tempfile.mkstemp()[1], folder + "/moved")
    database = sqlite3.connect(folder + "/d")
    database.executescript("pragma journal_mode=wal; create table t as select 42")
    print(*database.execute("select * from t").fetchone())""",
    "sh with an asyncio server": """
import asyncio
async def main():
    await asyncio.start_unix_server(lambda _, writer: writer.write(b"42"), "server")
    reader, writer = await asyncio.open_unix_connection("server")
    await (await asyncio.create_subprocess_exec("true")).wait()
    print((await reader.read(2)).decode())
asyncio.run(main())""",
    "sh with more callers than a listener queues": """
import threading
listener = socket.create_server("busy", family=socket.AF_UNIX, backlog=1)
call = lambda: [socket.socket(socket.AF_UNIX).connect("busy") for _ in range(14)]
for _ in range(3): threading.Thread(target=call).start()
print(len([listener.accept() for _ in range(42)]))""",
}

REFUSALS = {
    "bytearray(3 << 30)": "2048 MiB; `memory_mib`",
    "open('large', 'w').truncate(65 << 20)": "64 MiB; `disk_mib`",
    "open('/usr/lib/new', 'w')": "read-only",
    "socket.socket()": "no network",
    "[open(os.devnull) for _ in range(2000)]": "1024 open files",
    "subprocess.run(['no-such-compiler'])": "finds programs in",
}


@pytest.fixture(scope="module", params=["bubblewrap", "landlock"])
def mode(request, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EXPLORE_CLUSTER_SANDBOX", request.param)
        patch.setenv("EXPLORE_CLUSTER_SCRATCH", str(tmp_path_factory.mktemp("deep") / ("x" * 100)))
        yield request.param


@pytest.fixture(scope="module")
def kernel(mode):
    with Kernel(limits=Limits(processes=32), keep_spare=False) as started:
        started.run(PRELUDE)
        yield started


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_multiprocessing_runs_what_a_cell_defined(kernel, method):
    reply = kernel.run(POOLS.replace("METHOD", repr(method)))
    assert (reply.error, reply.stdout) == (None, "7 5 5\n")


@pytest.mark.parametrize("name", PROGRAMS)
def test_an_ordinary_program_runs(kernel, name):
    if not shutil.which(name.split()[0].rstrip(",")):
        pytest.skip("it is not installed")
    if "sanitizer" in name and kernel.mode == "landlock":
        pytest.skip("it reads its options from /proc/self")
    reply = kernel.run(PROGRAMS[name], timeout=120)
    assert (reply.error, reply.stdout) == (None, "42\n")


@pytest.mark.parametrize("code", REFUSALS)
def test_a_refusal_names_the_sandbox_and_its_limit(kernel, code):
    last = kernel.run(code).error.splitlines()[-1]
    assert "sandbox" in last
    assert REFUSALS[code] in last


@pytest.mark.parametrize(
    "code",
    [
        "os.system('python -c \"import time; held = b\\'x\\' * (160 << 20); time.sleep(60)\"')",
        "held = mmap.mmap(-1, 160 << 20)\nfor _ in range(160): held.write(bytes(1 << 20))",
        """import ctypes, threading
def hold():
    while open("/proc/self/stat").read().split()[2] != "Z": time.sleep(0.01)
    held = mmap.mmap(-1, 160 << 20)
    for _ in range(160): held.write(bytes(1 << 20))
    time.sleep(60)
threading.Thread(target=hold).start()
ctypes.CDLL(None).pthread_exit(0)""",
    ],
    ids=["in another program", "shared", "after the first thread has ended"],
)
def test_memory_that_is_used_counts_wherever_it_is(mode, code):
    with (
        Kernel(limits=Limits(memory_mib=96), keep_spare=False) as kernel,
        pytest.raises(KernelDied, match="sandbox's limit of 96 MiB of memory; `memory_mib`"),
    ):
        kernel.run(f"import mmap, os, time\n{code}\ntime.sleep(60)")


def test_memory_that_forked_workers_share_counts_once(mode):
    with Kernel(limits=Limits(memory_mib=160), keep_spare=False) as kernel:
        kernel.run("import multiprocessing, time; held = b'x' * (64 << 20)")
        assert not kernel.run("multiprocessing.Pool(4).map(time.sleep, [0.5] * 4)").error


def test_a_pool_of_the_default_size_fits_the_limit_on_a_large_machine(monkeypatch):
    monkeypatch.setattr("os.cpu_count", lambda: 128)
    with Kernel(keep_spare=False) as kernel:
        reply = kernel.run(
            "import multiprocessing as m; p = m.Pool(); print(len(m.active_children()))"
        )
    assert reply.stdout == "4\n"


SPAWNING = """
import multiprocessing
def double(n): return 2 * n
def solve(n=21):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(double, [n])
if __name__ == "__main__":
    print(solve())
"""


def test_spawned_workers_find_the_functions_of_an_evaluator_and_of_a_candidate(mode, tmp_path):
    evaluator = f"""{SPAWNING}
from openevolve.evaluation_result import EvaluationResult
def evaluate(path):
    import program
    return EvaluationResult({{"combined_score": solve(program.solve())}})
"""
    scoring, tree = Scoring(tmp_path), {"program.py": SPAWNING}
    assert scoring.openevolve({"evaluator.py": evaluator}, tree).reward == 84
    assert scoring.python(lambda candidate: float(candidate.run()), tree).reward == 42


def test_a_candidates_failure_names_the_scorers_option(tmp_path):
    program = """import threading, time
for _ in range(9): threading.Thread(target=time.sleep, args=[60]).start()"""
    scoring = Scoring(tmp_path)
    result = scoring.python(lambda candidate: candidate.run(), {"p.py": program}, threads=4)
    assert "the sandbox's limit of 4 threads; `threads` raises it" in result.failure.message
