"""Finding the numeric literals of source text, and writing other values in their places."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from explore_cluster.kinds.search.bounds import Bounds, open_spans
from explore_cluster.kinds.search.trees import Tree

_PROSE = (".md", ".rst")
_LONGEST_LITERAL = 40
_STRING = r""""(?:\\.|[^"\\\n])*"?|'(?:\\.|[^'\\\n])*'?"""
_LONG_STRING = r"(?s:\"{3}(?:\\.|[^\\])*?(?:\"{3}|\Z)|'{3}(?:\\.|[^\\])*?(?:'{3}|\Z))"
_NUMBER = r"(?<![\w.])(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)(?![\w.])"
_IN_PYTHON = re.compile(rf"#.*|{_LONG_STRING}|{_STRING}|[\w.]*[0-9][eE][-+]\w*[jJ_]\w*|{_NUMBER}")
_ELSEWHERE = re.compile(rf"(?:#|//).*|(?s:/\*.*?(?:\*/|\Z))|{_STRING}|{_NUMBER}")
_SIGN = re.compile(r"(?:^|[=(\[{,:<>*/+\n]|\breturn)\s*-\Z")
_SUBSCRIPT = re.compile(r"[\w)\]]\[[-:, .0-9]*\Z")


@dataclass(frozen=True)
class NumericLiteral:
    path: str
    start: int
    end: int
    line: int
    value: int | float


def literals_of(tree: Tree, bounds: Bounds) -> list[NumericLiteral]:
    """Those that may change, in order. Comments, strings and subscripts are left alone."""
    texts = bounds.texts(tree).items()
    return [each for path, text in texts if not path.endswith(_PROSE) for each in _find(path, text)]


def rewritten(tree: Tree, values: Mapping[NumericLiteral, int | float]) -> Tree:
    texts = {each.path: tree.files[each.path].decode() for each in values}
    for each in sorted(values, key=lambda each: -each.start):
        text = texts[each.path]
        texts[each.path] = f"{text[: each.start]}{values[each]!r}{text[each.end :]}"
    return tree.changed({path: text.encode() for path, text in texts.items()})


def _find(path: str, text: str) -> Iterator[NumericLiteral]:
    spans, line, counted = open_spans(text), 1, 0
    for found in (_IN_PYTHON if path.endswith(".py") else _ELSEWHERE).finditer(text):
        start, end = found.span()
        if not found["number"] or end - start > _LONGEST_LITERAL:
            continue
        before = text[max(0, start - _LONGEST_LITERAL) : start]
        if _SUBSCRIPT.search(before) or not any(a <= start < b for a, b in spans):
            continue
        start -= bool(_SIGN.search(before))
        line, counted = line + text.count("\n", counted, start), start
        value = (int if found["number"].isdigit() else float)(text[start:end])
        if abs(value) < 1e300:
            yield NumericLiteral(path, start, end, line, value)
