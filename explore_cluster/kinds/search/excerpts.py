"""Shortening a program's output to the lines that say what went wrong.

The sandbox imports this too, so it needs only the standard library.
"""

import re
from collections.abc import Iterator

from explore_cluster.base.text import shortened

_ERROR = re.compile(
    "|".join(
        [
            r"(?i:\berror(\[\w+\]| [a-z]+\d+)?:)",  # gcc, clang, rustc, javac, tsc
            r"(Error|Exception)( \[\w+\])?(:|$)",  # Python, Node, Java
            r"^(E  |FAILED |ERROR |FAIL\b|--- FAIL|not ok )",  # pytest, unittest, Go, TAP
            r"^panic: |panicked at |^\S+\.go:\d+:\d+: ",
            r"undefined reference|multiple definition",
            r"Segmentation fault|[Aa]ssertion .*failed",
        ]
    )
)
_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")
_LONGEST_LINE = 300
_CONTEXT_LINES = 4
_GAP = "[…]"


def has_error(text: str) -> bool:
    return any(map(_is_error, _lines(text)))


def excerpt(text: str, limit: int) -> str:
    """The text in `limit` characters: its errors, then the lines around them, then its ends."""
    if len(text) <= limit:
        return text
    lines = list(_lines(text))
    first_places: dict[str, int] = {}
    for place, line in enumerate(lines):
        if _is_error(line):
            first_places.setdefault(line, place)
    if not first_places:
        return shortened(text, limit)
    kept, room = dict[int, str](), limit - len(_GAP)
    for place in _by_importance([*first_places.values()], len(lines)):
        if place in kept or not 0 <= place < len(lines) or lines[place] == _GAP:
            continue
        line = shortened(lines[place], min(_LONGEST_LINE, limit // 3))
        new_gaps = 1 - (place - 1 in kept) - (place + 1 in kept)
        cost = len(line) + 1 + new_gaps * (len(_GAP) + 1)
        if cost <= room:
            kept[place], room = line, room - cost
    shown = []
    for place in sorted(kept):
        shown += [_GAP, kept[place]] if place and place - 1 not in kept else [kept[place]]
    return "\n".join(shown if len(lines) - 1 in kept else [*shown, _GAP])


def _lines(text: str) -> Iterator[str]:
    for line in _COLOUR.sub("", text).splitlines():
        # Output that went through `repr` is one long line.
        yield from line.split("\\n") if len(line) > _LONGEST_LINE else [line]


def _is_error(line: str) -> bool:
    start = line[: 2 * _LONGEST_LINE]
    return "warning:" not in start and _ERROR.search(start) is not None


def _by_importance(errors: list[int], lines: int) -> Iterator[int]:
    # A compiler's first error is the cause, and so is a traceback's last.
    yield from (errors[0], errors[-1], *errors, 0)
    for distance in range(1, _CONTEXT_LINES + 1):
        for place in errors:
            yield from (place + distance, place - distance)
    for distance in range(_CONTEXT_LINES + 1):
        yield from (lines - 1 - distance, distance)
