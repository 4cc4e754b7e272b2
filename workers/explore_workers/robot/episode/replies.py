"""Parsing a model's reply: its `<python>`, `<verify>` or `<finish>` tag."""

import ast
import re
import textwrap
from collections.abc import Collection
from typing import Literal, get_args

Tag = Literal["python", "verify", "finish"]

_FENCE = re.compile(r"\A\s*```\w*[ \t]*\n(.*)```\s*\Z", re.DOTALL)
_CODE_TOKEN = re.compile(
    r"""</?python>|\\.|#.*|("{3}|'{3})(?:\\[\s\S]|[^\\])*?\1|(["'])(?:\\.|[^\\\n])*?\2"""
)
"""Matches `<python>` tags, and also comments and strings, so that tags in those are skipped."""


def read_tag(reply: str) -> tuple[Tag | None, str]:
    """The first tag that is closed, and what is in it. `<finish>` and `<verify>` may be bare."""
    found: list[tuple[bool, int, Tag, str]] = []
    for tag in get_args(Tag):
        if opening := re.search(rf"<{tag}\s*/?>", reply):
            start, end = _span(reply, tag, opening.end())
            found.append((end is None, start, tag, reply[start:end]))
    if not found:
        return None, ""
    unclosed, _, tag, content = min(found)
    if unclosed and any(each[2] == "python" for each in found):
        return None, ""  # A program that was cut short must not run.
    if fenced := _FENCE.match(content):
        content = fenced[1]
    return tag, textwrap.dedent(content).strip()


def _span(reply: str, tag: Tag, start: int) -> tuple[int, int | None]:
    """Where a tag's content starts and ends. Prose may name the tag before the reply opens it."""
    opening, closing = f"<{tag}>", f"</{tag}>"
    end = reply.find(closing, start)
    if end < 0:
        return start, None
    for token in _CODE_TOKEN.finditer(reply, start) if tag == "python" else ():
        if token[0] == closing:
            return start, token.start()
        if token[0] == opening:
            if token.start() > end:
                break  # The first program did end in a comment, and this is a second.
            start = token.end()
    reopened = reply.rfind(opening, start, end)
    return start if reopened < 0 else reopened + len(opening), end


def single_action(code: str, skills: Collection[str]) -> str | None:
    """If `code` is one call of a skill with literal arguments, a cell that runs and prints it."""
    try:
        call = ast.parse(code, mode="eval").body
        if not isinstance(call, ast.Call) or getattr(call.func, "id", None) not in skills:
            return None
        for argument in (*call.args, *(keyword.value for keyword in call.keywords)):
            ast.literal_eval(argument)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        return None
    shows = getattr(call.func, "id", None) != "observe"  # The next prompt has the images.
    return f"_ = {ast.unparse(call)}\n" + shows * "if not hasattr(_, 'event'): print(_)"
