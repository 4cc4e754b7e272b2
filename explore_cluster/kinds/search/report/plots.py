"""The charts of a search."""

from collections.abc import Iterator, Sequence
from itertools import accumulate

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.ticker import FuncFormatter, MaxNLocator

from explore_cluster.base.text import precise, shortened
from explore_cluster.kinds.search.archive import Archive, merit
from explore_cluster.kinds.search.index import SearchIndex, Step
from explore_cluster.kinds.search.population import Member, rank_of
from explore_cluster.reports.html.charts import (
    GREY,
    PALETTE,
    Canvas,
    Chart,
    tick_numbers,
    time_unit,
)

_BLUE, _ORANGE, _GREEN, _, _RED = PALETTE[:5]
_MOST_POINTS = 2000
_LARGEST = 1e150  # Past this, an axis overflows.

Point = tuple[float, float]


def best_by_time(index: SearchIndex, afresh: float | None) -> Chart:
    minutes = [index.committed[Step("search", m.iteration)][1].minutes for m in index.members]
    bests = _bests(index.members)

    def draw(canvas: Canvas) -> None:
        unit, scale = time_unit(minutes[-1])
        axes = _axes(canvas, f"Active time, {unit}", "Best score")
        entries = [(_steps(axes, [each * scale for each in minutes], bests, _BLUE), "best so far")]
        if afresh is not None:
            (mark,) = axes.plot(minutes[-1] * scale, _drawable(afresh), "D", color=_GREEN, ms=5)
            entries.append((mark, "champion, afresh on train"))
        axes.set_xlim(left=0)
        canvas.legend(entries, above=True)

    return Chart(
        "best_by_time",
        "The best score on the train split, at each iteration's boundary.",
        2.6,
        draw,
        ["iteration", "minutes", "best_score"],
        lambda: zip(range(len(bests)), minutes, bests, strict=True),
    )


def lineage(
    members: Sequence[Member], ancestry: Sequence[Member], baseline: Sequence[Member]
) -> Chart:
    """A chart of every candidate's score, with the candidates in `ancestry` highlighted."""
    scores = {m.iteration: _drawable(m.score) for m in members if m.score is not None}
    floor = _floor(
        [*scores.values()], [scores[m.iteration] for m in ancestry if m.iteration in scores]
    )
    places = {members[n].candidate_id: (n, score) for n, score in scores.items() if score >= floor}
    shown = members[:: -(-len(members) // _MOST_POINTS)]

    def edges(children: Sequence[Member]) -> Iterator[tuple[Point, Point]]:
        for each in children:
            if each.candidate_id in places and each.parent_id in places:
                yield places[each.parent_id], places[each.candidate_id]

    def dots(axes: Axes, own: Sequence[Member], color: str, size: float) -> Artist:
        points = [places[each.candidate_id] for each in own if each.candidate_id in places]
        xs, ys = [x for x, _ in points], [y for _, y in points]
        return axes.plot(xs, ys, "o", color=color, ms=size, mew=0)[0]

    def draw(canvas: Canvas) -> None:
        axes = _axes(canvas, "Iteration", "Score", whole=True)
        axes.add_collection(LineCollection(list(edges(shown)), colors=GREY, lw=0.4, alpha=0.35))
        axes.add_collection(LineCollection(list(edges(ancestry)), colors=_BLUE, lw=1.5, zorder=3))
        entries = [
            (dots(axes, shown, GREY, 3), "candidate"),
            (dots(axes, ancestry, _BLUE, 5), "ancestry"),
        ]
        if baseline:
            steps = _steps(axes, range(len(baseline)), _bests(baseline), _ORANGE)
            entries.append((steps, "mutate's best"))
        off_scale = [each for each in shown if each.candidate_id not in places]
        if low := [each.iteration for each in off_scale if each.score is not None]:
            entries.append((_along_the_foot(axes, low, "v", GREY), "far lower"))
        if pruned := [each.iteration for each in off_scale if each.pruned]:
            entries.append((_along_the_foot(axes, pruned, "|", GREY), "pruned"))
        if lost := [each.iteration for each in off_scale if each.has_failed]:
            entries.append((_along_the_foot(axes, lost, "x", _RED), "no score"))
        canvas.legend(entries)

    thinned = f" Shown: {len(shown):,} of {len(members):,}." if len(shown) < len(members) else ""
    rivals = _bests(baseline) + [None] * (len(members) - len(baseline))
    return Chart(
        "lineage",
        f"Each candidate's score, joined to its parent's.{thinned}",
        3.0,
        draw,
        ["iteration", "candidate_id", "parent_id", "score", "baseline_best_score"],
        lambda: (
            (m.iteration, m.candidate_id, m.parent_id, m.score, rivals[m.iteration])
            for m in members
        ),
    )


def archive_map(archive: Archive) -> Chart:
    """The best score of any island in each bin of the first two features."""
    shown = archive.axes[:2]
    elites = sorted((each for island in archive.islands for each in island.values()), key=merit)
    tiles = {archive.niche_of(each)[:2]: each for each in elites}
    spans = [
        (
            member,
            [
                (axis.low + place * axis.width, axis.low + (place + 1) * axis.width)
                for axis, place in zip(shown, niche, strict=True)
                if place is not None
            ],
        )
        for niche, member in tiles.items()
        if None not in niche
    ]

    def draw(canvas: Canvas) -> None:
        axes = canvas.figure.add_subplot()
        # A metric's name is the user's text, and not a formula.
        for axis, drawn in zip(shown, (axes.xaxis, axes.yaxis), strict=False):
            drawn.set_label_text(shortened(axis.name, 40), parse_math=False)
        axes.yaxis.set_visible(len(shown) > 1)
        boxes = [(*own, (0, 1))[:2] for _, own in spans]
        corners = [[(x0, y0), (x1, y0), (x1, y1), (x0, y1)] for (x0, x1), (y0, y1) in boxes]
        scores = [_drawable(member.score or 0) for member, _ in spans]
        drawn_tiles = PolyCollection(corners, array=scores, edgecolors=GREY, linewidths=0.4)
        axes.add_collection(drawn_tiles)
        axes.autoscale_view()
        if scores:
            bar = canvas.figure.colorbar(drawn_tiles, label="Best score")
            assert bar.solids is not None
            bar.solids.set(rasterized=False, edgecolor="face")

    return Chart(
        "archive",
        "The best score that any island holds in each niche. A blank niche holds no candidate.",
        3.0 if len(shown) > 1 else 1.6,
        draw,
        ["candidate_id", "score", *(f"{a.name}_{end}" for a in shown for end in ("low", "high"))],
        lambda: ((m.candidate_id, m.score, *(x for span in own for x in span)) for m, own in spans),
    )


def _floor(scores: Sequence[float], ancestry: Sequence[float]) -> float:
    """The lowest score to draw. One ruined candidate would otherwise flatten all the rest."""
    usual = min([sorted(scores)[len(scores) // 4], *ancestry])
    return usual - (max(scores) - usual)


def _along_the_foot(axes: Axes, xs: Sequence[int], marker: str, color: str) -> Artist:
    axes.set_ymargin(0.08)
    along = axes.get_xaxis_transform()
    return axes.plot(xs, [0.025] * len(xs), marker, color=color, ms=4, transform=along)[0]


def _bests(members: Sequence[Member]) -> list[float | None]:
    highest = accumulate((rank_of(each.score) for each in members), max)
    return [None if score == rank_of(None) else score for score in highest]


def _drawable(score: float) -> float:
    return max(-_LARGEST, min(_LARGEST, score))


def _steps(axes: Axes, xs: Sequence[float], bests: Sequence[float | None], color: str) -> Artist:
    """Only the points at which the best changes, and the last."""
    last = len(bests) - 1
    points = [
        (xs[n], _drawable(score))
        for n, score in enumerate(bests)
        if score is not None and (n in (0, last) or score != bests[n - 1])
    ]
    xs, ys = [x for x, _ in points], [y for _, y in points]
    return axes.plot(xs, ys, drawstyle="steps-post", color=color, lw=1.5, marker=".", ms=4)[0]


def _axes(canvas: Canvas, x: str, y: str, *, whole: bool = False) -> Axes:
    axes = canvas.figure.add_subplot(xlabel=x, ylabel=y)
    axes.grid(axis="y")
    tick_numbers(axes.xaxis, 8, whole=whole)
    axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: precise(value)))
    return axes
