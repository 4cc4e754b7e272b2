"""Flower for a fleet, read-only. As a module, it serves the fleet in the environment on a port."""

import contextlib
import logging
import socket
import sys
import time
from collections.abc import Iterator

from explore_cluster.base.child import Child, module_command
from explore_cluster.base.errors import ExploreClusterError, InputError
from explore_cluster.base.logs import log_to_stderr
from explore_cluster.fleet.protocol.settings import child_environment
from explore_cluster.fleet.store.address import Address
from explore_cluster.fleet.store.celery_app import make_app

LOOPBACK = "127.0.0.1"
DEFAULT_PORT = 5555

log = logging.getLogger("explore_cluster.flower")


def serve(address: Address, host: str, port: int, *, quiet: bool = False) -> None:
    """Serve until interrupted."""
    from flower.app import Flower
    from flower.urls import settings
    from tornado.options import options

    log_to_stderr(address.scrub)
    # One logs every request, and the other warns again and again while the fleet has no nodes.
    for name in ("tornado.access", "flower.inspector"):
        logging.getLogger(name).disabled = True
    logging.disable(logging.ERROR if quiet else logging.NOTSET)
    options.address, options.port, options.read_only = host, port, True
    options.tasks_columns = "uuid,kwargs,state,received,runtime,worker"
    options.max_tasks = 10_000
    flower = Flower(capp=make_app(address), options=options, **settings)
    try:
        port = flower.start_http_server()
    except OSError as error:
        raise InputError(f"cannot listen on {host}:{port}: {error.strerror}; use --port") from None
    log.info("Flower is at http://%s:%s", host, port)
    flower.start()


@contextlib.contextmanager
def beside_run(address: Address) -> Iterator[str]:
    """Run Flower as a child, on its usual port if that is free, and give its URL."""
    port = _free_port()
    command = module_command("explore_cluster.fleet.client.flower", str(port))
    child = Child(command, environment=child_environment(address.url))
    try:
        while not _listens(port):
            if not child.alive:
                raise ExploreClusterError(f"Flower {child.close()}; run without --flower")
            time.sleep(0.05)
        yield f"http://{LOOPBACK}:{port}"
    finally:
        child.close()


def _free_port() -> int:
    try:
        listener = socket.create_server((LOOPBACK, DEFAULT_PORT))
    except OSError:
        listener = socket.create_server((LOOPBACK, 0))
    with listener:
        return int(listener.getsockname()[1])


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


if __name__ == "__main__":
    _address = Address.given(None)
    assert _address is not None
    serve(_address, LOOPBACK, int(sys.argv[1]), quiet=True)
