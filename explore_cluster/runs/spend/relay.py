"""The thread that carries units' reservations to the limiter, and its answers back."""

import logging
import threading

from pydantic import ValidationError

from explore_cluster.fleet.client.mail import Mailbox, Message
from explore_cluster.fleet.client.run_lease import RunLease
from explore_cluster.runs.spend.limiter import SpendLimiter
from explore_cluster.runs.spend.reservations import LimiterAnswer, Reservation, Settlement

# A message wakes the thread at once. This only bounds how soon it notices a dead caller or a stop.
_WAIT_SECONDS = 0.1

log = logging.getLogger(__name__)


class Relay:
    def __init__(self, lease: RunLease, limiter: SpendLimiter) -> None:
        self._mailbox, self._limiter = Mailbox(lease), limiter
        self._questions: dict[str, Message] = {}
        self._new: dict[str, Reservation] = {}
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Grant no more, journal the settlements that have arrived, and end the thread."""
        self._limiter.grant_no_more()
        self._closing.set()
        self._thread.join()
        self._mailbox.close()

    def _serve(self) -> None:
        try:
            while not self._closing.is_set():
                self._exchange(0 if self._new else _WAIT_SECONDS)
            while self._limiter.grants() and self._exchange(0):
                pass
        except Exception as error:
            self._limiter.stop(error)

    def _exchange(self, wait: float) -> bool:
        """Pass one batch of messages to the limiter and send its answers. Returns whether any came.

        A settlement leaves Redis only after the journal has it. A reservation waits one round,
        which shows whether its sender still holds its grant. Otherwise one that a dead caller left
        behind would be granted, and then charged as lost.
        """
        asking = {message.sender for message in self._questions.values()}
        delivery = self._mailbox.receive(asking | self._limiter.grants(), wait)
        ended, new, self._new = set(delivery.ended), self._new, {}
        if not delivery.reached:
            return False  # Its questions will come again.
        wanted = [(each, self._questions[attempt].sender) for attempt, each in new.items()]
        settlements = [
            settlement for message in delivery.messages if (settlement := self._read(message))
        ]
        for attempt, answer in self._limiter.serve(wanted, settlements, ended).items():
            self._new.pop(attempt, None)
            self._answer(self._questions.pop(attempt), answer)
        if ended:
            self._questions = {a: m for a, m in self._questions.items() if m.sender not in ended}
            self._new = {a: each for a, each in self._new.items() if a in self._questions}
        return bool(delivery.messages)

    def _read(self, message: Message) -> Settlement | None:
        try:
            if message.question is None:
                return Settlement.model_validate_json(message.body)
            wanted = Reservation.model_validate_json(message.body)
            self._questions[wanted.attempt], self._new[wanted.attempt] = message, wanted
        except ValidationError:
            log.warning("Node %s sent a message that this version cannot read.", message.node)
        return None

    def _answer(self, message: Message, answer: LimiterAnswer) -> None:
        self._mailbox.answer(message, answer.model_dump_json().encode())
