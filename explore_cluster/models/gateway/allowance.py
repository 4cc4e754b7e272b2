"""What one cell or proposal may spend through its gateway, within the run's caps."""

import contextlib
import math
import threading
from collections.abc import Iterator

from explore_cluster.models.transcript import Call


class LimitReached(Exception):
    """A call does not fit the allowance. That is the program's own failure."""


class Allowance:
    """Retries and lost attempts do not count, as they are not the program's doing."""

    def __init__(self, max_calls: int | None, max_cost_usd: float | None, per: str) -> None:
        """`per` ends the names of the options, as in `max_calls_per_cell`."""
        self._max_calls, self._per = max_calls or math.inf, per
        self._max_cost = math.inf if max_cost_usd is None else max_cost_usd
        self._condition, self._held = threading.Condition(), list[float]()
        self.calls = self.tokens = 0
        self.cost_usd = 0.0

    @contextlib.contextmanager
    def spending(self, call: Call, worst_cost: float, most_tokens: int) -> Iterator[None]:
        """Hold a call's worst case, and afterwards count what `call` says that it used."""

        def fits() -> bool:
            return self.cost_usd + sum(self._held) + worst_cost <= self._max_cost

        with self._condition:
            self._condition.wait_for(lambda: fits() or not self._held)
            if self.calls >= self._max_calls:
                raise LimitReached(f"the program passed max_calls_per_{self._per} = {self.calls}")
            if not fits():
                raise LimitReached(
                    f"the program would pass max_cost_usd_per_{self._per} = {self._max_cost:g}: "
                    f"it has spent ${self.cost_usd:.4g}, and a call may cost ${worst_cost:.4g}"
                )
            self.calls += 1
            self._held.append(worst_cost)
        try:
            yield
        finally:
            with self._condition:
                self._held.remove(worst_cost)
                if call.finish_reason:
                    self.cost_usd += worst_cost if call.cost_usd is None else call.cost_usd
                    self.tokens += call.usage.total if call.usage else most_tokens
                self._condition.notify_all()
