"""How many slots of each node were busy, and with what, through a run of any length."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime

import numpy as np
from matplotlib.patches import Patch

from explore_cluster.base.text import count, duration
from explore_cluster.reports.html.charts import GREY, MUTED, Canvas, Chart, tick_numbers, time_unit

_MOST_BINS = 320
_MOST_NODES = 8
_LONGEST_IDLE_MS = 10 * 60_000

_Bin = defaultdict[tuple[str, str], float]


class Timeline:
    """Takes units in any order. Its bins widen as it grows, so its size has a bound."""

    def __init__(self) -> None:
        self._width = 1
        """Of a bin, in milliseconds."""
        self._bins: dict[int, _Bin] = {}
        """For each bin that has any, the busy milliseconds by node and series."""

    def add(self, node: str, series: str, began: int, seconds: float) -> None:
        """`began` is in milliseconds since 1970."""
        at, left = began, seconds * 1000
        while len(self._bins) > _MOST_BINS or left > self._width * _MOST_BINS:
            self._widen()
        while True:
            index = at // self._width
            within = min(left, (index + 1) * self._width - at)
            if index not in self._bins:
                self._bins[index] = defaultdict(float)
            self._bins[index][node, series] += within
            at, left = (index + 1) * self._width, left - within
            if left <= 0:
                return

    def chart(self, noun: str, colors: Mapping[str, str]) -> Chart | None:
        """`noun` says what a series is. Those without a colour are drawn as one."""
        if not self._bins:
            return None
        while sum(map(len, self._stretches())) > _MOST_BINS + 2 * (len(self._stretches()) - 1):
            self._widen()
        stretches, busy = self._stretches(), defaultdict[str, float](float)
        for (node, _), milliseconds in (each for b in self._bins.values() for each in b.items()):
            busy[node] += milliseconds
        named = sorted(sorted(busy, key=lambda node: -busy[node])[:_MOST_NODES])
        rest, step = len(busy) - len(named), duration(self._width / 60_000)
        caption = (
            f"Slots that were running a unit, on each node, as the mean over each {step}. "
            "The gaps are boundaries, waits for keys, and the fleet's own work."
        )
        if rest:
            caption += f" The last row sums the {count(rest, 'node')} that ran least."
        if len(stretches) > 1:
            caption += " A dashed line marks where over ten idle minutes are left out."
        return Chart(
            name="timeline",
            caption=caption,
            height_inches=0.9 + 0.06 * len(colors) + 0.7 * (len(named) + bool(rest)),
            draw=lambda canvas: self._draw(canvas, named, rest, noun, colors),
            columns=("from", "seconds", "node", noun, "busy_slots"),
            rows=self._rows,
        )

    def _widen(self) -> None:
        wider: dict[int, _Bin] = {}
        for index, busy in self._bins.items():
            merged = wider.setdefault(index // 2, defaultdict(float))
            for key, milliseconds in busy.items():
                merged[key] += milliseconds
        self._width, self._bins = self._width * 2, wider

    def _stretches(self) -> list[range]:
        """The ranges of bins to draw, without long idle gaps such as a day before a resume."""
        indexes = sorted(self._bins)
        stretches = [range(indexes[0], indexes[0] + 1)]
        for index in indexes[1:]:
            idle = index - stretches[-1].stop
            if idle * self._width > _LONGEST_IDLE_MS and idle > _MOST_BINS // 10:
                stretches.append(range(index, index + 1))
            else:
                stretches[-1] = range(stretches[-1].start, index + 1)
        return stretches

    def _rows(self) -> Iterator[Sequence[str | float]]:
        for index in sorted(self._bins):
            start = datetime.fromtimestamp(index * self._width / 1000, UTC)
            for (node, series), milliseconds in sorted(self._bins[index].items()):
                when = start.isoformat(timespec="milliseconds")
                yield when, self._width / 1000, node, series, milliseconds / self._width

    def _draw(
        self, canvas: Canvas, named: list[str], rest: int, noun: str, colors: Mapping[str, str]
    ) -> None:
        stretches = self._stretches()
        indexes = list(itertools.chain(*stretches))
        rows = {node: row for row, node in enumerate(named)}
        layers = {series: layer for layer, series in enumerate(colors)}
        slots = np.zeros((len(named) + bool(rest), len(layers) + 1, len(indexes)))
        for column, index in enumerate(indexes):
            for (node, series), busy in self._bins.get(index, {}).items():
                slots[rows.get(node, -1), layers.get(series, -1), column] += busy / self._width
        unit, scale = time_unit(len(indexes) * self._width / 60_000)
        edges = np.arange(len(indexes) + 1) * self._width / 60_000 * scale
        fills = [*colors.items(), (f"other {noun}s", GREY)]
        titles = [*map(canvas.label, named), count(rest, "other node")]
        panels = canvas.figure.subplots(len(slots), sharex=True, squeeze=False)[:, 0]
        for axes, title, stack in zip(panels, titles, slots, strict=False):
            tops = stack.cumsum(axis=0)
            # The highest first, each from the axis, so that no seam shows between layers.
            for top, own, (_, color) in reversed(list(zip(tops, stack, fills, strict=True))):
                if own.any():
                    heights = np.append(np.where(own > 0, top, 0), 0)
                    steps = np.diff(heights, prepend=-1) != 0  # The rest only swell the file.
                    axes.fill_between(edges[steps], heights[steps], step="post", color=color, lw=0)
            for cut in itertools.accumulate(map(len, stretches[:-1])):
                axes.axvline(edges[cut], color=GREY, linewidth=0.8, linestyle="--")
            axes.set(xlim=(0, edges[-1]), ylim=(0, max(1, np.ceil(tops.max() - 0.05))))
            axes.set_title(title, pad=3)
            axes.grid(axis="y")
            tick_numbers(axes.yaxis, 2, whole=True)
        tick_numbers(panels[-1].xaxis, 8)
        panels[-1].set_xlabel(f"{unit} since the first unit began")
        canvas.figure.supylabel("busy slots", fontsize="medium", color=MUTED)
        used = [fill for layer, fill in enumerate(fills) if slots[:, layer].any()]
        canvas.legend([(Patch(color=color), name) for name, color in used], above=True)
