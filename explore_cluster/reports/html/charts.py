"""Charts in one style: as SVG inside a page, and as files for a paper."""

import contextlib
import csv
import io
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import matplotlib.style
from matplotlib import font_manager
from matplotlib.artist import Artist
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from explore_cluster.base.files import write_atomically
from explore_cluster.base.text import number, printable, shortened, spreadsheet_cell

PALETTE = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#5e3c99", "#8c6d31")
GREY = "#9aa3af"
MUTED = "#4b5563"
INK = "#1c2430"

_WIDTH_INCHES = 7.0  # The text of a two-column paper.
_LONGEST_LABEL = 28
_FONT = "DejaVu Sans"  # It comes with matplotlib, so a figure is the same on every machine.
_STYLE: dict[str, Any] = {
    "text.parse_math": False,
    "svg.fonttype": "none",
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
    "font.family": [_FONT, "sans-serif"],
    "font.sans-serif": [_FONT],
    "font.size": 8,
    "text.color": INK,
    "axes.titlesize": 8,
    "axes.titlelocation": "left",
    "axes.labelcolor": MUTED,
    "axes.edgecolor": GREY,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "axes.axisbelow": True,
    "grid.color": "#e5e8ec",
    "grid.linewidth": 0.6,
    "xtick.color": GREY,
    "xtick.labelcolor": MUTED,
    "xtick.major.width": 0.6,
    "ytick.labelcolor": MUTED,
    "ytick.major.size": 0,
    "legend.frameon": False,
}
# Without dates, the same run gives the same bytes.
_METADATA = {
    "svg": dict.fromkeys(["Creator", "Date", "Format", "Type"]),
    "pdf": dict.fromkeys(["CreationDate"]),
}

Format = Literal["svg", "pdf"]


@dataclass(frozen=True)
class Canvas:
    """What a chart draws on. Users' text must reach the figure through `label` or `legend`."""

    figure: Figure
    form: Format

    def label(self, text: str, width: int = _LONGEST_LABEL) -> str:
        text = shortened(printable(text), width)
        if self.form == "svg":  # The viewer finds a font for each character.
            return text
        font = font_manager.get_font(font_manager.findfont(_FONT))
        spelt = (char if font.get_char_index(ord(char)) else ascii(char)[1:-1] for char in text)
        return shortened("".join(spelt), width)

    def legend(self, entries: Sequence[tuple[Artist, str]], *, above: bool = False) -> None:
        handles = [handle for handle, _ in entries]
        legend = self.figure.legend(
            handles,
            ["-"] * len(handles),
            loc="outside upper right" if above else "outside right upper",
            ncols=3 if above else 1,
            handlelength=1.4,
        )
        # Set afterwards, as a legend may drop a label that starts with an underscore.
        for text, (_, name) in zip(legend.get_texts(), entries, strict=True):
            text.set_text(self.label(name))


@dataclass(frozen=True)
class Chart:
    name: str
    """The stem of its files."""
    caption: str
    height_inches: float
    draw: Callable[[Canvas], None]
    columns: Sequence[str]
    rows: Callable[[], Iterable[Sequence[str | float | None]]]
    """The figures behind it, for its CSV."""


def tick_numbers(axis: Axis, most: int = 6, *, whole: bool = False) -> None:
    """Tick an axis at round numbers, written as the tables write them."""
    axis.set_major_locator(MaxNLocator(most, steps=[1, 2, 5, 10], integer=whole))
    axis.set_major_formatter(FuncFormatter(lambda value, _: number(value)))


def time_unit(minutes: float) -> tuple[str, float]:
    """The unit that suits an axis of this length, and how many of it make a minute."""
    if minutes < 3:
        return "seconds", 60
    return ("minutes", 1) if minutes < 180 else ("hours", 1 / 60)


def inline_svg(chart: Chart) -> str:
    """The chart as an element of a page: no prolog, and no id that another chart has too."""
    drawing = _drawn(chart, "svg").decode()
    opening = re.search(r'<svg [^>]*(viewBox="[^"]*")[^>]*>', drawing)
    assert opening
    return f"<svg {opening[1]}>" + re.sub(r'<g id="[^"]*"', "<g", drawing[opening.end() :])


def write_figures(charts: Iterable[Chart], folder: Path) -> list[Path]:
    written = []
    for chart in charts:
        files = {"pdf": _drawn(chart, "pdf"), "svg": _drawn(chart, "svg"), "csv": _table(chart)}
        for suffix, content in files.items():
            written.append(folder / f"{chart.name}.{suffix}")
            write_atomically(written[-1], content, durable=False)
    return written


def _drawn(chart: Chart, form: Format) -> bytes:
    output = io.BytesIO()
    with _styled(chart):
        figure = Figure(figsize=(_WIDTH_INCHES, chart.height_inches), layout="constrained")
        chart.draw(Canvas(figure, form))
        figure.savefig(output, format=form, metadata=_METADATA[form])
    return output.getvalue()


@contextlib.contextmanager
def _styled(chart: Chart) -> Iterator[None]:
    style = _STYLE | {"svg.hashsalt": chart.name}
    with matplotlib.style.context(style, after_reset=True), warnings.catch_warnings():
        # An SVG keeps such characters as text, and the font serves only to measure them.
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
        yield


def _table(chart: Chart) -> bytes:
    output = io.StringIO()
    writer = csv.writer(output)
    writer.writerow(chart.columns)
    writer.writerows(map(spreadsheet_cell, row) for row in chart.rows())
    return output.getvalue().encode()
