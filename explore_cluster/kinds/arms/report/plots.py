"""The charts that compare arms."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.artist import Artist

from explore_cluster.base.text import number
from explore_cluster.kinds.arms.objective import Objective
from explore_cluster.kinds.arms.report.arms import ShownArm
from explore_cluster.kinds.arms.totals import CurvePoint
from explore_cluster.reports.comparison import Estimate
from explore_cluster.reports.html.charts import INK, MUTED, Canvas, Chart, tick_numbers, time_unit
from explore_cluster.reports.html.page import left_out

_MOST_POINTS = 200
_MOST_FAMILIES = 15
_WIDEST_LINEAR_RANGE = 100


@dataclass(frozen=True)
class Curve:
    arm: ShownArm
    places: list[float]
    estimates: list[Estimate]


@dataclass(frozen=True)
class Series:
    """What a pair of curves shows."""

    name: str
    """The stem of their files."""
    label: str
    caption: str
    value_of: Callable[[CurvePoint], float | None]
    at_start: float | None


NOVELTY = Series("novelty", "novelty", "Novelty found", lambda p: p.novel_value_cum, 0)


def best_so_far(objective: Objective) -> Series:
    label = f"best {objective.field}"
    return Series("objective", label, f"The {label} so far", lambda p: p.best_objective, None)


def curve_of(
    arm: ShownArm, series: Series, place_of: Callable[[CurvePoint], float], end: float, seed: int
) -> Curve:
    """The estimate at each boundary up to `end`, or at even steps if boundaries are many.

    It starts once every replicate that ever has a value has one.
    """
    points = (
        [(0, series.at_start), *((place_of(p), series.value_of(p)) for p in each.checkpoints)]
        for each in arm.replicates
    )
    steps = [np.array(own, float).T for own in points if own[-1][1] is not None]
    if not steps:
        return Curve(arm, [], [])
    places = np.unique(np.concatenate([[end], *(at[at <= end] for at, _ in steps)]))
    if len(places) > _MOST_POINTS:
        places = np.linspace(0, end, _MOST_POINTS)
    values = np.array([own[at.searchsorted(places, "right") - 1] for at, own in steps]).T
    known = ~np.isnan(values).any(axis=1)
    return Curve(
        arm, places[known].tolist(), [Estimate.of(v, seed) for v in values[known].tolist()]
    )


def by_time(arms: Sequence[ShownArm], series: Series, seed: int) -> Chart:
    def end_of(arm: ShownArm) -> float:
        return max(replicate.elapsed_minutes for replicate in arm.replicates)

    curves = [curve_of(arm, series, lambda p: p.elapsed_minutes, end_of(arm), seed) for arm in arms]
    unit, scale = time_unit(max(map(end_of, arms)))
    caption = f"{series.caption} against active time. It counts from the boundary that folded it."
    if any(len(arm.replicates) > 1 for arm in arms):
        caption += (
            " A line is the interquartile mean over replicates, and its band is a 95% bootstrap "
            "interval. A replicate that has stopped keeps its last value."
        )
    return _curve_chart(series, "", caption, curves, "elapsed_minutes", f"active {unit}", scale)


def by_units(arms: Sequence[ShownArm], series: Series, seed: int) -> Chart:
    def end_of(arm: ShownArm) -> float:
        return min(replicate.unit_count for replicate in arm.replicates)

    curves = [curve_of(arm, series, lambda p: p.unit_count_cum, end_of(arm), seed) for arm in arms]
    caption = (
        "The same against units run, which leaves the fleet's speed out. "
        "A line ends where its arm's shortest replicate did."
    )
    return _curve_chart(series, "-by-units", caption, curves, "units", "units run", 1)


def _curve_chart(
    series: Series,
    suffix: str,
    caption: str,
    curves: list[Curve],
    column: str,
    title: str,
    scale: float,
) -> Chart:
    def draw(canvas: Canvas) -> None:
        axes = canvas.figure.subplots()
        entries: list[tuple[Artist, str]] = []
        for rank, curve in enumerate(each for each in curves if each.places):
            places, color = np.array(curve.places) * scale, curve.arm.color
            if len(curve.estimates[0].values) > 1:
                lows, highs = np.array([(each.low, each.high) for each in curve.estimates]).T
                axes.fill_between(places, lows, highs, step="post", color=color, alpha=0.17, lw=0)
            middles = [estimate.iqm for estimate in curve.estimates]
            layer = 3 - rank / 100  # The leader is on top.
            (line,) = axes.step(places, middles, where="post", color=color, lw=1.4, zorder=layer)
            axes.plot(places[-1], middles[-1], "o", color=color, markersize=3.5, zorder=layer)
            entries.append((line, curve.arm.key))
        axes.set(xlabel=title, ylabel=canvas.label(series.label, 40), xlim=(0, None))
        if series.at_start is not None:
            axes.set_ylim(bottom=min(series.at_start, axes.dataLim.y0))
        elif 0 < _WIDEST_LINEAR_RANGE * axes.dataLim.y0 < axes.dataLim.y1:
            axes.set_yscale("log")
        axes.grid(axis="y")
        tick_numbers(axes.xaxis, 8, whole=column == "units")
        if axes.get_yscale() == "linear":
            tick_numbers(axes.yaxis)
        else:
            axes.yaxis.set_major_formatter(lambda value, _: number(value))
            axes.minorticks_off()
        canvas.legend(entries)

    return Chart(
        name=series.name + suffix,
        caption=caption,
        height_inches=2.9,
        draw=draw,
        columns=("arm", column, f"{series.name}_iqm", "low", "high", "replicates"),
        rows=lambda: (
            (curve.arm.key, place, each.iqm, each.low, each.high, len(each.values))
            for curve in curves
            for place, each in zip(curve.places, curve.estimates, strict=True)
        ),
    )


def replicate_spread(arms: Sequence[ShownArm], measure: str, column: str) -> Chart:
    def values_of(arm: ShownArm) -> Sequence[float | None]:
        if column == "objective" or arm.judged is None:
            return [replicate.best_objective for replicate in arm.replicates]
        return arm.judged.values

    def draw(canvas: Canvas) -> None:
        axes = canvas.figure.subplots()
        for row, arm in enumerate(arms):
            if (judged := arm.judged) is None:
                continue
            if judged.low is not None and judged.high is not None:
                width = judged.high - judged.low
                axes.barh(row, width, 0.62, judged.low, color=arm.color, alpha=0.17, linewidth=0)
            # Spread out, so that equal values do not hide each other.
            rows = row + np.linspace(-0.25, 0.25, len(judged.values) + 2)[1:-1]
            axes.plot(judged.values, rows, "o", color=arm.color, markersize=4, mec="white", mew=0.4)
            axes.vlines(judged.iqm, row - 0.31, row + 0.31, color=INK, linewidth=1.2, zorder=3)
        axes.use_sticky_edges = False
        axes.set_yticks(range(len(arms)), [canvas.label(arm.key) for arm in arms])
        axes.set(xlabel=canvas.label(measure, 60), ylim=(len(arms) - 0.4, -0.6))
        axes.grid(axis="x")
        tick_numbers(axes.xaxis, 7)

    return Chart(
        name="replicates",
        caption=f"What the verdict rests on: each replicate's {measure}. The black line is the "
        "interquartile mean, and the band around it a 95% bootstrap interval.",
        height_inches=0.6 + 0.3 * len(arms),
        draw=draw,
        columns=("arm", "replicate", column),
        rows=lambda: (
            (arm.key, replicate.replicate, value)
            for arm in arms
            for replicate, value in zip(arm.replicates, values_of(arm), strict=True)
        ),
    )


def family_novelty(arms: Sequence[ShownArm], families: Sequence[str]) -> Chart:
    """`families` are all of them, the richest first."""
    shown = families[:_MOST_FAMILIES]

    def draw(canvas: Canvas) -> None:
        panels = canvas.figure.subplots(1, len(arms), sharex=True, sharey=True, squeeze=False)[0]
        for axes, arm in zip(panels, arms, strict=True):
            means = [arm.family_novelty.get(family, 0) for family in shown]
            axes.barh(range(len(shown)), means, 0.66, color=arm.color)
            axes.set_title(canvas.label(arm.key, min(28, 80 // len(arms))), fontsize=7.5)
            axes.grid(axis="x")
        panels[0].set_yticks(range(len(shown)), [canvas.label(family, 22) for family in shown])
        panels[0].set_ylim(len(shown) - 0.4, -0.6)
        tick_numbers(panels[0].xaxis, max(2, 12 // len(arms)))
        canvas.figure.supxlabel("novelty per replicate", fontsize="medium", color=MUTED)

    return Chart(
        name="families",
        caption="Mean novelty per replicate, by family. An observation key is credited to the "
        "family that saw it first." + left_out(len(shown), len(families), "families, the richest"),
        height_inches=0.85 + 0.19 * len(shown),
        draw=draw,
        columns=("family", "arm", "mean_novelty"),
        rows=lambda: (
            (family, arm.key, arm.family_novelty.get(family, 0))
            for family in families
            for arm in arms
        ),
    )
