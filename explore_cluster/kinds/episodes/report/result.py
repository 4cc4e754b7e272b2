"""The result of a run of episodes, and how a terminal shows it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Self

from pydantic import BaseModel
from rich.console import RenderableType

from explore_cluster.base.statistics import wilson_interval
from explore_cluster.base.text import count, shortened
from explore_cluster.kinds.episodes.records import EpisodeSummary
from explore_cluster.reports.results import RunResult
from explore_cluster.reports.terminal import line, spend_parts, table

_MOST_ERRORS = 3


class EpisodeResult(EpisodeSummary):
    folder: str
    """Its manifest, trace, frames and summary, relative to the run directory."""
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

    @classmethod
    def of(cls, episodes: Sequence[EpisodeSummary]) -> Self:
        verdicts = [each.success for each in episodes if each.success is not None]
        scored, successes = len(verdicts), sum(verdicts)
        low, high = wilson_interval(successes, scored) if scored else (None, None)
        return cls(
            scored=scored,
            successes=successes,
            rate=successes / scored if scored else None,
            low=low,
            high=high,
            infrastructure_errors=sum(each.infrastructure_error for each in episodes),
            shield_rejections=sum(each.shield_rejections for each in episodes),
        )

    def shown(self) -> tuple[str, str]:
        """The rate and its interval."""
        if self.rate is None or self.low is None or self.high is None:
            return "–", ""
        return _percent(self.rate), f"{_percent(self.low)} to {_percent(self.high)}"


class EpisodesResult(RunResult):
    planned: int
    """Tasks × seeds."""
    episodes: list[EpisodeResult]
    overall: SuccessRate
    by_task: dict[str, SuccessRate]
    warnings: list[str]
    """What must be said beside the rates, such as that they rest on privileged state."""

    def _verdict(self) -> str:
        overall = self.overall
        if not overall.scored:
            return "No episode has a score."
        rate, interval = overall.shown()
        succeeded = f"{overall.successes:,} of {count(overall.scored, 'episode')} succeeded"
        return f"{succeeded}: {rate} (95% interval {interval})."

    def _parts(self) -> Iterator[RenderableType]:
        columns = ["task", ">successes", ">rate", ">95% interval", ">rejections", ">left out"]
        rows = (
            [task, f"{each.successes}/{each.scored}", *each.shown(), *_counts(each)]
            for task, each in self.by_task.items()
        )
        if self.by_task:
            yield from (line(""), table(columns, rows), line(""))
        yield from spend_parts(self.spend, {})
        yield line(self._verdict(), "bold")
        if endings := Counter(each.status for each in self.episodes).most_common():
            yield line(
                f"Endings: {', '.join(f'{status} ×{times:,}' for status, times in endings)}."
            )
        yield from (line(f"Note: {note}", "yellow") for note in self.warnings)


def notes_on(episodes: Sequence[EpisodeSummary], planned: int, driver: str | None) -> Iterator[str]:
    failed = [each for each in episodes if each.infrastructure_error]
    if failed:
        yield f"The rates leave out {count(len(failed), 'episode')} whose infrastructure failed."
    for error, times in Counter(each.error for each in failed).most_common(_MOST_ERRORS):
        yield f"In {count(times, 'episode')}: {shortened(error or '', 400)}"
    if owed := planned - len(failed) - sum(each.success is not None for each in episodes):
        yield f"{owed:,} of {count(planned, 'episode')} did not run to the end yet."
    if used := [each.privileges_used for each in episodes if each.privileges_used]:
        names = ", ".join(sorted({name for each in used for name in each}))
        yield f"{count(len(used), 'episode')} used the simulator's privileged state: {names}."
    if bare := sum(each.unsandboxed for each in episodes):
        yield f"{count(bare, 'episode')} ran with no sandbox, so a program could forge its result."
    for note in dict.fromkeys(note for each in episodes for note in each.notes):
        yield f"{note[:1].upper()}{note[1:]}"
    if driver == "metaworld" and len(failed) < len(episodes):
        yield "These scores are of a joint-control variant of Meta-World."


def _counts(rate: SuccessRate) -> tuple[str, str]:
    return f"{rate.shield_rejections:,}", f"{rate.infrastructure_errors:,}"


def _percent(share: float) -> str:
    """A percentage that rounds to neither 0% nor 100% unless it is exactly that."""
    return f"{share:.0%}" if share in (0, 1) else f"{min(max(share, 0.001), 0.999):.1%}"
