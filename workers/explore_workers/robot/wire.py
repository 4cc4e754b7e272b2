"""Messages to and from a robot's server, as JSON with the bytes of its arrays.

Only clients turn JSON into objects. The server reads plain JSON, and validates it.
"""

import dataclasses
import json
import socket
from collections.abc import Sequence
from typing import Any

import numpy as np

from explore_cluster.base.frames import LENGTHS, frame, read_exactly, read_frame
from explore_workers.robot import values

_KIND = "$"
_VALUES = {name: kind for name, kind in vars(values).items() if dataclasses.is_dataclass(kind)}


def send(connection: socket.socket, message: object, sockets: Sequence[socket.socket] = ()) -> None:
    body = bytearray()

    def plain(value: Any) -> object:
        if type(value).__name__ in _VALUES:
            return {_KIND: type(value).__name__, **vars(value)}
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray):
            raise TypeError(f"a robot cannot be sent a {type(value).__name__}")
        start = len(body)
        body.extend(value.tobytes())
        return {_KIND: "array", "dtype": value.dtype.str, "shape": value.shape, "offset": start}

    whole = frame(json.dumps(message, default=plain).encode(), body)
    sent = socket.send_fds(connection, [whole], [s.fileno() for s in sockets]) if sockets else 0
    connection.sendall(whole[sent:])


def receive_reply(connection: socket.socket) -> Any:
    header, body = read_frame(connection)

    def rich(fields: dict[str, Any]) -> object:
        kind = fields.pop(_KIND, None)
        if kind == "array":
            return np.ndarray(buffer=body, **fields)
        return _VALUES[kind](**fields) if kind else fields  # type: ignore[operator]

    return json.loads(header, object_hook=rich)


def receive_request(
    connection: socket.socket, max_bytes: int, max_sockets: int
) -> tuple[bytearray, list[socket.socket]]:
    """A request's JSON, and the sockets that came with it. Raises `EOFError` at a broken frame."""
    start, descriptors, _, _ = socket.recv_fds(connection, LENGTHS.size, max_sockets)
    lengths = start + read_exactly(connection, LENGTHS.size - len(start))
    header_size, body_size = LENGTHS.unpack(lengths)
    if header_size > max_bytes or body_size:
        raise EOFError
    return read_exactly(connection, header_size), [socket.socket(fileno=d) for d in descriptors]
