"""Results and status for a terminal. Every cell is `Text`, so that nothing in it is markup."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from explore_cluster.base.text import count, duration, number, printable
from explore_cluster.fleet.protocol.units import Setback
from explore_cluster.fleet.store.survey import FULL_REASON
from explore_cluster.reports.item_history import Story
from explore_cluster.reports.results import RunResult
from explore_cluster.reports.spend import has_calls, spend_line, spend_notes, spend_table
from explore_cluster.reports.status import FleetStatus, RunStatus
from explore_cluster.runs.caps import Spend
from explore_cluster.runs.progress import Progress, TrackProgress

_MOST_ROWS = 20


def line(text: str, style: str = "") -> Text:
    return Text(printable(text, lines=True), style)


def table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> Table:
    """A column whose name starts with > is aligned right."""
    drawn = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for name in columns:
        drawn.add_column(
            Text(printable(name.lstrip(">"))),
            justify="right" if name[:1] == ">" else "left",
            overflow="fold",
        )
    for row in rows:
        drawn.add_row(*(Text(printable(cell)) for cell in row))
    return drawn


def result_parts(result: RunResult) -> Iterator[RenderableType]:
    status = f"{result.status} ({result.reason})" if result.reason else result.status
    yield line(
        f"{result.name}: {status}, after {duration(result.active_minutes)} of active time", "bold"
    )
    yield from result._parts()
    if result.error:
        yield line(f"Error: {result.error}", "red")
    yield line(f"Run directory: {result.run_dir}")


def spend_parts(
    spend: Spend, novelty_per_usd: Mapping[str, float | None]
) -> Iterator[RenderableType]:
    if has_calls(spend):
        shown = spend_table(spend, novelty_per_usd)
        yield table([*shown.names, *(f">{name}" for name in shown.figures)], shown.rows)
        yield from (line(note, "dim") for note in spend_notes(spend))
        yield line("")


def progress_line(progress: Progress) -> str:
    going = [track for track in progress.tracks if track.stop_reason is None]
    tracks = [
        f"{track.title}: epoch {track.epoch}{headline(track, ', ')}"
        for track in going or progress.tracks[-1:]
    ]
    return "; ".join([*tracks, *_tallies(progress), _busy(progress), *_time_and_spend(progress)])


def headline(track: TrackProgress, lead: str) -> str:
    """A track's first figure, after `lead`, if it has any."""
    return next((f"{lead}{name} {number(value)}" for name, value in track.figures.items()), "")


def progress_view(progress: Progress) -> RenderableType:
    tracks = progress.tracks
    names = [*dict.fromkeys(name for track in tracks for name in track.figures if name != "units")]
    rows = (
        [
            track.title,
            str(track.epoch),
            track.stop_reason or (f"{track.units_done}/{track.units}" if track.units else ""),
            *(number(track.figures[name]) if name in track.figures else "" for name in names),
            "" if track.stop_reason or track.minutes_left is None else duration(track.minutes_left),
        ]
        for track in tracks
    )
    of_arms = any("arm" in track.label for track in tracks)
    done = [f"{progress.tracks_done} of {progress.track_count} replicates done"] if of_arms else []
    done += _tallies(progress)
    figures = (f">{name}" for name in names)
    timed = ">time left" if progress.minutes_left is not None else ""
    parts: list[RenderableType] = [
        table(["arm" if of_arms else "", ">epoch", ">units", *figures, timed], rows),
        line("; ".join([_busy(progress), *done, *_time_and_spend(progress)])),
    ]
    for track in tracks:
        if track.crew is not None:
            parts.append(line(f"Crew of {track.title}: {', '.join(track.crew) or 'none'}"))
    waiting = (line(f"Waiting: {reason}", "yellow") for reason in progress.waiting)
    return Group(*(parts if tracks else []), *waiting)


def _tallies(progress: Progress) -> list[str]:
    return [track.tally for track in progress.tracks if track.tally]


def _busy(progress: Progress) -> str:
    if not progress.slots:
        # Any other cause is in `waiting`, which leaves these two out at first.
        usual = "" if progress.waiting else " yet (one may be starting, or installing packages)"
        return f"no node is ready{usual}"
    return f"{progress.busy_slots}/{progress.slots} slots busy"


def _time_and_spend(progress: Progress) -> list[str]:
    left = progress.minutes_left
    spent = [spend_line(progress.spend)] if has_calls(progress.spend) else []
    return spent if left is None else [f"at most {duration(left)} left", *spent]


def status_parts(status: FleetStatus) -> Iterator[RenderableType]:
    if status.redis:
        yield line(
            f"Fleet at {status.redis}: {count(len(status.nodes), 'node')}, "
            f"{count(status.leases_lost, 'lease')} lost",
            "bold",
        )
    if status.redis_full:
        yield line(f"{FULL_REASON}.", "red")
    if status.nodes:
        yield line("")
        yield table(
            ["node", "state", ">busy", ">memory MiB", ">GPUs", "queues", "owns", "host"],
            (
                [
                    n.name,
                    n.state,
                    f"{n.busy}/{n.slots}",
                    f"{n.memory_used_mib:,}/{n.memory_mib:,}",
                    f"{n.gpus_used:g}/{len(n.gpus)}" if n.gpus else "",
                    ", ".join(n.queues),
                    ", ".join(n.owns),
                    n.host,
                ]
                for n in status.nodes
            ),
        )
    for node in status.nodes:
        if node.state == "benched":
            yield line(
                f"Node {node.name} is benched: units that failed on it passed elsewhere. "
                "`undrain` lifts that.",
                "yellow",
            )
        if node.waiting and node.state not in ("lost", "stopped"):
            yield line(f"Node {node.name} waits: {node.waiting}", "yellow")
        for run, how in node.preparing.items():
            yield line(f"Node {node.name} is not ready for {run}: {how}")
        for run, why in node.refuses.items():
            yield line(f"Node {node.name} takes no work from {run}: {why}", "yellow")
    if status.queues:
        yield line("")
        yield table(
            ["queue", ">waiting", ">oldest", ">running", ">slots"],
            (
                [
                    q.name,
                    f"{q.waiting:,}",
                    duration(q.oldest_seconds / 60) if q.waiting else "",
                    str(q.running),
                    str(q.slots),
                ]
                for q in status.queues
            ),
        )
    if status.key_holders:
        yield line("")
        yield table(
            ["key", "held by item", "on node", ">for"],
            (
                [h.key, h.item, h.node, duration(h.seconds / 60)]
                for h in status.key_holders[:_MOST_ROWS]
            ),
        )
        if (more := len(status.key_holders) - _MOST_ROWS) > 0:
            yield line(f"and {more} more; --json has them all", "dim")
    for key in status.quarantined_keys:
        yield line(
            f"Key {key} is quarantined until its node confirms, or `release` lifts it.", "red"
        )
    for each in status.runs:
        yield line("")
        yield line(_run_heading(each), "bold")
        if each.error:
            yield line(f"Error: {each.error}", "red")
        yield progress_view(each)
        yield from spend_parts(each.spend, {})


def _run_heading(run: RunStatus) -> str:
    owner = f", coordinated by {run.coordinator}" if run.coordinator else ""
    finish = (
        f"; ends by {run.expected_finish.astimezone():%Y-%m-%d %H:%M %Z}"
        if run.expected_finish
        else ""
    )
    result = "; `explore-cluster show` prints its result" if run.status == "passed" else ""
    return f"Run {run.run_id}: {run.status}{owner}{finish}{result}"


def story_parts(story: Story) -> Iterator[RenderableType]:
    recent = story.history[-_MOST_ROWS:]
    cut = f", of which these are the last {len(recent)}" if story.record_count > len(recent) else ""
    yield line(f"Item {story.item_id}: {count(story.record_count, 'record')}{cut}", "bold")
    for past in recent:
        ran = (
            f" on {past.node} in {past.seconds:.3g} s, attempt {past.attempt}" if past.node else ""
        )
        yield line(f"  {past.where()}: {past.execution_status}{ran}; {past.outcome()}")
        yield from _setbacks(past.setbacks)
    for now in story.now:
        yield line(f"  {now.where()}: {now.state}", "yellow")
        yield from _setbacks(now.setbacks)
    if traced := [past for past in story.history if past.traceback]:
        yield line(f"\nThe latest traceback, from {traced[-1].where()}:", "bold")
        yield line((traced[-1].traceback or "").rstrip())
    if printed := [past for past in story.history if past.output]:
        yield line(f"\nThe latest output, from {printed[-1].where()}:", "bold")
        yield line((printed[-1].output or "").rstrip())


def _setbacks(setbacks: Iterable[Setback]) -> Iterator[Text]:
    return (line(f"    before that, on {each.node}: {each.note}", "dim") for each in setbacks)
