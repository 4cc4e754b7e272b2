"""Flower for a fleet, read-only. As a module, it serves the fleet in the environment."""

import contextlib
import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from kombu.exceptions import KombuError
from redis import RedisError

from explore_cluster.base.child import Child, module_command
from explore_cluster.base.errors import ExploreClusterError, InputError
from explore_cluster.base.logs import log_to_stderr
from explore_cluster.fleet.protocol.settings import child_environment
from explore_cluster.fleet.store.address import Address
from explore_cluster.fleet.store.celery_app import make_app

LOOPBACK = "127.0.0.1"
DEFAULT_PORT = 5555
_PROBE_EVENT = "flower-probe"
_PROBE_SECONDS = 0.05
_PATIENCE_SECONDS = 30  # A run does not wait for ever for its monitor.

log = logging.getLogger("explore_cluster.flower")


def serve(
    address: Address,
    host: str,
    ports: Sequence[int],
    announce: Callable[[str], object] = lambda url: log.info("Flower is at %s", url),
) -> None:
    """Serve on the first of `ports` that is free, until interrupted.

    Redis keeps no event for a later listener, so the URL is announced once Flower hears events.
    """
    from flower.app import Flower
    from flower.urls import settings
    from tornado.options import options

    log_to_stderr(address.scrub)
    # One logs every request, and the other warns again and again while the fleet has no nodes.
    for name in ("tornado.access", "flower.inspector"):
        logging.getLogger(name).disabled = True
    options.address, options.read_only = host, True
    options.tasks_columns = "uuid,kwargs,state,received,runtime,worker"
    options.max_tasks = 10_000
    flower = Flower(capp=make_app(address), options=options, **settings)
    url = f"http://{host}:{_listen(flower, ports)}"
    _once_hearing(flower, lambda: announce(url))
    flower.start()


def _listen(flower: Any, ports: Sequence[int]) -> int:
    for port in ports:
        flower.options.port = port
        try:
            return int(flower.start_http_server())
        except OSError as error:
            cause = f"cannot listen on {flower.options.address}:{port}: {error.strerror}"
    raise InputError(f"{cause}; use --port")


def _once_hearing(flower: Any, then: Callable[[], object]) -> None:
    """Publish an event of our own, from a thread, until Flower has received it."""
    heard, show = threading.Event(), flower.events.on_event
    flower.events.on_event = lambda e: heard.set() if e["type"] == _PROBE_EVENT else show(e)

    def probe() -> None:
        give_up = time.monotonic() + _PATIENCE_SECONDS
        while not heard.wait(_PROBE_SECONDS) and time.monotonic() < give_up:
            with (
                contextlib.suppress(KombuError, RedisError, OSError),
                flower.capp.connection_for_write() as connection,
            ):
                flower.capp.events.Dispatcher(connection).send(_PROBE_EVENT)
        then()

    threading.Thread(target=probe, name="probing Flower", daemon=True).start()


@contextlib.contextmanager
def beside_run(address: Address) -> Iterator[str]:
    """Run Flower as a child, on its usual port if that is free, and give its URL."""
    ours, theirs = os.pipe()
    command = module_command("explore_cluster.fleet.client.flower", str(theirs))
    child = Child(command, environment=child_environment(address.url), inherits=[theirs])
    os.close(theirs)
    try:
        with os.fdopen(ours) as announcements:
            url = announcements.readline().strip()
        if not url:
            raise ExploreClusterError(f"Flower {child.close(patience=1)}; run without --flower")
        yield url
    finally:
        child.close()


if __name__ == "__main__":
    _address = Address.given(None)
    assert _address is not None
    logging.disable(logging.ERROR)
    serve(
        _address,
        LOOPBACK,
        (DEFAULT_PORT, 0),
        lambda url: os.write(int(sys.argv[1]), f"{url}\n".encode()),
    )
