"""What a runner may request of its slot during an attempt, and the runner's end of that."""

import itertools
import secrets
import threading
from dataclasses import dataclass
from typing import Self

from explore_cluster.base.frames import Channel, Frame

ASK, TELL, FETCH, SERVER = b"ask", b"tell", b"fetch", b"server"
# A grant may pass to a new runner, which must not take the old one's answers for its own.
_NUMBERS = itertools.count(secrets.randbelow(2**40) + 1)


@dataclass(frozen=True)
class RunnerRequest:
    """Its frame's header is its kind and number. The answer's header is the number alone."""

    kind: bytes
    number: int
    body: bytes

    @classmethod
    def read(cls, frame: Frame) -> Self | None:
        kind, _, number = frame[0].partition(b" ")
        known = kind in (ASK, TELL, FETCH, SERVER) and number.isdigit()
        return cls(kind, int(number), frame[1]) if known else None


class Requester:
    """Serves one attempt. Any thread may use it, and one that waits holds up no other."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._condition = threading.Condition()
        self._answers: dict[int, bytes | None] = {}
        self._reading = self._closed = self.used = False

    def tell(self, body: bytes) -> None:
        with self._condition:
            self._send(TELL, body)

    def request(self, kind: bytes, body: bytes) -> bytes:
        with self._condition:
            number = self._send(kind, body)
            self._answers[number] = None
            try:
                while (answer := self._answers[number]) is None:
                    self._condition.wait() if self._reading else self._read_one()
            finally:
                del self._answers[number]
                self._condition.notify_all()
            return answer

    def close(self) -> None:
        """Wait for the answers that are due, so that none is taken for the next assignment."""
        with self._condition:
            self._closed = True
            self._condition.wait_for(lambda: not self._answers)

    def _send(self, kind: bytes, body: bytes) -> int:
        if self._closed:
            raise RuntimeError("the unit has ended; join your threads before you return")
        number, self.used = next(_NUMBERS), True
        self._channel.send_now(b"%s %d" % (kind, number), body)
        return number

    def _read_one(self) -> None:
        self._reading = True
        self._condition.release()
        try:
            frame = self._channel.receive()
        finally:
            self._condition.acquire()
            self._reading = False
            self._condition.notify_all()
        if frame and int(frame[0]) in self._answers:
            self._answers[int(frame[0])] = frame[1]
