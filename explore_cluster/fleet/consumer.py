"""A node's Celery worker, run as a module. Its prefork children are the slots.

It handles no signals. The node's supervisor decides when it ends, and kills it.
"""

import functools
import logging
import os
import socket
from collections.abc import Callable
from typing import Any

from billiard.process import current_process
from celery import signals
from celery.app.trace import setup_worker_optimizations
from celery.concurrency.prefork import TaskPool
from celery.worker import WorkController
from celery.worker.consumer import Consumer
from kombu.transport.redis import Channel

from explore_cluster.base.logs import log_to_stderr
from explore_cluster.fleet.protocol.messages import CONFIG_VARIABLE, ConsumerConfig
from explore_cluster.fleet.slot.slot import Slot, UnitsFailed
from explore_cluster.fleet.store import probes
from explore_cluster.fleet.store.address import Address
from explore_cluster.fleet.store.celery_app import (
    PROBE_TASK,
    RUN_TASK,
    SLOT_PROBE_TASK,
    make_app,
    queue_name,
)
from explore_cluster.fleet.store.connection import Store


class _Consumer(Consumer):  # type: ignore[misc]
    def ensure_connected(self, connection: Any) -> Any:
        # Celery's own waits grow to 30 s, and a node must be back within a lease.
        return connection.ensure_connection(
            max_retries=None, interval_start=0.2, interval_step=0, interval_max=0.2
        )

    def update_strategies(self) -> None:
        super().update_strategies()
        self.strategies[PROBE_TASK] = self._answer_probe

    def _answer_probe(self, message: Any, _: object, ack: Callable[..., None], *__: object) -> None:
        # Answered here and not in a slot, because a busy node is healthy too.
        ack(logging.getLogger(__name__), self.connection_errors)
        probes.answer(self.app.store, message.decode()[0][0])


def main() -> None:
    config = ConsumerConfig.model_validate_json(os.environ.pop(CONFIG_VARIABLE))
    address = Address.given(None)
    assert address is not None
    log_to_stderr(address.scrub, node=config.node)
    # The supervisor reports an outage in one line. Celery would add tracebacks at every retry.
    logging.getLogger("celery.worker.consumer").setLevel(logging.ERROR)
    logging.getLogger("kombu").setLevel(logging.ERROR)
    signals.setup_logging.connect(lambda **_: None, weak=False)
    # Heartbeats send grants again. Kombu would try to put waiting tasks back on a Redis that has
    # just gone, and dump them in a temporary file.
    Channel.do_restore = False

    @functools.cache  # first called in the prefork child
    def this_slot() -> Slot:
        return Slot(
            Store(address, f"node {config.node}"),
            config.workspace,
            node=config.node,
            incarnation=config.incarnation,
            index=current_process().index,
            owns=config.owns,
            slots=config.slots,
            hides_gpus=config.hides_gpus,
            server_requests=socket.socket(fileno=config.server_requests),
        )

    def run(unit: str, token: str) -> dict[str, int]:
        return {"units": this_slot().run(unit, token)}

    def answer_probe(nonce: str) -> None:
        with Store(address) as store:
            probes.answer(store, nonce)

    app = make_app(address)
    app.store = Store(address)
    app.task(name=RUN_TASK, throws=(UnitsFailed,))(run)
    app.task(name=SLOT_PROBE_TASK, send_events=False)(answer_probe)
    hostname = f"{config.node}@{socket.gethostname()}"
    setup_worker_optimizations(app, hostname)
    WorkController(
        app=app,
        hostname=hostname,
        pool_cls=TaskPool,
        consumer_cls=_Consumer,
        concurrency=config.slots,
        queues=[queue_name(config.node)],
        without_gossip=True,
        without_mingle=True,
    ).start()


if __name__ == "__main__":
    main()
