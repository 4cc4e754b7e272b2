"""Crews in a report: when each node was in which crew, and what churn cost each arm."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from matplotlib.artist import Artist
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from explore_cluster.crews.history import CrewResult
from explore_cluster.crews.log import CrewLog
from explore_cluster.reports.crews import crew_notes, live_time, rebuilds_in_order, shown_crew
from explore_cluster.reports.html.charts import GREY, INK, Canvas, Chart, tick_numbers, time_unit
from explore_cluster.reports.html.page import Paragraph, Part, Table, TableCell, left_out

_MOST_NODES = 24
_MOST_REBUILDS = 200
_AWAY = "#e5e8ec"
_MARKS = {"kill": ("x", "died"), "drain": ("v", "drained")}


class _Span(NamedTuple):
    node: str
    arm: str | None
    """None while the node was away."""
    since: int
    until: int


def crew_parts(crew_log: CrewLog, colors: Mapping[str, str], last_work: int) -> list[Part]:
    """`last_work` is when the last unit ended, in milliseconds since 1970."""
    crews = crew_log.history.results()
    end = max(crew_log.history.roster.t, last_work - crew_log.began, 1)
    parts: list[Part] = [Paragraph(note, "warning") for note in crew_notes(crews)]
    if crew_log.history.decisions:
        parts.append(_chart(crew_log, colors, end))
    parts.append(_costs(crews, colors))
    if any(each.rebuilds for each in crews):
        parts.append(_rebuilds(crews))
    return parts


def _costs(crews: Sequence[CrewResult], colors: Mapping[str, str]) -> Table:
    rows: list[list[TableCell | str]] = [
        [
            TableCell(each.arm_key, color=colors.get(each.arm_key, GREY)),
            each.policy,
            shown_crew(each.initial_crew),
            *map(TableCell.of, (each.drops, len(each.rebuilds), each.deferred)),
            TableCell(live_time(each.steps_without_crew), numeric=True),
        ]
        for each in crews
    ]
    return Table(
        ["Crew of", "Policy", "First crew", "Drops", "Rebuilt", "Deferred", "Without a crew"],
        rows,
        "A drop is the death or drain of a member. A deferred one had to wait for a node, "
        "and its arm spent no budget meanwhile.",
    )


def _rebuilds(crews: Sequence[CrewResult]) -> Table:
    found = rebuilds_in_order(crews)
    rows = [
        [live_time(each.t), arm, each.dropped, shown_crew(each.crew)]
        for each, arm in found[:_MOST_REBUILDS]
    ]
    caption = left_out(len(rows), len(found), "rebuilds; show --json has them all")
    return Table(["At", "Arm", "Dropped", "New crew"], rows, caption, folded_under="Each rebuild")


def _spans(crew_log: CrewLog, end: int) -> Iterator[_Span]:
    for arm, crews in crew_log.history.roster.arms.items():
        for stint in crews.stints:
            until = end if stint.until is None else stint.until
            yield from (_Span(node, arm, stint.since, until) for node in stint.crew)
    left: dict[str, int] = {}
    for t, kind, node in crew_log.events:
        if kind in _MARKS:
            left[node] = t
        elif kind == "spawn" and node in left:
            yield _Span(node, None, left.pop(node), t)
    yield from (_Span(node, None, since, end) for node, since in left.items())


def _chart(crew_log: CrewLog, colors: Mapping[str, str], end: int) -> Chart:
    spans, served = list(_spans(crew_log, end)), Counter[str]()
    for span in spans:
        served[span.node] += span.until - span.since if span.arm else 0
    nodes = sorted(node for node, _ in served.most_common(_MOST_NODES))
    rows = {node: row for row, node in enumerate(nodes)}
    unit, per_minute = time_unit(end / 60_000)
    scale = per_minute / 60_000

    def draw(canvas: Canvas) -> None:
        axes, bars = canvas.figure.subplots(), defaultdict(list)
        for node, arm, since, until in (span for span in spans if span.node in rows):
            bars[node, arm].append((since * scale, (until - since) * scale))
        legend: dict[tuple[int, str], Artist] = {}
        for (node, arm), ranges in bars.items():
            color = _AWAY if arm is None else colors.get(arm, GREY)
            axes.broken_barh(ranges, (rows[node] - 0.3, 0.6), color=color, lw=0)
            legend[(1, "away") if arm is None else (0, arm)] = Patch(color=color)
        for kind, (marker, title) in _MARKS.items():
            if exits := [e for e in crew_log.events if e.kind == kind and e.name in rows]:
                marks = Line2D([e.t * scale for e in exits], [rows[e.name] for e in exits])
                marks.set(marker=marker, markersize=4, color=INK, linestyle="", clip_on=False)
                legend[2, title] = axes.add_line(marks)
        axes.set(xlim=(0, end * scale), ylim=(len(nodes) - 0.5, -0.5))
        axes.set_xlabel(f"{unit} since the run began")
        axes.set_yticks(range(len(nodes)), [canvas.label(node) for node in nodes])
        tick_numbers(axes.xaxis, 8)
        canvas.legend([(legend[key], key[1]) for key in sorted(legend)], above=True)

    caption = "The crew that each node was in. A node with no bar was live, and in none."
    return Chart(
        name="crews",
        caption=caption + left_out(len(nodes), len(served), "nodes, those longest in crews"),
        height_inches=1.1 + 0.06 * len(colors) + 0.22 * len(nodes),
        draw=draw,
        columns=("node", "crew_of", "from_seconds", "to_seconds"),
        rows=lambda: ((s.node, s.arm, s.since / 1000, s.until / 1000) for s in spans),
    )
