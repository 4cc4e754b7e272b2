"""A frame on a robot's socket: two lengths, JSON, and the bytes that the JSON points to.

`robot stop` imports this module, so it must not import numpy.
"""

import socket
import struct

LENGTHS = struct.Struct("!II")


def frame(header: bytes, body: bytes | bytearray = b"") -> bytes:
    return LENGTHS.pack(len(header), len(body)) + header + body


def read_frame(connection: socket.socket) -> tuple[bytearray, bytearray]:
    header_size, body_size = LENGTHS.unpack(read_exactly(connection, LENGTHS.size))
    return read_exactly(connection, header_size), read_exactly(connection, body_size)


def read_exactly(connection: socket.socket, size: int) -> bytearray:
    buffer = bytearray(size)
    rest = memoryview(buffer)
    while rest:
        count = connection.recv_into(rest)
        if not count:
            raise EOFError
        rest = rest[count:]
    return buffer
