"""A report as data, and as one HTML file that needs no network and no scripts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from explore_cluster.base.text import number, printable, shortened
from explore_cluster.reports.html.charts import Chart, inline_svg
from explore_cluster.reports.html.pictures import Pictures
from explore_cluster.version import VERSION

_LONGEST_TEXT = 400

Tone = Literal["plain", "good", "warning", "bad"]


@dataclass(frozen=True)
class TableCell:
    text: str
    note: str = ""
    """Smaller, under the text."""
    numeric: bool = False
    tone: Tone = "plain"
    color: str | None = None
    """Of the bar if there is one, and else of a dot before the text."""
    share: float | None = None
    """The length of a bar beside the text, from 0 to 1."""
    link: str = ""
    """Where the text leads in the viewer. A report's file has no such links."""

    @classmethod
    def of(cls, value: float | None, note: str = "", tone: Tone = "plain") -> "TableCell":
        return cls("–" if value is None else number(value), note, numeric=True, tone=tone)

    @classmethod
    def of_errors(cls, errors: int) -> "TableCell":
        return cls.of(errors, tone="bad" if errors else "plain")


@dataclass(frozen=True)
class Table:
    """A column is aligned as its first cell is."""

    head: Sequence[TableCell | str]
    rows: Sequence[Sequence[TableCell | str]]
    caption: str = ""
    folded_under: str = ""
    """If given, the table is hidden until the reader opens this line."""


@dataclass(frozen=True)
class Paragraph:
    text: str
    tone: Tone = "plain"


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class CodeBlock:
    """Text that keeps its lines and spaces."""

    text: str
    label: str = ""


@dataclass(frozen=True)
class Diff:
    lines: Sequence[str]
    """Of a unified diff."""
    caption: str


@dataclass(frozen=True)
class Fold:
    """Parts that are hidden until the reader opens a line."""

    line: Sequence[TableCell]
    parts: Sequence["Part"]
    is_open: bool = False


Part = Paragraph | Table | Chart | Heading | CodeBlock | Diff | Pictures | Fold


@dataclass(frozen=True)
class Section:
    title: str
    parts: Sequence[Part]


@dataclass(frozen=True)
class Page:
    name: str
    verdict: str
    """What the run showed, in a sentence."""
    decided: bool
    """Whether the verdict is a finding, and not the reason why there is none."""
    notices: Sequence[Paragraph]
    """What the reader must know before the rest, such as that the run failed."""
    facts: Sequence[tuple[str, TableCell]]
    sections: Sequence[Section]
    footer: str

    def charts(self) -> Iterator[Chart]:
        return (p for section in self.sections for p in section.parts if isinstance(p, Chart))


def left_out(shown: int, total: int, what: str) -> str:
    """A sentence that says how many are shown, or nothing if all are."""
    return f" Shown: {shown:,} of {total:,} {what}." if shown < total else ""


def render(page: Page) -> str:
    return templates().get_template("page.html").render(page=page, version=VERSION)


def templates() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "cell": lambda given: given if isinstance(given, TableCell) else TableCell(given),
        "short": lambda text: shortened(text, _LONGEST_TEXT),
        "lines": lambda text: Markup.escape(printable(text.expandtabs(4), lines=True)),
        "svg": lambda chart: Markup(inline_svg(chart)),
    }
    environment.tests |= {
        kind.__name__.lower(): lambda part, kind=kind: isinstance(part, kind)
        for kind in get_args(Part)
    }
    environment.globals["has_links"] = False
    return environment
