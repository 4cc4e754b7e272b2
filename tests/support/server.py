"""A real Redis or Valkey server that a test may kill, restart and flush."""

import contextlib
import socket
import subprocess

import redis

from explore_cluster.fleet.local.installing import require_server
from explore_cluster.fleet.store.address import Address
from tests.support.waiting import wait_for


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Server:
    def __init__(self, folder, *options, password=None):
        folder.mkdir(parents=True)
        port = self.port = free_port()
        self.url = f"redis://{f':{password}@' if password else ''}127.0.0.1:{port}/0"
        self.client = Address(self.url).connect()
        self._folder = folder
        self._command = [
            *(require_server(), "--bind", "127.0.0.1", "--port", str(port), "--save", ""),
            *("--appendonly", "yes", "--logfile", "server.log", *options),
            *(("--requirepass", password) if password else ()),
        ]
        self.start()

    def start(self):
        self.process = subprocess.Popen(self._command, cwd=self._folder)
        wait_for(self._answers, "the server to answer")

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.client.close()

    def keys(self):
        return sorted(key.decode() for key in self.client.scan_iter(count=1000))

    def _answers(self):
        assert self.process.poll() is None, (self._folder / "server.log").read_text()
        with contextlib.suppress(redis.ConnectionError):
            return self.client.ping()
