"""Messages on a local socket: two lengths, a JSON header, and an opaque body.

`robot stop` imports this module and must start quickly, so it uses only the standard library.
"""

import contextlib
import select
import socket
import struct
import time

LENGTHS = struct.Struct("!II")
MAX_FRAME_BYTES = 64 * 2**20

Frame = tuple[bytes, bytes]


def frame(header: bytes, body: bytes | bytearray = b"") -> bytes:
    return LENGTHS.pack(len(header), len(body)) + header + body


def read_frame(connection: socket.socket) -> tuple[bytearray, bytearray]:
    """Wait for the next frame from a trusted peer."""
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


class Channel:
    """`send` only queues and `receive` takes a timeout, so a stuck peer cannot keep a slot from
    renewing its lease. Only `send_now` may block."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        self._socket = connection
        self._incoming = bytearray()
        self._outgoing = bytearray()
        self._events = select.poll()
        self._events.register(connection, select.POLLIN)

    def send(self, header: bytes, body: bytes = b"") -> None:
        """Queue a frame. `receive` sends it."""
        self._outgoing += frame(header, body)

    def send_now(self, header: bytes, body: bytes) -> None:
        """Send a frame, however long that takes, while another thread may be in `receive`."""
        unsent = memoryview(frame(header, body))
        room = select.poll()
        room.register(self._socket, select.POLLOUT)
        while unsent and room.poll():
            with contextlib.suppress(BlockingIOError):
                unsent = unsent[self._socket.send(unsent) :]

    def receive(self, timeout: float | None = None) -> Frame | None:
        """The next frame, or None after `timeout`. Raises `EOFError` if there will be none."""
        give_up = None if timeout is None else time.monotonic() + timeout
        try:
            while (taken := self._take_frame()) is None:
                self._flush()
                wait = None if give_up is None else max(0, give_up - time.monotonic()) * 1000
                ready = self._events.poll(wait)
                if not ready:
                    return None
                if ready[0][1] != select.POLLOUT:
                    received = self._socket.recv(1 << 16)
                    if not received:
                        raise EOFError
                    self._incoming += received
        except ConnectionError:
            raise EOFError from None
        return taken

    def close(self) -> None:
        self._socket.close()

    def _flush(self) -> None:
        if self._outgoing:
            with contextlib.suppress(BlockingIOError):
                del self._outgoing[: self._socket.send(self._outgoing)]
            self._events.modify(self._socket, select.POLLIN | select.POLLOUT * bool(self._outgoing))

    def _take_frame(self) -> Frame | None:
        if len(self._incoming) < LENGTHS.size:
            return None
        header, body = LENGTHS.unpack_from(self._incoming)
        if header + body > MAX_FRAME_BYTES:
            raise EOFError
        middle = LENGTHS.size + header
        if len(self._incoming) < middle + body:
            return None
        whole = bytes(self._incoming[: middle + body])
        del self._incoming[: middle + body]
        return whole[LENGTHS.size : middle], whole[middle:]
