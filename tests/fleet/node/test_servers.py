"""Servers on demand, with real processes. Slots are played by their end of the protocol."""

import os
import signal
import threading
import urllib.request

import psutil
import pytest

from explore_cluster.fleet.node import server_pool
from explore_cluster.fleet.node.provisions import NodeTerms, Provisions, Refusal
from explore_cluster.fleet.node.server_pool import GpuNews, ServerPool
from explore_cluster.fleet.node.server_process import ServerSpec
from explore_cluster.fleet.protocol.code import gather
from explore_cluster.fleet.protocol.program import Program
from explore_cluster.fleet.protocol.requests import SERVER, RunnerRequest
from explore_cluster.fleet.protocol.servers import ServerAnswer, ServerOptions
from explore_cluster.fleet.protocol.settings import NodeSettings
from explore_cluster.fleet.protocol.units import Work
from explore_cluster.fleet.protocol.workspace import Workspace
from explore_cluster.fleet.slot.server_claims import ServerClaims
from explore_cluster.kinds.arms.definition import ArmsDefinition
from explore_cluster.runs.data import read_data
from tests.support.scripts import Scripts
from tests.support.waiting import wait_for

SERVE = """
import http.server, os, sys
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"{os.getpid()} {os.environ['CUDA_VISIBLE_DEVICES']}".encode())
http.server.HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
"""
COMMAND = ["python", "-c", SERVE, "{port}"]


class Node:
    """A pool whose heartbeats say that the script has been told of every loan at once."""

    def __init__(self, folder, gpus, servers):
        options = {
            name: ServerOptions(**{"command": COMMAND} | own) for name, own in servers.items()
        }
        self.specs = {("p", name): ServerSpec(name, each, folder) for name, each in options.items()}
        workspace, news = Workspace(folder, folder / "keys"), threading.Event()
        self.pool = ServerPool(lambda: self.specs, gpus, workspace, news, hides_gpus=True)
        self.pool.gpu_news = GpuNews(lent=gpus)

    def ask(self, name, unit=None):
        unit = unit or Unit(self.pool.slots_end)
        work = Work(unit="u", token=str(id(unit)), program="p", label="", keys=[], timeout=1)
        unit.claim(work, RunnerRequest(SERVER, 1, name.encode()))
        return unit


class Unit(ServerClaims):
    def answer(self):
        (found,) = wait_for(lambda: list(self.answers(0.05)), "an answer")
        return ServerAnswer.model_validate_json(found[1])

    def call(self):
        """The server's pid and its GPUs."""
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        pid, _, gpus = opener.open(f"http://127.0.0.1:{self.answer().port}").read().partition(b" ")
        return int(pid), gpus.decode()


@pytest.fixture
def node(tmp_path):
    made = []

    def make(gpus=(), **servers):
        made.append(Node(tmp_path, list(gpus), servers))
        return made[-1]

    yield make
    for each in made:
        each.pool.close()


def test_slots_share_one_process_which_is_restarted_after_a_kill_and_stopped_when_idle(node):
    here = node(model={"idle_seconds": 0, "health_path": "/healthz"})
    units = [here.ask("model") for _ in range(8)]
    ((first, _),) = {unit.call() for unit in units}

    os.kill(first, signal.SIGKILL)
    wait_for(lambda: not psutil.pid_exists(first), "the kill")
    second, _ = here.ask("model", units[0]).call()

    assert second != first
    for unit in units:
        unit.close()
    wait_for(lambda: not psutil.pid_exists(second), "the idle server to stop")


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (
            {"command": ["python", "-c", "1 / 0"]},
            "exited with status 1; its last output: Traceback",
        ),
        ({"command": ["no-such-program"]}, "cannot start no-such-program"),
        ({"command": ["sleep", "60"], "start_seconds": 0.2}, "start_seconds of 0.2"),
    ],
)
def test_a_server_that_does_not_start_says_why(node, options, said):
    assert said in node(model=options).ask("model").answer().problem


def test_a_server_keeps_its_gpu_for_its_users_and_its_turn_and_then_gives_way(node, monkeypatch):
    here = node(["0"], a={"gpus": 1}, b={"gpus": 1})
    first = here.ask("a")
    pid, gpus = first.call()
    rival, second = here.ask("b"), here.ask("a")

    assert second.call() == (pid, gpus) == (pid, "0")  # It goes ahead of the older claim on b.
    assert list(rival.answers(0)) == []

    first.close()
    second.close()
    monkeypatch.setattr(server_pool, "_SHORTEST_TURN_SECONDS", 0)
    monkeypatch.setattr(server_pool, "_TURN_FACTOR", 0.5)
    assert rival.call()[1] == "0"
    assert not psutil.pid_exists(pid)

    waiting, latecomers = here.ask("a"), []
    wait_for(
        lambda: latecomers.append(here.ask("b")) or not list(latecomers[-1].answers(1)),
        "b's turn to end",
    )
    for unit in (rival, *latecomers[:-1]):
        unit.close()
    assert waiting.call()[1] == "0"


def test_shares_fit_together_and_a_unit_whose_servers_cannot_is_told_so(node):
    here = node(["0"], a={"gpus": 0.5}, b={"gpus": 0.5}, c={"gpus": 1})
    unit = here.ask("a")

    assert unit.call()[1] == here.ask("b", unit).call()[1] == "0"
    assert "1 GPU cannot hold it" in here.ask("c", unit).answer().problem


def test_a_server_waits_for_the_units_on_its_gpu_and_an_idle_one_gives_way_to_units(node):
    here = node(["0"], model={"gpus": 1}, cpu={})
    here.pool.gpu_news = GpuNews(lent=["0"], granted=["0"])
    unit = here.ask("model")
    assert here.ask("cpu").call()[1] == ""
    assert (here.pool.lent, list(unit.answers(0))) == (["0"], [])

    here.pool.gpu_news = GpuNews(lent=["0"], wanted=True)
    unit.call()
    unit.close()

    wait_for(lambda: here.pool.lent == [], "the GPU to be given back")


def test_the_script_grants_no_lent_gpu_and_says_when_units_need_one(server):
    scripts = Scripts(server)
    scripts.open_run("run")
    about = {"slots": 4, "gpus": ["0", "1"]}
    scripts.heartbeat("node", **about, lent_gpus=["0"])

    assert (
        len(
            scripts.submit("run", {0: [], 1: []}, resources={n: {"gpus": 1} for n in (0, 1)}).grants
        )
        == 1
    )
    reply = scripts.heartbeat("node", **about, lent_gpus=["0"])
    assert (reply.granted_gpus, hasattr(reply, "gpus_wanted")) == ({"1": True}, False)
    assert scripts.heartbeat("node", **about, lent_gpus=["0", "1"]).gpus_wanted


def test_a_runs_command_needs_accept_code_or_else_the_owners_own_is_used(tmp_path):
    (tmp_path / "own.toml").write_text('[servers.model]\ncommand = ["owners"]')
    servers = {"model": ServerOptions(command=["runs"])}
    code = gather(tmp_path, {}, [], []).code
    program = Program(run="r", handler="", settings="", code=code, servers=servers)

    def command(**given):
        terms = NodeTerms.of(NodeSettings(name="n", slots=1, **given))
        return Provisions(program, terms).servers(tmp_path)["model"].options.command

    assert command(accept_code=True) == ["runs"]
    assert command(servers=tmp_path / "own.toml") == ["owners"]
    with pytest.raises(Refusal, match="--servers FILE, or --accept-code"):
        command()


def test_a_command_brings_the_files_that_it_names_and_their_imports(tmp_path, inspect):
    files = {"serve.py": "import helper", "helper.py": "", "weights/w.bin": "", "unused.py": ""}
    (tmp_path / "weights").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    command = ["python", "serve.py", "--port", "{port}", "--from=weights", "/etc/hostname", "."]

    data = read_data(ArmsDefinition(inspect([], servers={"model": {"command": command}})))

    sent = [os.path.relpath(file.path, tmp_path) for file in data.sources[0].files]
    assert sent == ["helper.py", "serve.py", "weights/w.bin"]
