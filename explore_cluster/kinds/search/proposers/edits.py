"""Reading a model's reply as changes to a tree. What does not apply is refused, never skipped."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from explore_cluster.kinds.search.proposers.matching import indent_of, replace
from explore_cluster.kinds.search.trees import BadTree, Tree

SEARCH, DIVIDER, REPLACE = "<<<<<<< SEARCH", "=======", ">>>>>>> REPLACE"

_SEARCH = re.compile(r"\s*<{5,9} ?SEARCH>?\s*")
_REPLACE = re.compile(r"\s*>{5,9} ?REPLACE\s*")
_FENCE = re.compile(r"(?P<indent>[ \t]*)(?P<marks>`{3,}+|~{3,}+)(?P<language>[^`]*)")
_HEADING = re.compile(r"[-#*`\s]*+(?:\d+[.)][*`\s]*)?(FILE|File|DELETE):(.*)")
_PYTHON_TOKEN = re.compile(r"""\\.|#|"{3}|'{3}|["']""")
_OMISSION = re.compile(
    r"\s*+(?:#|//|/\*|<!--|--)\W*?"
    r"(?:(?:\.\.\.|…)\W*+(?:the |keep )?(?:rest of|existing|remaining|unchanged|same as before)"
    r"|(?:the )?rest of (?:the )?\w+ (?:is |remains |stays )?(?:unchanged|the same|omitted))",
    re.IGNORECASE,
)
"""A comment that stands for code which the model did not write out."""
_DECORATION = "#*`'\": \t"
_MOST_CHANGES = 1000


@dataclass(frozen=True)
class Change:
    path: str | None
    new: Sequence[str] | None
    """Lines. None removes the file."""
    old: Sequence[str] | None = None
    """None stands for the whole file."""
    follows: str | None = None
    """For a code block with no path: the file that the reply last named."""


def apply_reply(reply: str, tree: Tree, mutable: Sequence[str]) -> Tree:
    """`mutable` are the files that a change without a path may mean. Raises `BadTree`."""
    changes = list(parse(reply, tree, mutable))
    changes = _without_illustrations(changes)
    if not changes:
        raise BadTree("the reply has no edit and no file")
    if len(changes) > _MOST_CHANGES:
        raise BadTree(f"the reply has more than {_MOST_CHANGES:,} changes")
    if changes[0].path is None and changes[0].old is None and len(changes) * len(mutable) != 1:
        raise BadTree("the reply does not say which file a code block is; write FILE: before it")
    for number, change in enumerate(changes, 1):
        try:
            tree = _apply(change, tree, mutable)
        except BadTree as error:
            raise BadTree(f"change {number} of {len(changes)} does not apply: {error}") from None
    return tree


def _without_illustrations(changes: list[Change]) -> list[Change]:
    """Drop code blocks that have no path if the reply has real changes: they are only examples."""
    real = [each for each in changes if each.path or each.old is not None]
    changed = {None, *(each.path for each in real)}
    for each in changes:
        if real and each.follows not in changed:
            raise BadTree(f"put the code block of {each.follows:.200} right after its FILE: line")
    return real or changes


def summary_of(reply: str) -> str:
    """The line of prose that the reply starts with, if it does."""
    first = next((line for line in _lines(reply) if line.strip()), "")
    markup = any(form.fullmatch(first) for form in (_SEARCH, _FENCE, _HEADING))
    return "" if markup else first.strip(_DECORATION)


def parse(reply: str, tree: Tree, mutable: Sequence[str]) -> Iterator[Change]:
    lines = _lines(reply)
    place, path, just_named, wrapped = 0, None, False, False
    while place < len(lines):
        line, place = lines[place], place + 1
        if not line.strip():
            continue
        named, just_named = just_named, False
        if _SEARCH.fullmatch(line):
            old, new, place = _read_edit(lines, place)
            yield Change(path, new, old)
        elif _REPLACE.fullmatch(line):
            raise BadTree(f"line {place} ends an edit that has no {SEARCH}")
        elif fence := _FENCE.fullmatch(line):
            if wrapped or any(_SEARCH.fullmatch(each) for each in lines[place : place + 2]):
                wrapped = not wrapped
                continue
            if fence["indent"] and not named:
                continue
            meant = [path] if named and path else mutable
            is_python = all(each.endswith(".py") for each in meant)
            block = _read_block(lines, place, fence, is_python, may_wrap_edits=not named)
            if block is None:
                wrapped = True
                continue
            body, place = block
            if named and not is_python:
                _check_file_has_ended(lines, place, fence["marks"], tree)
            yield Change(path, body) if named else Change(None, body, follows=path)
            path = None if named else path
        elif heading := _HEADING.fullmatch(line):
            name = heading[2].strip(_DECORATION).removeprefix("./")
            path, just_named = (None, False) if heading[1] == "DELETE" else (name, True)
            if heading[1] == "DELETE":
                yield Change(name, None)
        elif line.strip(_DECORATION) in tree.files:
            path, just_named = line.strip(_DECORATION), True


def _lines(text: str) -> list[str]:
    return text.replace("\r\n", "\n").split("\n")


def _read_edit(lines: Sequence[str], start: int) -> tuple[Sequence[str], Sequence[str], int]:
    end = next((n for n in range(start, len(lines)) if _REPLACE.fullmatch(lines[n])), None)
    if end is None or any(map(_SEARCH.fullmatch, lines[start:end])):
        raise BadTree(f"the edit at line {start} has no {REPLACE}")
    indent = indent_of(lines[start - 1])
    forms = (DIVIDER, indent + DIVIDER)
    dividers = [n for n in range(start, end) if lines[n].rstrip() in forms]
    if len(dividers) != 1:
        raise BadTree(f"the edit at line {start} must have exactly one {DIVIDER} line")
    body, split = _dedented(lines[start:end], indent), dividers[0] - start
    return body[:split], body[split + 1 :], end + 1


def _dedented(lines: Sequence[str], indent: str) -> Sequence[str]:
    """Without the indentation that a Markdown list gives to all that it holds."""
    if all(line.startswith(indent) or not line.strip() for line in lines):
        return [line.removeprefix(indent) for line in lines]
    return lines


def _read_block(
    lines: Sequence[str], start: int, opening: re.Match[str], is_python: bool, may_wrap_edits: bool
) -> tuple[Sequence[str], int] | None:
    """A fenced block's lines, and the place after it. None if the fence only wraps edits.

    A fence in a Python string does not end the block, nor does that of a block within it.
    """
    depth, quote = 0, None
    for end in range(start, len(lines)):
        line = lines[end]
        fence = None if quote else _FENCE.fullmatch(line)
        if may_wrap_edits and not quote and _SEARCH.fullmatch(line):
            return None
        if not fence:
            quote = _open_string(line, quote) if is_python else None
        elif fence["marks"].startswith(opening["marks"]) and fence["indent"] in opening["indent"]:
            depth += 1 if fence["language"].strip() else -1
            if depth < 0:
                return _dedented(lines[start:end], opening["indent"]), end + 1
    if may_wrap_edits and any(map(_SEARCH.fullmatch, lines[start:])):
        return None
    raise BadTree(f"the code block at line {start} is never closed")


def _open_string(line: str, quote: str | None) -> str | None:
    """The triple quote that is open after a line of Python, given the one open before it."""
    for token in _PYTHON_TOKEN.findall(line):
        if quote:
            quote = None if token.startswith(quote) else quote
        elif token == "#":
            break
        elif not token.startswith("\\"):
            quote = token
    return quote if quote in ('"""', "'''") else None


def _check_file_has_ended(lines: Sequence[str], place: int, marks: str, tree: Tree) -> None:
    """Raise `BadTree` if it is unclear where a file's code block ends.

    If the next fence has no language, the one that seemed to close the file may have opened a
    nested block.
    """
    for number in range(place, len(lines)):
        line = lines[number]
        if _HEADING.fullmatch(line) or _SEARCH.fullmatch(line):
            return
        if line.strip(_DECORATION) in tree.files:
            return
        if (fence := _FENCE.fullmatch(line)) and fence["marks"].startswith(marks):
            wraps_edit = any(map(_SEARCH.fullmatch, lines[number + 1 : number + 3]))
            if fence["language"].strip() or wraps_edit:
                return
            raise BadTree(
                f"the file may end at line {place} or at a later fence; "
                f"put a longer fence, such as {marks}{marks[0]}, around a file that holds fences"
            )


def _apply(change: Change, tree: Tree, mutable: Sequence[str]) -> Tree:
    paths = [change.path] if change.path is not None else mutable
    if change.new is None:
        if paths[0] not in tree.files:
            raise BadTree(f"there is no file {paths[0]:.200} to delete")
        return tree.changed({paths[0]: None})
    _check_nothing_is_omitted(change.new, tree, paths)
    if change.old is None or (not change.old and change.path and change.path not in tree.files):
        return _with_text(tree, paths[0], "".join(f"{line}\n" for line in change.new))
    if not "".join(change.old).strip():
        raise BadTree("its SEARCH text is empty")
    texts = {path: "\n".join(_lines(text)) for path in paths if (text := tree.text(path))}
    where = change.path or "any file that may change"
    return _with_text(tree, *replace(change.old, change.new, texts, where))


def _check_nothing_is_omitted(new: Sequence[str], tree: Tree, paths: Sequence[str]) -> None:
    for line in filter(_OMISSION.match, new):
        if not any(line.strip() in (tree.text(path) or "") for path in paths):
            raise BadTree(f"it has {line.strip()!r:.80} in place of code; write that code out")


def _with_text(tree: Tree, path: str, text: str) -> Tree:
    """A file that had Windows line ends keeps them."""
    if b"\r\n" in tree.files.get(path, b""):
        text = text.replace("\n", "\r\n")
    return tree.changed({path: text.encode(errors="backslashreplace")})
