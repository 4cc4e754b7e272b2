"""Keeping a model's calls within its requests and tokens a minute, for the whole fleet. No I/O."""

import math

from explore_cluster.runs.spend.reservations import Reservation, Settlement

# A second more than a minute, as a call reaches the provider a little after it is granted.
_WINDOW_SECONDS = 61
# The limiter looks at waiting calls only now and then. It may catch up on this much lost time.
_SLACK_SECONDS = 0.25


class Pacer:
    """Requests are evenly spaced, since providers also apply a limit to each second of a minute.

    A call counts at its worst case in tokens until it is known what it used.
    """

    def __init__(self) -> None:
        self._recent: dict[str, tuple[float, int]] = {}
        """When each attempt of the last minute started and its tokens, oldest first."""
        self._tokens, self._next_start = 0, -math.inf

    def try_start(self, wanted: Reservation, now: float) -> bool:
        """Count the call, if it may start now. One that is over the limit by itself goes alone."""
        while self._recent and now >= next(iter(self._recent.values()))[0] + _WINDOW_SECONDS:
            self._tokens -= self._recent.pop(next(iter(self._recent)))[1]
        requests = wanted.requests_per_minute or math.inf
        too_large = self._tokens + wanted.tokens > (wanted.tokens_per_minute or math.inf)
        if now < self._next_start or len(self._recent) >= requests or (too_large and self._tokens):
            return False
        self._next_start = max(self._next_start, now - _SLACK_SECONDS) + 60 / requests
        self._recent[wanted.attempt] = now, wanted.tokens
        self._tokens += wanted.tokens
        return True

    def settle(self, settlement: Settlement) -> None:
        if settlement.attempt in self._recent and (
            settlement.tokens or settlement.ending == "refused"
        ):
            began, reserved = self._recent[settlement.attempt]
            used = settlement.tokens.total if settlement.tokens else 0
            self._recent[settlement.attempt] = began, used
            self._tokens += used - reserved
