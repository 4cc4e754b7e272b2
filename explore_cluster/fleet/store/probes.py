"""Proof that a node consumes: a task goes through its Celery queue, and the answer comes back."""

import contextlib
import secrets
import time

from redis.exceptions import NoPermissionError

from explore_cluster.base.errors import InputError
from explore_cluster.fleet.store.address import SOCKET_TIMEOUT
from explore_cluster.fleet.store.connection import Store, StoreError

_ANSWER_LIFE_SECONDS = 10
_RESEND_SECONDS = 2.0


class Probe:
    def __init__(self, store: Store, node: str) -> None:
        self._store, self._node = store, node
        self._nonce = secrets.token_hex(8)
        self._next_send = 0.0

    def answered(self, wait: float = 0.01, *, by_slot: bool = False) -> bool:
        """Send the probe if that is due, and wait briefly for its answer.

        Celery's main process answers, or with `by_slot` the next slot that is free.
        """
        if time.monotonic() >= self._next_send:
            self._next_send = time.monotonic() + _RESEND_SECONDS
            self._store.task_sender.send_probe(self._node, self._nonce, to_slot=by_slot)
        with self._store.client() as client:
            return client.blpop([f"xc:probe:{self._nonce}"], wait) is not None


def check_rights(store: Store) -> None:
    """Refuse a user who may not do what Celery does. Celery would only reconnect for ever."""
    with store.client() as client, client.pubsub() as subscriber:
        try:
            client.script_load("return 1")
            subscriber.psubscribe("xc:rights:*")
            subscriber.get_message(timeout=SOCKET_TIMEOUT)
        except NoPermissionError as error:
            raise InputError(
                f"Redis at {store.address} denies the URL's user what a node needs ({error}); "
                "add these to its ACL rules: &* +@pubsub +script|load"
            ) from None


def answer(store: Store, nonce: str) -> None:
    with contextlib.suppress(StoreError), store.client() as client:
        key, together = f"xc:probe:{nonce}", client.pipeline()
        together.rpush(key, 1)
        together.expire(key, _ANSWER_LIFE_SECONDS)
        together.execute()
