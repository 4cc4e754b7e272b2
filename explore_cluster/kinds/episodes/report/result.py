"""The result of a run of episodes, and how a terminal shows it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Self

from pydantic import BaseModel
from rich.console import RenderableType

from explore_cluster.base.statistics import wilson_interval
from explore_cluster.base.text import count, number
from explore_cluster.kinds.episodes.records import EpisodeSummary
from explore_cluster.kinds.episodes.report.comparison import PolicyComparison
from explore_cluster.reports.results import RunResult
from explore_cluster.reports.terminal import line, spend_parts, table


class EpisodeResult(EpisodeSummary):
    folder: str
    """Its manifest, trace, frames and summary, relative to the run directory."""
    video: str | None = None
    """An MP4, relative to the run directory."""
    epoch: int
    node: str | None
    attempt: int


class SuccessRate(BaseModel):
    scored: int
    successes: int
    rate: float | None
    low: float | None
    high: float | None
    """With `low`, a 95% Wilson interval."""
    infrastructure_errors: int
    """These are not among the scored."""
    shield_rejections: int
    mean_reward: float | None = None
    policy_faults: int = 0
    out_of_range_actions: int = 0

    @classmethod
    def of(cls, episodes: Sequence[EpisodeSummary]) -> Self:
        verdicts = [each.success for each in episodes if each.success is not None]
        scored, successes = len(verdicts), sum(verdicts)
        low, high = wilson_interval(successes, scored) if scored else (None, None)
        rewards = [e.reward for e in episodes if e.success is not None and e.reward is not None]
        return cls(
            scored=scored,
            successes=successes,
            rate=successes / scored if scored else None,
            low=low,
            high=high,
            infrastructure_errors=sum(each.infrastructure_error for each in episodes),
            shield_rejections=sum(each.shield_rejections for each in episodes),
            mean_reward=fmean(rewards) if rewards else None,
            policy_faults=sum(each.policy_fault is not None for each in episodes),
            out_of_range_actions=sum(each.out_of_range_actions for each in episodes),
        )

    def shown(self) -> tuple[str, str]:
        """The rate and its interval."""
        if self.rate is None or self.low is None or self.high is None:
            return "–", ""
        return _percent(self.rate), f"{_percent(self.low)} to {_percent(self.high)}"


class EpisodesResult(RunResult):
    planned: int
    """Tasks × seeds, and × policies if there are any."""
    episodes: list[EpisodeResult]
    overall: SuccessRate
    by_task: dict[str, SuccessRate]
    by_policy: dict[str, SuccessRate] = {}
    comparison: PolicyComparison | None = None
    """Null if a model drove."""
    warnings: list[str]
    """What must be said beside the rates, such as that they rest on privileged state."""

    def _verdict(self) -> str:
        overall = self.overall
        if not overall.scored:
            return "No episode has a score."
        rate, interval = overall.shown()
        succeeded = f"{overall.successes:,} of {count(overall.scored, 'episode')} succeeded"
        sentences = [f"{succeeded}: {rate} (95% interval {interval})."]
        if self.comparison and self.comparison.pairs:
            sentences = [self.comparison.verdict]
        for name, own in self.by_policy.items():
            if own.policy_faults:
                share = f"{own.policy_faults:,} of its {count(own.scored, 'episode')}"
                sentences.append(f"A refused action of {name} ended {share}.")
        if leaning := sum("expert" in each.privileges_used for each in self.episodes):
            sentences.append(f"The scripted expert drove in {count(leaning, 'episode')}.")
        return " ".join(sentences)

    def _table(self) -> RenderableType:
        shared = [">successes", ">rate", ">95% interval"]
        if self.by_policy:
            columns, rates = ["policy", *shared, ">mean reward", ">faults"], self.by_policy
        else:
            columns, rates = ["task", *shared, ">rejections"], self.by_task
        own = _policy_figures if self.by_policy else lambda rate: [f"{rate.shield_rejections:,}"]
        rows = (
            [name, f"{r.successes}/{r.scored}", *r.shown(), *own(r), f"{r.infrastructure_errors:,}"]
            for name, r in rates.items()
        )
        return table([*columns, ">left out"], rows)

    def _parts(self) -> Iterator[RenderableType]:
        if self.by_task:
            yield from (line(""), self._table(), line(""))
        yield from spend_parts(self.spend, {})
        yield line(self._verdict(), "bold")
        if endings := Counter(each.status for each in self.episodes).most_common():
            yield line(
                f"Endings: {', '.join(f'{status} ×{times:,}' for status, times in endings)}."
            )
        yield from (line(f"Note: {note}", "yellow") for note in self.warnings)


def _policy_figures(rate: SuccessRate) -> list[str]:
    return [
        "–" if rate.mean_reward is None else number(rate.mean_reward),
        f"{rate.policy_faults:,}",
    ]


def _percent(share: float) -> str:
    """A percentage that rounds to neither 0% nor 100% unless it is exactly that."""
    return f"{share:.0%}" if share in (0, 1) else f"{min(max(share, 0.001), 0.999):.1%}"
