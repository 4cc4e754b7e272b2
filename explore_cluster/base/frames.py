"""Messages between a slot and its runner: two lengths, a JSON header, and an opaque body."""

import contextlib
import select
import socket
import struct
import time

_LENGTHS = struct.Struct("!II")
MAX_FRAME_BYTES = 64 * 2**20

Frame = tuple[bytes, bytes]


class Channel:
    """Never blocks for longer than asked, so a stuck peer cannot keep a slot from its lease."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        self._socket = connection
        self._incoming = bytearray()
        self._outgoing = bytearray()
        self._events = select.poll()
        self._events.register(connection, select.POLLIN)

    def send(self, header: bytes, body: bytes = b"") -> None:
        """Queue a frame. `receive` sends it."""
        self._outgoing += _LENGTHS.pack(len(header), len(body)) + header + body

    def send_now(self, header: bytes, body: bytes) -> None:
        """Send a frame, however long that takes, while another thread may be in `receive`."""
        unsent = memoryview(_LENGTHS.pack(len(header), len(body)) + header + body)
        room = select.poll()
        room.register(self._socket, select.POLLOUT)
        while unsent and room.poll():
            with contextlib.suppress(BlockingIOError):
                unsent = unsent[self._socket.send(unsent) :]

    def receive(self, timeout: float | None = None) -> Frame | None:
        """The next frame, or None after `timeout`. Raises `EOFError` if there will be none."""
        give_up = None if timeout is None else time.monotonic() + timeout
        try:
            while (frame := self._take_frame()) is None:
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
        return frame

    def close(self) -> None:
        self._socket.close()

    def _flush(self) -> None:
        if self._outgoing:
            with contextlib.suppress(BlockingIOError):
                del self._outgoing[: self._socket.send(self._outgoing)]
            self._events.modify(self._socket, select.POLLIN | select.POLLOUT * bool(self._outgoing))

    def _take_frame(self) -> Frame | None:
        if len(self._incoming) < _LENGTHS.size:
            return None
        header, body = _LENGTHS.unpack_from(self._incoming)
        if header + body > MAX_FRAME_BYTES:
            raise EOFError
        middle = _LENGTHS.size + header
        if len(self._incoming) < middle + body:
            return None
        whole = bytes(self._incoming[: middle + body])
        del self._incoming[: middle + body]
        return whole[_LENGTHS.size : middle], whole[middle:]
