"""Proposals ask for room under the caps in the order of their iterations.

Otherwise a cap could deny iteration n and grant n + 1, which is then paid for and never scored.
"""

import threading

from explore_cluster.runs.spend.reservations import LimiterAnswer, LimiterChannel


class ReservationTurn:
    """One proposal's `LimiterChannel`. Its first reservation waits for the previous proposal's."""

    def __init__(self, channel: LimiterChannel, before: "ReservationTurn | None") -> None:
        self._channel, self._before = channel, before
        self._over = threading.Event()
        self._answer: bytes | None = None

    def ask(self, question: bytes) -> bytes:
        if self._over.is_set():
            return self._channel.ask(question)
        self._answer = (self._before and self._before._refusal()) or self._channel.ask(question)
        self.end()
        return self._answer

    def tell(self, news: bytes) -> None:
        self._channel.tell(news)

    def end(self) -> None:
        self._before = None
        self._over.set()

    def _refusal(self) -> bytes | None:
        self._over.wait()
        refused = self._answer and LimiterAnswer.model_validate_json(self._answer).refusal
        return self._answer if refused else None
