"""The API for code in a kernel: add to the reply, end the cell, or call the owner.

It is meant for a kernel's namespace (see `Kernel`). The untrusted program shares the process and
can call it too, so the owner trusts nothing that is sent this way.
"""

import json
import socket
import threading
from collections.abc import Callable, Mapping
from typing import Any, Literal, NoReturn

from explore_cluster.base.frames import Channel

Status = Literal["ok", "error", "escalated", "episode_ended", "finished"]

MAX_ATTACHMENTS = 256
MAX_UNCOMPILED = 3000
MAX_HEADER_BYTES = 4 * 2**20
MAX_BODY_BYTES = 48 * 2**20

sockets: dict[str, socket.socket] = {}
"""The connections that the owner passed in, by name."""

after_each: list[Callable[[], object]] = []
"""Functions to call when a cell has ended in any way, before its reply is sent."""

at_close: list[Callable[[], object]] = []
"""Functions to call when the owner closes the kernel. They have two seconds in all."""


class Ended(BaseException):
    """Unwinds a cell that `end` was called in. `except Exception` lets it pass."""


class CallFailed(Exception):
    """The owner refused a call."""


class Draft:
    """The reply to the cell that is running."""

    def __init__(self) -> None:
        self.ending: tuple[Status, str | None] | None = None
        self.attachments: list[tuple[str, str, bytes]] = []
        self.events: list[dict[str, Any]] = []
        self.state: dict[str, Any] = {}
        self.usage: dict[str, float] = {}


class Link:
    """The kernel's connection to its owner, and the reply being built. Set by the interpreter."""

    channel: Channel
    draft = Draft()
    lock = threading.Lock()
    """Held from sending a message until its answer has come, since a program may have threads."""


def end(status: Status, reason: str | None = None) -> NoReturn:
    """End the cell with this status. The first call wins, even if the program catches `Ended`."""
    Link.draft.ending = Link.draft.ending or (status, reason)
    raise Ended(status)


def attach(name: str, data: bytes, media_type: str = "application/octet-stream") -> None:
    attached = Link.draft.attachments
    size = len(data) + sum(len(earlier) for _, _, earlier in attached)
    if len(attached) >= MAX_ATTACHMENTS or size > MAX_BODY_BYTES:
        limit = f"{MAX_ATTACHMENTS} files and {MAX_BODY_BYTES >> 20} MiB"
        raise ValueError(f"a cell's attachments may not pass {limit}")
    attached.append((name[:200], media_type[:200], bytes(data)))


def add_event(event: Mapping[str, Any]) -> None:
    Link.draft.events.append(dict(event))


def set_state(**fields: Any) -> None:
    """Set fields of this reply's `state`. Each reply starts with none."""
    Link.draft.state.update(fields)


def add_usage(**amounts: float) -> None:
    for name, amount in amounts.items():
        Link.draft.usage[name] = Link.draft.usage.get(name, 0) + float(amount)


def call(name: str, arguments: Any = None, body: bytes = b"") -> Any:
    """What the owner's function of this name returns. The wait counts towards the cell's time."""
    header = encode({"kind": "call", "name": name, "arguments": arguments})
    if len(header) > MAX_HEADER_BYTES or len(body) > MAX_BODY_BYTES:
        raise ValueError(f"the arguments of {name} are too large")
    answer = json.loads(exchange(header, body)[0])
    if "refusal" in answer:
        raise CallFailed(answer["refusal"])
    return answer["value"]


def exchange(header: bytes, body: bytes = b"") -> tuple[bytes, bytes]:
    """Send a frame to the owner, and wait for the owner's next frame."""
    with Link.lock:
        Link.channel.send(header, body)
        frame = Link.channel.receive()
    assert frame is not None
    return frame


def encode(value: Any) -> bytes:
    """A value as JSON, with numpy's arrays and numbers as lists and numbers."""
    return json.dumps(value, ensure_ascii=False, default=_plain).encode(errors="replace")


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"a {type(value).__name__} cannot leave the sandbox; use lists, dicts, numbers")
