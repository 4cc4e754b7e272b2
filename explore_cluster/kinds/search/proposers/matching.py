"""Finding the one place that an edit's SEARCH text means, and fitting its replacement there."""

import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from explore_cluster.kinds.search.trees import BadTree

Lines = Sequence[str]

_TAB_WIDTH = 4
_BLOCK_OPENERS = (":", "{", "(", "[")


@dataclass(frozen=True)
class _Match:
    path: str
    start: int
    end: int
    exact: bool = True


def replace(old: Lines, new: Lines, texts: Mapping[str, str], where: str) -> tuple[str, str]:
    """The path of the text that has `old`, and that text with `new` instead. Raises `BadTree`."""
    place = _locate(old, texts, where)
    text, start, end = texts[place.path], place.start, place.end
    if not place.exact:
        uses_tabs = "\n\t" in text and "\n " not in text
        new = _reindented(_without_margins(new, old), old, text[start:end].split("\n"), uses_tabs)
    whole_lines = text[start - 1 : start] in ("", "\n") and text[end : end + 1] == "\n"
    end += whole_lines and not new
    return place.path, text[:start] + "\n".join(new) + text[end:]


def indent_of(line: str) -> str:
    return line[: len(line) - len(line.lstrip())]


def _locate(old: Lines, texts: Mapping[str, str], where: str) -> _Match:
    """The strictest comparison that finds anything decides, and it must find only one place."""
    as_lines = r"[ \t]*\n".join(re.escape(line.rstrip(" \t")) for line in old)
    comparisons = (
        _exact_places(rf"^(?=({as_lines}[ \t]*)$)", texts),
        _loose_places(old, texts, str.strip),
        _exact_places("(?=({}))".format(re.escape("\n".join(old))), texts),
        _loose_places(old, texts, lambda line: "".join(line.split())),
    )
    for places in comparisons:
        if place := next(places, None):
            if next(places, None):
                raise BadTree(f"its SEARCH text is in several places in {where:.200}")
            return place
    first = next(line.strip() for line in old if line.strip())
    raise BadTree(f"its SEARCH text, from {first!r:.80}, is not in {where:.200}")


def _exact_places(pattern: str, texts: Mapping[str, str]) -> Iterator[_Match]:
    form = re.compile(pattern, re.MULTILINE)
    for path, text in texts.items():
        yield from (_Match(path, *match.span(1)) for match in form.finditer(text))


def _loose_places(
    old: Lines, texts: Mapping[str, str], key: Callable[[str], str]
) -> Iterator[_Match]:
    """Where whole lines have the same keys as those of `old`. Blank lines do not count."""
    wanted = list(filter(None, map(key, old)))
    needle = "\n".join(["", *wanted, ""])
    for path, text in texts.items():
        lines = text.removeprefix("\ufeff").split("\n")
        keys = list(map(key, lines))
        haystack = "\n".join(["", *filter(None, keys), ""])
        found = -1
        while (found := haystack.find(needle, found + 1)) >= 0:
            sizes = (len(line) + 1 for line in lines)
            starts = list(itertools.accumulate(sizes, initial=int(text.startswith("\ufeff"))))
            numbers = [number for number, each in enumerate(keys) if each]
            first = haystack.count("\n", 0, found)
            last = first + len(wanted) - 1
            yield _Match(path, starts[numbers[first]], starts[numbers[last] + 1] - 1, exact=False)


def _without_margins(new: Lines, old: Lines) -> Lines:
    """Drop the leading and trailing blank lines that `new` shares with `old`, as they were not
    matched."""
    for _ in ("start", "end"):
        shared = itertools.takewhile(
            lambda pair: not "".join(pair).strip(), zip(new, old, strict=False)
        )
        new, old = new[len(list(shared)) :][::-1], old[::-1]
    return new


def _reindented(new: Lines, old: Lines, actual: Lines, uses_tabs: bool) -> Lines:
    """`new`, moved as `old` must be moved to have the indentation of the `actual` lines."""
    said, real, given = ([indent_of(x) for x in each if x.strip()] for each in (old, actual, new))
    if said == real or not given or said[0] != given[0] == real[0]:
        return new
    if said[1:] == real[1:] and _only_first_line_is_off(new, real[0], len(said)):
        return [real[0] + new[0].lstrip(), *new[1:]]
    levels = sorted({(_width(a), _width(b)) for a, b in zip(said, real, strict=True)})
    if any(a[0] == b[0] or a[1] >= b[1] for a, b in itertools.pairwise(levels)):
        raise BadTree("its SEARCH text is nested differently from the file; copy its indentation")
    (low, real_low), (high, real_high) = levels[0], levels[-1]
    scale = (real_high - real_low) / (high - low) if high > low else 1
    known = dict(zip(said, real, strict=True))
    uses_tabs = uses_tabs or "\t" in "".join(real)

    def moved(indent: str) -> str:
        if indent in known:
            return known[indent]
        base, real_base = max((x for x in levels if x[0] <= _width(indent)), default=levels[0])
        width = real_base + round((_width(indent) - base) * scale)
        if width < 0:
            raise BadTree("its new lines cannot be indented as the file is; copy its indentation")
        tabs, spaces = divmod(width, _TAB_WIDTH) if uses_tabs else (0, width)
        return "\t" * tabs + " " * spaces

    return [moved(indent_of(line)) + line.lstrip() if line.strip() else "" for line in new]


def _only_first_line_is_off(new: Lines, indent: str, lines_matched: int) -> bool:
    """Whether the model left out only the first line's indentation, and copied the rest."""
    if not new[0].strip():
        return False
    if lines_matched > 1:
        return True
    later = [_width(indent_of(line)) for line in new[1:] if line.strip()]
    opens_block = new[0].partition("  #")[0].rstrip().endswith(_BLOCK_OPENERS)
    if indent_of(new[0]) or min(later, default=0) < _width(indent):
        return False
    return not later or not opens_block or later[0] > _width(indent)


def _width(indent: str) -> int:
    return len(indent.expandtabs(_TAB_WIDTH))
