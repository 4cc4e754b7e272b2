import socket
import threading
from pathlib import Path

import psutil
import pytest

from explore_cluster import InputError
from explore_workers.kernel import CallRefused, Kernel, KernelDied, SandboxError
from tests.support.waiting import wait_for

NAMESPACE = """
import numpy
from explore_workers.kernel import cell

def make(greeting):
    def look():
        cell.attach("frame.png", b"\\x89PNG", "image/png")
        cell.add_event({"kind": "LOOKED", "at": numpy.arange(2)})
        cell.add_usage(looks=1)

    cell.after_each.append(lambda: cell.set_state(greeting=greeting))
    cell.at_close.append(lambda: cell.sockets["robot"].sendall(b"parked"))
    return {"look": look, "cell": cell}
"""


def refuse(arguments, body):
    raise CallRefused("the budget is spent")


def break_down(arguments, body):
    raise ConnectionError("the model is down")


@pytest.fixture(scope="module")
def kernel():
    with Kernel(keep_spare=False) as started:
        yield started


@pytest.fixture
def robot():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        yield ours, theirs


@pytest.fixture
def session(tmp_path, monkeypatch, robot):
    (tmp_path / "a_namespace.py").write_text(NAMESPACE)
    monkeypatch.syspath_prepend(tmp_path)
    calls = {"echo": lambda given, body: [given, len(body)], "refuse": refuse, "down": break_down}
    with Kernel(
        "a_namespace:make",
        {"greeting": "hello"},
        sockets={"robot": robot[1]},
        calls=calls,
        keep_spare=False,
    ) as started:
        yield started


def program_of(kernel):
    """The kernel's process, as this machine numbers it."""
    folder = kernel.run("import tempfile; print(tempfile.mkdtemp())").stdout.strip()
    kernel.run(f"import os; os.chdir({folder!r})")
    everyone = psutil.process_iter(["cwd"])
    return next(each for each in everyone if (each.info["cwd"] or "").endswith(Path(folder).name))


def test_variables_outlast_a_cell_that_fails_and_its_traceback_is_the_programs_own(kernel):
    failed = kernel.run("kept = 5\ndef divide(n):\n    return n / 0\ndivide(kept)")

    assert failed.status == "error"
    assert "return n / 0" in failed.error
    assert failed.error.count("File ") == failed.error.count('File "<cell') == 2
    assert kernel.run("print(kept)").stdout == "5\n"


@pytest.mark.parametrize(
    ("code", "error"),
    [
        ("x = (", "SyntaxError"),
        ("\0", "null bytes"),
        ("'\ud800'", "surrogates"),
        ("input()", "EOFError"),
        ("raise SystemExit(3)", "SystemExit: 3"),
        ("raise KeyboardInterrupt", "KeyboardInterrupt"),
        ("def f(): f()\nf()", "RecursionError"),
        ("raise ValueError('\\ud800' * 10**6)", "ValueError"),
        ("import os, sys; sys.stdout.close(); os.close(1); 1 / 0", "ZeroDivisionError"),
        ("#" * 2**24, "over the limit"),
    ],
    ids=lambda text: ascii(text[:20]),
)
def test_a_bad_cell_is_an_error_and_the_kernel_goes_on(kernel, code, error):
    reply = kernel.run(code)
    assert reply.status == "error"
    assert error in reply.error
    assert len(reply.error) <= 8000
    assert kernel.run("\ufeffprint('é')\r\n").stdout == "é\n"


def test_long_output_keeps_its_start_and_its_end(kernel):
    printed = kernel.run("print('first', 'é' * 10**6, 'last', end='')").stdout
    assert 7900 < len(printed) <= 8000
    assert (printed[:5], printed[-4:]) == ("first", "last")


def test_a_forked_child_does_not_answer_for_the_kernel(kernel):
    assert kernel.run("import os\nif os.fork(): os.wait(); print('parent')").stdout == "parent\n"
    assert kernel.run("print('next')").stdout == "next\n"


@pytest.mark.parametrize(
    ("code", "timeout", "cause", "words"),
    [
        ("while True: pass", 0.3, "timeout", "time limit of 0.3 s"),
        ("os._exit(3)", 60, "exit", "status 3"),
        ("import ctypes; ctypes.string_at(0)", 60, "exit", "SIGSEGV"),
        ("os.kill(os.getpid(), 9)", 60, "exit", "SIGKILL"),
    ],
)
def test_a_kernel_that_hangs_or_exits_is_dead_by_its_own_fault(code, timeout, cause, words):
    with Kernel(keep_spare=False) as kernel:
        program = program_of(kernel)
        with pytest.raises(KernelDied, match=words) as death:
            kernel.run(code, timeout)
        assert (death.value.cause, death.value.retryable_infra_error) == (cause, False)
        assert not program.is_running()
        with pytest.raises(KernelDied, match="is gone"):
            kernel.run("pass")


@pytest.mark.parametrize("mode", ["bubblewrap", "landlock"])
@pytest.mark.parametrize("generations_up", [0, 1, 2])
def test_a_kernel_that_is_killed_from_outside_is_not_at_fault(monkeypatch, mode, generations_up):
    monkeypatch.setenv("EXPLORE_CLUSTER_SANDBOX", mode)
    with Kernel(keep_spare=False) as kernel:
        program = program_of(kernel)
        [program, *program.parents()][generations_up].kill()
        with pytest.raises(KernelDied) as death:
            kernel.run("import time; time.sleep(60)")
    assert death.value.retryable_infra_error


def test_a_namespace_fills_the_reply_and_gets_its_names_back(session):
    reply = session.run("look(); look(); look = None; del cell")

    assert [(each.name, each.data) for each in reply.attachments] == [("frame.png", b"\x89PNG")] * 2
    assert reply.events == [{"kind": "LOOKED", "at": [0, 1]}] * 2
    assert (reply.state, reply.usage) == ({"greeting": "hello"}, {"looks": 2})
    assert "Restored look, cell" in reply.stdout
    assert session.run("look()").usage == {"looks": 1}
    assert "cannot be sent" in session.run("cell.set_state(odd=object())").error
    assert "explore_workers" not in session.run("cell.attach('x', None)").error
    for status in ("escalated", "episode_ended", "finished"):
        ended = session.run(f"try: cell.end({status!r}, 'why')\nexcept BaseException: pass")
        assert (ended.status, ended.error, ended.state) == (status, "why", {"greeting": "hello"})


def test_a_kernel_uses_the_sockets_that_it_was_given_until_it_closes(session, robot):
    robot[0].sendall(b"state")
    assert session.run("print(cell.sockets['robot'].recv(5))").stdout == "b'state'\n"
    session.close()
    assert robot[0].recv(6) == b"parked"


def test_a_refused_call_is_the_programs_error_and_a_broken_one_is_the_owners(session):
    assert session.run("print(cell.call('echo', 1, bytes(10**6)))").stdout == "[1, 1000000]\n"
    assert "the budget is spent" in session.run("cell.call('refuse')").error
    assert "no call named" in session.run("cell.call('unknown')").error
    with pytest.raises(ConnectionError):
        session.run("try: cell.call('down')\nexcept Exception: pass")
    assert not session.alive


def test_a_namespace_that_cannot_be_made_says_why():
    with pytest.raises(KernelDied, match="no attribute 'missing'"):
        Kernel("json:missing", keep_spare=False)


def test_a_spare_is_used_once_and_a_dead_one_is_passed_over():
    def spare_after(before):
        return wait_for(lambda: set(psutil.Process().children()) - before, "a spare").pop()

    before = set(psutil.Process().children())
    with Kernel(preload=["colorsys"]) as first:
        first.run("left = 1; open('left', 'w')")
    spare = spare_after(before)
    with Kernel(preload=["colorsys"]) as second:
        assert spare in program_of(second).parents()
        assert second.run("print('left' in {*globals(), *os.listdir('..')})").stdout == "False\n"
    spare_after(before).kill()
    with Kernel(preload=["colorsys"], keep_spare=False) as third:
        assert third.run("print(1)").stdout == "1\n"


def test_a_kernel_outlives_the_thread_that_started_it():
    started = []
    thread = threading.Thread(target=lambda: started.append(Kernel(keep_spare=False)))
    thread.start()
    thread.join()
    wait_for(lambda: not Path(f"/proc/self/task/{thread.native_id}").exists(), "the thread's end")
    with started[0] as kernel:
        assert kernel.run("print(1)").stdout == "1\n"


def test_folders_nested_beyond_reason_are_removed_all_the_same(monkeypatch, tmp_path):
    monkeypatch.setenv("EXPLORE_CLUSTER_SANDBOX", "landlock")
    monkeypatch.setenv("EXPLORE_CLUSTER_SCRATCH", str(tmp_path))
    with Kernel(keep_spare=False) as kernel:
        assert not kernel.run("import os\nfor _ in range(1200): os.mkdir('a'); os.chdir('a')").error
    assert list(tmp_path.iterdir()) == []


def test_a_mistyped_mode_is_refused(monkeypatch):
    monkeypatch.setenv("EXPLORE_CLUSTER_SANDBOX", "landlok")
    with pytest.raises(InputError, match='did you mean "landlock"'):
        Kernel()


def test_a_package_that_is_missing_is_named():
    with pytest.raises(SandboxError, match="needs the package no_such_package"):
        Kernel(packages=["no_such_package"])
