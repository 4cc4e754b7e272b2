"""A folder in which a test acts as a user: it writes experiments, and runs real commands."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import tomli_w

from explore_cluster import load_run
from explore_cluster.fleet.store.address import Address
from explore_cluster.fleet.store.connection import Store, StoreError
from explore_cluster.fleet.store.survey import survey_fleet
from tests.support import scripted
from tests.support.server import Server
from tests.support.trace import Trace
from tests.support.waiting import PATIENCE_SECONDS, wait_for

LEASE_SECONDS = 2
ADAPTER = "scripted:Scripted"
_MARK = "EXPLORE_TEST_LAB"
_VARYING = ("node", "attempt", "duration_minutes")


def items(count, **fields):
    """Items for the scripted adapter, each of a family of its own."""
    return [{"item_id": f"i{n}", "family": f"f{n}"} | fields for n in range(count)]


def words_of(process):
    """A process's command line, which is empty if it has ended since it was listed."""
    try:
        return process.cmdline()
    except psutil.NoSuchProcess:
        return []


class Command:
    """One `explore-cluster` process, in a session of its own."""

    def __init__(self, words, folder, environment, logs):
        self._out, self._err = logs.with_suffix(".out"), logs.with_suffix(".err")
        with self._out.open("wb") as out, self._err.open("wb") as err:
            self.process = subprocess.Popen(
                words,
                cwd=folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                start_new_session=True,
            )
        self.pid = self.process.pid

    @property
    def stdout(self):
        return self._out.read_text(encoding="utf-8")

    @property
    def stderr(self):
        return self._err.read_text(encoding="utf-8")

    @property
    def json(self):
        return json.loads(self.stdout)

    def family(self):
        """The process and all that descend from it."""
        root = psutil.Process(self.pid)
        return [root, *root.children(recursive=True)]

    def signal(self, number):
        self.process.send_signal(number)

    def signal_all(self, number):
        """What happens to a whole machine."""
        for process in self.family():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(number)

    def wait_to_say(self, text):
        wait_for(lambda: text in self.stderr, lambda: f"{text!r} in:\n{self.stderr}")

    def finish(self, status=0, patience=2 * PATIENCE_SECONDS):
        wait_for(lambda: self.process.poll() is not None, lambda: self.stderr, patience)
        assert self.process.returncode == status, self.stderr + self.stdout
        return self


class Lab:
    def __init__(self, folder):
        self.folder, self.trace = folder, Trace(folder / "trace")
        self.server = None
        self.environment = {n: v for n, v in os.environ.items() if "EXPLORE_CLUSTER_" not in n} | {
            _MARK: str(folder),
            "XDG_STATE_HOME": str(folder / "state"),
            "EXPLORE_CLUSTER_CACHE_DIR": str(folder / "cache"),
            "EXPLORE_CLUSTER_LEASE_SECONDS": str(LEASE_SECONDS),
        }
        self.environment.pop("PYTHONDONTWRITEBYTECODE", None)  # It would slow every start.
        self._commands = []
        (folder / "logs").mkdir()
        shutil.copy(scripted.__file__, folder)

    def experiment(self, items, file="experiment.toml", *, arm=(), **fields):
        """Write an experiment for the scripted adapter. By default it is one epoch of a sweep."""
        usual = {"planner": "sweep", "budget_minutes": 60, "max_epochs": 1} | dict(arm)
        options = {"items": items, "trace": str(self.trace.folder)}
        fields = {"adapter": ADAPTER, "adapter_options": options, "arms": {"main": usual}} | fields
        return self.write(file, tomli_w.dumps(fields))

    def write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text, encoding="utf-8")
        return self.folder / name

    def start(self, *words, folder=None, environment=(), prefix=()):
        """`prefix` is a command to run it under."""
        command = Command(
            [*prefix, sys.executable, "-P", "-m", "explore_cluster", *map(str, words)],
            folder or self.folder,
            self.environment | dict(environment),
            self.folder / "logs" / f"{len(self._commands)}-{words[0]}",
        )
        self._commands.append(command)
        return command

    def cli(self, *words, status=0, **options):
        command = self.start(*words, **options).finish(status)
        assert "Traceback (most recent call last)" not in command.stderr
        return command

    def start_run(self, *words, run_dir="run", file="experiment.toml", **options):
        return self.start("run", file, "--run-dir", run_dir, "--json", *words, **options)

    def run(self, *words, status=0, **options):
        return self.start_run(*words, **options).finish(status)

    def use_server(self, *options, **keywords):
        """Start a server. From now on, commands take it for their fleet's."""
        self.server = Server(self.folder / "server", *options, **keywords)
        self.environment["EXPLORE_CLUSTER_REDIS_URL"] = self.server.url
        return self.server

    def start_node(self, name, *words, slots=1, allow=ADAPTER, **options):
        allowed = ("--allow", allow) if allow else ()
        return self.start("worker", "--name", name, "--slots", slots, *allowed, *words, **options)

    def nodes(self, *names, **options):
        """Start nodes, and wait until they are live."""
        started = {name: self.start_node(name, **options) for name in names}
        for name in names:
            self.wait_for_node(name)
        return started

    def fleet(self):
        with Store(Address(self.server.url)) as store:
            store.lease = float(self.environment.get("EXPLORE_CLUSTER_LEASE_SECONDS", store.lease))
            return survey_fleet(store)

    def wait_for_node(self, name, state="live"):
        def is_so():
            with contextlib.suppress(StoreError):
                node = self.fleet().nodes.get(name)
                return node and node.state == state

        wait_for(is_so, f"node {name} to be {state}")

    def records(self, run_dir="run"):
        return list(load_run(self.folder / run_dir).records())

    def outcome(self, run_dir="run"):
        """The records, without what may differ between two runs of one experiment."""
        return [{n: v for n, v in r.items() if n not in _VARYING} for r in self.records(run_dir)]

    def processes(self):
        """Every live process that came of this lab's commands."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                # A Redis server overwrites its environment, so its folder gives it away.
                marked = process.environ().get(_MARK) == str(self.folder)
                private = Path(process.cwd()).is_relative_to(self.folder)
                if marked or (private and Path(process.cwd()).match("local/redis")):
                    found.append(process)
        return found

    def close(self):
        """Kill what the test left running. Nothing may outlive the command that started it."""
        for command in self._commands:
            if command.process.poll() is None:
                command.signal_all(signal.SIGCONT)
                command.process.kill()
                command.process.wait()
        if self.server:
            self.server.kill()
        try:
            wait_for(lambda: not self.processes(), lambda: f"{self.processes()} to end", 30)
        finally:
            for process in self.processes():
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
