"""The messages of openpi's protocol: msgpack on a WebSocket, with a form for numpy's arrays.

A server first sends a dict about itself. It then answers each request with a dict, or with text if
it failed.
"""

from typing import Any

import msgpack
import numpy as np

_ARRAY, _SCALAR = b"__ndarray__", b"__npgeneric__"

SOCKET_OPTIONS: dict[str, Any] = {"compression": None, "max_size": None, "ping_interval": None}
"""Images compress badly, and a server that is busy with its model answers no ping."""


def pack(message: object) -> bytes:
    packed: bytes = msgpack.packb(message, default=_from_numpy)
    return packed


def unpack(message: bytes) -> Any:
    return msgpack.unpackb(message, object_hook=_to_numpy, strict_map_key=False)


def _from_numpy(value: object) -> dict[bytes, object]:
    if not isinstance(value, np.ndarray | np.generic) or value.dtype.kind in "VOc":
        raise TypeError(f"openpi's protocol cannot carry {value!r:.80}")
    if isinstance(value, np.generic):
        return {_SCALAR: True, b"data": value.item(), b"dtype": value.dtype.str}
    return {
        _ARRAY: True,
        b"data": value.tobytes(),
        b"dtype": value.dtype.str,
        b"shape": value.shape,
    }


def _to_numpy(fields: dict[Any, Any]) -> object:
    if _ARRAY in fields:  # `frombuffer` refuses arrays of objects, which would be pointers.
        return np.frombuffer(fields[b"data"], fields[b"dtype"]).reshape(fields[b"shape"]).copy()
    if _SCALAR in fields:
        return np.dtype(fields[b"dtype"]).type(fields[b"data"])
    return fields
