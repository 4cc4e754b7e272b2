"""How many runners a slot keeps, and which."""

import psutil

from explore_cluster.fleet.protocol.code import gather
from explore_cluster.fleet.protocol.program import Installation, Program
from explore_cluster.fleet.protocol.workspace import Workspace
from explore_cluster.fleet.slot.runner_pool import MAX_RUNNERS, RunnerKey, RunnerPool
from tests.support.waiting import wait_for

HANDLER = """
import atexit, gc
from pathlib import Path

def make(context):
    assert gc.isenabled()
    atexit.register(Path(__file__).with_name(f"exited-{context.program.run}").touch)
"""


def install(workspace, folder, name):
    code = gather(folder, {}, [], []).code
    program = Program(run=name, handler="handler:make", settings="", code=code)
    workspace.files(name).mkdir(parents=True)
    installation = Installation(program=program, folder=str(folder), origins={})
    workspace.installation(name).write_text(installation.model_dump_json())


def use(pool, name):
    """What a slot does before a unit. Returns the runner's pid."""
    key = RunnerKey(name, 1, None)
    with pool.in_use():
        wait_for(lambda: pool.make_way(key), "room")
        runner = pool.get(key)
        if runner.pid is None:
            loaded, pid = wait_for(lambda: runner.wait(0.1), "it to load")
            assert loaded.status == "ok", loaded.note
            runner.pid = int(pid)
        return runner.pid


def test_the_least_recently_used_runner_exits_in_good_order_before_one_too_many_starts(
    tmp_path, monkeypatch
):
    (tmp_path / "handler.py").write_text(HANDLER)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    workspace = Workspace(tmp_path / "node", tmp_path / "keys")
    first, second, *rest, last = names = [f"p{n}" for n in range(MAX_RUNNERS + 1)]
    for name in names:
        install(workspace, tmp_path, name)
    pool = RunnerPool(workspace, "node", 0, 1)
    pids = {name: use(pool, name) for name in (first, second, *rest)}
    assert use(pool, first) == pids[first]

    pids[last] = use(pool, last)

    assert pool.is_full
    assert [name for name, pid in pids.items() if not psutil.pid_exists(pid)] == [second]
    assert [each.name for each in tmp_path.glob("exited-*")] == [f"exited-{second}"]
    for name in names:
        workspace.installation(name).unlink()
    wait_for(lambda: not any(map(psutil.pid_exists, pids.values())), "the others to exit")
