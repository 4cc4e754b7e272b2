"""An episode's limits on model calls, cost and time."""

import time
from collections.abc import Mapping

from explore_cluster.base.errors import encodable
from explore_cluster.kinds.episodes.options import EpisodeOptions
from explore_cluster.kinds.episodes.records import EpisodeSummary, Status
from explore_cluster.models.client import Model
from explore_cluster.models.prompt import Messages
from explore_cluster.runs.caps import Tokens


class EpisodeOver(Exception):
    """Ends the episode with a status."""

    def __init__(self, status: Status, error: str | None = None) -> None:
        super().__init__(error)
        self.status, self.error = status, error


class EpisodeBudget:
    """Makes an episode's model calls within its limits, and adds their usage to `summary`."""

    def __init__(
        self, models: Mapping[str, Model], options: EpisodeOptions, summary: EpisodeSummary
    ):
        self._models, self._options, self._summary = models, options, summary
        self._began = time.monotonic()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    def seconds_left(self) -> float:
        """The episode's remaining time. Raises `EpisodeOver` if it has run out."""
        left = self._options.max_minutes * 60 - self.seconds
        if left <= 0:
            raise EpisodeOver("wall_time_exhausted")
        return left

    def call(self, role: str, system: str, messages: Messages) -> str:
        summary, options = self._summary, self._options
        if role == "main" and summary.model_calls >= options.max_calls:
            raise EpisodeOver("budget_exhausted")
        if role != "main" and summary.service_calls >= options.max_service_calls:
            raise EpisodeOver("budget_exhausted")
        if options.max_cost_usd is not None and summary.cost_usd >= options.max_cost_usd:
            raise EpisodeOver("cost_exhausted")
        self.seconds_left()
        model, began = self._models[role if role in self._models else "main"], time.monotonic()
        reply = model.complete(system, messages, kind="verifier" if role == "verifier" else "agent")
        summary.model_seconds += time.monotonic() - began
        summary.model_calls += role == "main"
        summary.service_calls += role != "main"
        summary.cost_usd += reply.cost_usd or 0
        summary.unpriced_calls += reply.cost_usd is None
        summary.scripted |= reply.scripted
        used = dict(reply.usage or Tokens())
        summary.tokens = Tokens(**{name: sofar + used[name] for name, sofar in summary.tokens})
        return encodable(reply.text)
