"""What a proposal may change: the files that globs allow, and in those only the marked blocks."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from explore_cluster.kinds.search.trees import BadTree, Tree

_MARKER = re.compile(r"^[^\w\n]*EVOLVE-BLOCK-(START|END)\b.*\n?", re.MULTILINE)


@dataclass(frozen=True)
class Bounds:
    seed: Tree
    mutable: Sequence[str] = ("*",)
    exclude: Sequence[str] = ()
    program: str | None = None
    """The main file, which must stay."""

    def allows(self, path: str) -> bool:
        wanted = any(matches(path, pattern) for pattern in self.mutable)
        return wanted and not any(matches(path, pattern) for pattern in self.exclude)

    def texts(self, tree: Tree) -> dict[str, str]:
        """The text files that may change."""
        texts = {path: tree.text(path) for path in tree.files if self.allows(path)}
        return {path: text for path, text in texts.items() if text is not None}

    def check(self, tree: Tree) -> None:
        """Raise `BadTree` if the tree differs from the seed where it may not."""
        if self.program and self.program not in tree.files:
            raise BadTree(f"{self.program} is the main file, and may not be removed")
        for path in self.seed.differences(tree):
            if not self.allows(path):
                raise BadTree(f"{path} is not among the files that may change")
            before, after = (each.files.get(path, b"") for each in (self.seed, tree))
            fixed = _outside_blocks(before.decode(errors="surrogateescape"))
            if fixed and fixed != _outside_blocks(after.decode(errors="surrogateescape")):
                raise BadTree(f"{path} was changed outside its EVOLVE-BLOCK markers")


def matches(path: str, pattern: str) -> bool:
    """`*` matches across folders, and a folder stands for all that is in it."""
    pattern = pattern.removeprefix("./").rstrip("/")
    forms = (pattern, pattern.replace("**/", ""), f"{pattern}/*")
    return any(fnmatchcase(path, form) for form in forms)


def open_spans(text: str) -> list[tuple[int, int]]:
    """The parts of a file that may change: its blocks, or with no markers all of it."""
    return list(_blocks(text)) or [(0, len(text))]


def _blocks(text: str) -> Iterator[tuple[int, int]]:
    start = None
    for marker in _MARKER.finditer(text):
        if marker[1] == "START" and start is None:
            start = marker.end()
        elif marker[1] == "END" and start is not None:
            yield start, marker.start()
            start = None
    if start is not None:
        yield start, len(text)


def _outside_blocks(text: str) -> list[list[str]]:
    """The lines outside a file's blocks, or nothing if it has no markers.

    Blank lines and trailing spaces are dropped, as a model that rewrites a file often changes them.
    """
    edges = [edge for block in _blocks(text) for edge in block]
    if not edges:
        return []
    pieces = [text[a:b] for a, b in zip([0, *edges[1::2]], [*edges[::2], None], strict=True)]
    return [[line.rstrip() for line in piece.split("\n") if line.strip()] for piece in pieces]
