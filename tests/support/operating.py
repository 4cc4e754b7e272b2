"""An operator at a fleet that several tests share. Runs and looks cost no new process."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

from explore_cluster import run_arms
from explore_cluster.fleet.client.control import clear_run
from explore_cluster.fleet.protocol.settings import URL_VARIABLE
from explore_cluster.fleet.store.address import Address
from explore_cluster.fleet.store.connection import ScriptReply, Store
from explore_cluster.fleet.store.survey import survey_work
from explore_cluster.reports.explain import explain
from explore_cluster.reports.status import read_status
from explore_cluster.reports.target import Target
from tests.support.lab import Lab
from tests.support.waiting import PATIENCE_SECONDS, wait_for

_LEASE_VARIABLE = "EXPLORE_CLUSTER_LEASE_SECONDS"


def skip_quiet_start(url):
    """A new server grants nothing for the length of its nodes' lease."""
    with Store(Address(url)) as store:
        store.call("restart_private", ScriptReply)


@contextlib.contextmanager
def new_fleet(folder, *options, **keywords):
    """A lab with a server and the default lease, in which to start nodes."""
    fleet = Lab(folder)
    try:
        del fleet.environment[_LEASE_VARIABLE]
        skip_quiet_start(fleet.use_server(*options, **keywords).url)
        yield fleet
    finally:
        fleet.close()


class Operator:
    """Points `lab` at the fleet. On leaving, it removes the test's runs from there."""

    def __init__(self, lab, url):
        lab.environment.pop(_LEASE_VARIABLE, None)
        lab.environment[URL_VARIABLE] = url
        self._lab, self._url = lab, url
        self._threads, self._leaving = ThreadPoolExecutor(), threading.Event()
        self.store = Store(Address(url))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._leaving.set()
        self._threads.shutdown()
        self._lab.close()
        with self.store:
            for run in survey_work(self.store).runs:
                wait_for(lambda r=run: not survey_work(self.store).runs[r].attended, "its lease")
                clear_run(self.store, run)

    def start_run(self, file="experiment.toml", run_dir="run"):
        """Returns a function that waits for the run's result."""
        folder = self._lab.folder
        future = self._threads.submit(
            run_arms,
            folder / file,
            folder / run_dir,
            redis_url=self._url,
            should_cancel=self._leaving.is_set,
        )
        future.add_done_callback(lambda done: done.result())  # A failing test then shows its error.
        return lambda: future.result(PATIENCE_SECONDS)

    def run(self, *names):
        result = self.start_run(*names)()
        assert result.status == "passed", result.error
        return list(result.records())

    def status(self):
        return read_status(Target(self.store.address), self.store)

    def node(self, name):
        return next((node for node in self.status().nodes if node.name == name), None)

    def wait_for_node(self, name, state="live"):
        wait_for(lambda: getattr(self.node(name), "state", None) == state, f"{name} to be {state}")

    def wait_for_reason(self, text):
        """The reason that a run gives for waiting, once one has this text."""

        def reason():
            reasons = (reason for run in self.status().runs for reason in run.waiting)
            return next((reason for reason in reasons if text in reason), None)

        return wait_for(reason, lambda: f"{text!r} in {self.status().runs}")

    def why(self, item, run_dir="run"):
        """What `explain` says of the item now."""
        (now,) = explain(Target.find(str(self._lab.folder / run_dir), self._url), item).now
        return now.state
