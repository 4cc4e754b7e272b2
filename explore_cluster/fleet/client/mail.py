"""A coordinator's end of what its running units ask and tell it."""

import contextlib
import time
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Annotated

from pydantic import BaseModel

from explore_cluster.fleet.client.run_lease import RunLease
from explore_cluster.fleet.protocol.units import FromLua, Sender
from explore_cluster.fleet.store.connection import ScriptReply, Store, StoreError
from explore_cluster.fleet.store.streams import StreamReader

# While no mail comes, this is how often the watched grants are looked at.
_WATCH_SECONDS = 0.5


class Message(BaseModel):
    sender: Sender
    node: str
    label: str
    plan_label: dict[str, str | int]
    question: int | None = None
    """Its number within the grant, if it wants an answer."""
    body: bytes = b""


@dataclass(frozen=True)
class MailBatch:
    messages: list[Message] = field(default_factory=list)
    ended: list[Sender] = field(default_factory=list)
    """Watched grants that will send nothing after these messages."""
    reached: bool = False
    """False if Redis is away, or does not know this coordinator as the run's."""


class _Collected(ScriptReply):
    ids: Annotated[list[str], FromLua] = []
    ended: Annotated[list[Sender], FromLua] = []


class Mailbox:
    """For one thread. It has a connection of its own, and never waits out an outage.

    Messages stay in Redis until the `receive` after the one that gave them, and a question is
    repeated about once a second until it is answered. So any message may come more than once.
    """

    def __init__(self, lease: RunLease) -> None:
        self._store, self._names = Store(lease.store.address), lease.names
        self._stream = f"xc:mail:{lease.program.run}"
        self._reader = StreamReader(self._store, lambda: lease.generation)
        self._handled: list[str] = []
        self._found_empty: float | None = None
        """When the last collection found nothing. None if it found something, or failed."""

    def receive(self, watched: Collection[Sender], wait: float) -> MailBatch:
        """What has come, in order. If that is nothing, it waits up to `wait` seconds for more."""
        with contextlib.suppress(StoreError):
            delivery, since = MailBatch(reached=True), self._found_empty
            if not (wait and since) or (watched and time.monotonic() - since > _WATCH_SECONDS):
                delivery = self._collect(watched)
            if wait and self._found_empty and self._reader.read({self._stream: b"0"}, 1, wait):
                delivery = self._collect(watched)
            if delivery.reached:
                return delivery
        time.sleep(wait)
        return MailBatch()

    def answer(self, message: Message, body: bytes) -> None:
        """An answer that is lost does no harm, as its question comes again."""
        about = {"sender": message.sender, "question": message.question}
        with contextlib.suppress(StoreError):
            self._store.call("answer", ScriptReply, body, **self._names, **about)

    def close(self) -> None:
        self._reader.close()
        self._store.close()

    def _collect(self, watched: Collection[Sender]) -> MailBatch:
        self._found_empty = None
        reply = self._store.call(
            "collect_mail", _Collected, **self._names, handled=self._handled, watched=list(watched)
        )
        self._handled = reply.ids
        if not (reply.ids or reply.ended or reply.refused):
            self._found_empty = time.monotonic()
        messages = [
            Message.model_validate_json(about).model_copy(update={"body": body})
            for about, body in zip(reply.blobs[::2], reply.blobs[1::2], strict=True)
        ]
        return MailBatch(messages, reply.ended, reached=not reply.refused)
