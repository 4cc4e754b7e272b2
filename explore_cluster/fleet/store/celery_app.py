"""The Celery application, and the sending of its tasks. docs/architecture.md has the reasons."""

import logging
from collections.abc import Sequence
from typing import Any

from celery import Celery
from kombu.exceptions import KombuError
from redis import RedisError

from explore_cluster.fleet.protocol.units import Grant
from explore_cluster.fleet.store.address import SOCKET_TIMEOUT, Address

RUN_TASK = "explore_cluster.run"
PROBE_TASK = "explore_cluster.probe"
SLOT_PROBE_TASK = "explore_cluster.slot_probe"
_KEY_PREFIX = "xc:celery:"
# On a busy server a round trip takes tens of milliseconds, and a fleet may wait for these tasks.
_TASKS_A_ROUND_TRIP = 100

log = logging.getLogger(__name__)


def make_app(address: Address) -> Any:
    app = Celery("explore_cluster", set_as_current=False)
    app.conf.update(
        **address.broker_settings(),
        broker_transport_options={
            "global_keyprefix": _KEY_PREFIX,
            # Leases bring lost work back, so Celery need not keep or redeliver messages.
            "ack_emulation": False,
            "max_retries": 0,
            "socket_timeout": SOCKET_TIMEOUT,
            "socket_connect_timeout": SOCKET_TIMEOUT,
            "socket_keepalive": True,
        },
        broker_connection_max_retries=None,
        broker_connection_retry_on_startup=True,
        broker_channel_error_retry=True,
        accept_content=["json"],
        task_serializer="json",
        task_ignore_result=True,
        task_acks_late=False,
        task_publish_retry=False,
        worker_send_task_events=True,
        worker_enable_prefetch_count_reduction=False,
        worker_cancel_long_running_tasks_on_connection_loss=True,  # none is: all ack early
    )
    return app


def queue_name(node: str) -> str:
    return f"node.{node}"


def inbox_key(node: str) -> str:
    """The Redis list that holds a node's Celery queue."""
    return _KEY_PREFIX + queue_name(node)


class TaskSender:
    """Sends tasks over one reused producer. A send may fail: heartbeats send grants again."""

    def __init__(self, address: Address) -> None:
        self._app = make_app(address)
        self._producer: Any = None

    def send_grants(self, grants: Sequence[Grant]) -> None:
        self._send(RUN_TASK, [(g.node, [g.unit, g.token], _shown(g)) for g in grants])

    def send_probe(self, node: str, nonce: str, *, to_slot: bool) -> None:
        self._send(SLOT_PROBE_TASK if to_slot else PROBE_TASK, [(node, [nonce], "{}")])

    def close(self) -> None:
        if self._producer is not None:
            self._producer.connection.collect()
            self._producer = None

    def _send(self, task: str, messages: Sequence[tuple[str, list[str], str]]) -> None:
        """Each message is a node, the task's arguments, and what monitors show of them."""
        if not messages:
            return
        try:
            if self._producer is None:
                connection = self._app.connection_for_write()
                self._producer = self._app.amqp.Producer(connection, auto_declare=False)
            with self._producer.batch(_TASKS_A_ROUND_TRIP):
                for node, arguments, shown in messages:
                    self._app.send_task(
                        task,
                        arguments,
                        argsrepr="()",
                        kwargsrepr=shown,
                        queue=queue_name(node),
                        declare=[],
                        producer=self._producer,
                        ignore_result=True,
                    )
        except (KombuError, RedisError, OSError) as error:
            log.debug("could not send %d tasks: %s", len(messages), error)
            self.close()


def _shown(grant: Grant) -> str:
    """Flower's list cuts this short, so the item comes first and the run's long id last."""
    label = sorted(grant.plan_label.items(), key=lambda pair: (pair[0] == "run", pair[0]))
    return repr({"item": grant.label} | dict(label))
