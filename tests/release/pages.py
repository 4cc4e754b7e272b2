"""The README and the docs, taken apart."""

import re
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[2]
INDEX = "docs/README.md"
DOCS = sorted(path.relative_to(ROOT).as_posix() for path in ROOT.glob("docs/**/*.md"))
PAGES = ["README.md", "CONTRIBUTING.md", *DOCS]
_FENCED = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.DOTALL | re.MULTILINE)


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks(page, *languages):
    found = _FENCED.findall(read(page))
    return [textwrap.dedent(text) for _, language, text in found if language in languages]


def prose(page):
    return _FENCED.sub("", read(page))


def spans(page):
    """What stands between backticks in the prose."""
    return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", prose(page))]


def scripts(page):
    return [re.sub(r"(?m)^\$ ", "", text) for text in blocks(page, "sh", "console")]


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
