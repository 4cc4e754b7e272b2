"""A page of the viewer, as data and as HTML. It uses the reports' templates and their style."""

import shlex
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field

from jinja2 import ChoiceLoader, PackageLoader
from markupsafe import Markup

from explore_cluster.reports.html.page import Paragraph, Section, Table, TableCell, templates
from explore_cluster.version import VERSION

_templates = templates()
assert _templates.loader
_templates.loader = ChoiceLoader([PackageLoader(__package__), _templates.loader])
_templates.globals["has_links"] = True
# Other text has its control characters spelt out, and would then match no row.
_templates.filters["exact"] = Markup.escape
_drawing = threading.Lock()  # matplotlib's style is global.


@dataclass(frozen=True)
class Drawn:
    """Sections that were slow to render. A browser that has this version is not sent them again."""

    html: Markup
    titles: Sequence[str]
    version: str


@dataclass(frozen=True)
class Menu:
    name: str
    choices: Sequence[str]
    chosen: str


@dataclass(frozen=True)
class ListPage:
    """One page of a list, with the form that filters it."""

    table: Table
    summary: str
    text: str
    menus: Sequence[Menu]
    sort: str
    clear: str
    previous: str
    following: str
    """These three are links, or are empty."""


@dataclass
class Screen:
    title: str
    name: str = ""
    decided: bool = False
    tabs: Sequence[tuple[str, str]] = ()
    """The run's pages: each one's title and link."""
    tab: str = ""
    facts: Sequence[tuple[str, TableCell]] = ()
    notices: list[Paragraph] = field(default_factory=list)
    sections: list[Section] = field(default_factory=list)
    drawn: Drawn | None = None
    rows: ListPage | None = None
    commands: Sequence[str] = ()
    is_live: bool = False
    """Whether the browser should go on asking for it."""
    status: int = 200


def command_line(*words: object) -> str:
    return shlex.join(["explore-cluster", *map(str, words)])


def draw(sections: Sequence[Section]) -> Markup:
    with _drawing:
        return Markup(_templates.get_template("sections.html").render(sections=sections))


def render(
    screen: Screen, site_tabs: Sequence[tuple[str, str]], known_version: str | None
) -> bytes:
    html = _templates.get_template("screen.html").render(
        screen=screen, site_tabs=site_tabs, known_version=known_version, version=VERSION
    )
    return html.encode(errors="backslashreplace")  # A folder's name need not be UTF-8.
