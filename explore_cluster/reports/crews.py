"""Crews for a terminal: of a run, of a drill and of a replay."""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from rich.console import RenderableType

from explore_cluster.base.text import count, duration, shortened
from explore_cluster.crews.history import CrewResult, Rebuild
from explore_cluster.reports.terminal import line, spend_parts, table

if TYPE_CHECKING:
    from explore_cluster.crews.replay import ReplayResult

_MOST_REBUILDS = 20
_WIDEST_CREW = 60


def live_time(steps: int) -> str:
    return duration(steps / 60_000) if steps else "none"


def shown_crew(crew: Sequence[str]) -> str:
    return shortened(", ".join(crew), _WIDEST_CREW) or "none"


def rebuilds_in_order(crews: Sequence[CrewResult]) -> list[tuple[Rebuild, str]]:
    """Each with its arm."""
    return sorted(((r, c.arm_key) for c in crews for r in c.rebuilds), key=lambda each: each[0].t)


def crew_parts(crews: Sequence[CrewResult]) -> Iterator[RenderableType]:
    if not crews:
        return
    rows = (
        [
            each.arm_key,
            each.policy,
            *(f"{n:,}" for n in (each.size, each.drops, len(each.rebuilds), each.deferred)),
            live_time(each.steps_without_crew),
        ]
        for each in crews
    )
    yield table(
        ["crew of", "policy", ">size", ">drops", ">rebuilt", ">deferred", ">without crew"], rows
    )
    yield from (line(note, "yellow") for note in crew_notes(crews))
    yield line("")


def crew_notes(crews: Sequence[CrewResult]) -> Iterator[str]:
    for each in crews:
        whose = f"Arm {each.arm_key}: " if len(crews) > 1 else ""
        if fallbacks := each.sources.get("fallback"):
            decisions = count(sum(each.sources.values()), "decision")
            yield (
                f"{whose}{fallbacks:,} of {decisions} fell back from the model to the heuristic; "
                "each decision's record says why."
            )
        if each.exploratory:
            yield f"{whose}The model's weights could not be pinned, so its crews are exploratory."


def rebuild_parts(
    crews: Sequence[CrewResult], time: Callable[[int], str] = live_time
) -> Iterator[RenderableType]:
    """Each arm's first crew, and the earliest rebuilds."""
    rebuilds = rebuilds_in_order(crews)
    rows = [[each.arm_key, "start", "", shown_crew(each.initial_crew)] for each in crews]
    rows += (
        [arm, time(each.t), each.dropped, shown_crew(each.crew)]
        for each, arm in rebuilds[:_MOST_REBUILDS]
    )
    if rows:
        first = 0 if len(crews) > 1 else 1
        yield table(["arm", ">at", "dropped", "crew"][first:], (row[first:] for row in rows))
        if (more := len(rebuilds) - _MOST_REBUILDS) > 0:
            yield line(f"and {more:,} more; --json has them all", "dim")
        yield line("")


def replay_parts(result: "ReplayResult") -> Iterator[RenderableType]:
    if result.comparison:
        yield from _comparison_parts(result)
    else:
        yield from rebuild_parts(result.arms, live_time if result.step_seconds else "{:,}".format)
        yield line(_verdict(result), "bold")
        yield from (line(note, "yellow") for note in crew_notes(result.arms))
    if result.idle_events:
        idle = count(result.idle_events, "event")
        yield line(f"{idle} changed nothing: the node was already dead, or already live.", "yellow")
    if result.matches_run is not None:
        yield line(f"These are {'' if result.matches_run else 'not '}the crews that the run had.")
    yield from spend_parts(result.spend, {})
    yield line(f"SHA-256 of the events of seed {result.seed}: {result.events_sha256}")
    yield line(f"The events and decisions are in {result.run_dir}")


def _verdict(result: "ReplayResult") -> str:
    if lacking := next((arm for arm in result.arms if not arm.initial_crew), None):
        whose = f" for arm {lacking.arm_key}" if len(result.arms) > 1 else ""
        return (
            f"No crew was ever built{whose}: {count(lacking.size, 'node')} were never free at once."
        )
    rebuilt = "all" if result.every_drop_rebuilt else f"only {len(result.rebuilds):,}"
    steps = result.steps_without_crew
    waited = duration(steps * result.step_seconds / 60) if result.step_seconds else None
    return (
        f"{count(result.drops, 'drop')}, {rebuilt} rebuilt; {result.deferred:,} deferred, "
        f"with {waited or count(steps, 'step')} without a crew."
    )


def _comparison_parts(result: "ReplayResult") -> Iterator[RenderableType]:
    rows = (
        [
            each.policy,
            f"{each.drops:,.1f}",
            "{:+,.1f} ({:+,.1f} to {:+,.1f})".format(each.extra_drops, *each.extra_drops_interval)
            if each.policy != "agent"
            else "",
            f"{each.deferred:,.1f}",
            f"{each.steps_without_crew:,.1f}",
        ]
        for each in result.comparison
    )
    yield table(["policy", ">drops", ">more than agent", ">deferred", ">steps without crew"], rows)
    means = f"Means over {result.seeds:,} seeds, with 95% intervals of paired differences."
    yield line(means + (" A step is a millisecond." if result.step_seconds else ""), "dim")
    for each in result.comparison:
        if each.fallbacks:
            fell = count(each.fallbacks, "decision")
            yield line(f"{fell} of {each.policy} fell back to the heuristic.", "yellow")
    yield line("")
