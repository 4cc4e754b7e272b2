"""How alike two trees are: the same but for comments and layout, or so many tokens apart."""

import ast
import hashlib
import re
import warnings
from collections import Counter

from explore_cluster.kinds.search.trees import Tree, digest_of_files

_LONGEST_PARSED = 2**18
_LIKE_C = (".c", ".h", ".cc", ".cpp", ".hpp", ".cu", ".java", ".rs")
_LITERAL_OR_GAP = re.compile(
    r"""(?P<literal>"(?>(?:\\.|[^"\\]++)*)"?|'(?:\\.\w*|[^'\\\n])')"""
    r"|(?>(?:\s++|//[^\n]*|/\*.*?(?:\*/|(?P<unclosed>\Z)))+)",
    re.DOTALL,
)
_BEYOND_THAT_PATTERN = re.compile(r'\\\r?\n|"""|(?:R|\b[bc]?r#*)"|__LINE__|line!')
"""Continued lines, raw strings and line numbers."""
_TOKEN = re.compile(rb"[\w.]+|\S")
_NAME = "<candidate>"

# The parser warns of such things as bad escapes, which are the candidate's affair.
warnings.filterwarnings("ignore", module=_NAME)


def code_digest(tree: Tree) -> str:
    """A hash that comments and layout do not change, in the languages where that is sure."""
    hashes = dict(tree.hashes)
    for path, content in tree.files.items():
        if len(content) <= _LONGEST_PARSED and (code := _code_of(path, content)) is not None:
            hashes[path] = f"code {hashlib.sha256(code.encode(errors='surrogatepass')).hexdigest()}"
    return digest_of_files(hashes, tree.executable)


def tokens_changed(before: Tree, after: Tree) -> int:
    """How many words, numbers and signs one tree has and the other lacks, in any order."""
    balance: Counter[bytes] = Counter()
    for path in before.differences(after):
        balance.update(_TOKEN.findall(after.files.get(path, b"")))
        balance.subtract(_TOKEN.findall(before.files.get(path, b"")))
    return sum(map(abs, balance.values()))


def _code_of(path: str, content: bytes) -> str | None:
    try:
        if path.endswith(".py"):  # Docstrings stay, as programs use them for prompts.
            interpreter = content.partition(b"\n")[0] if content.startswith(b"#!") else b""
            return f"{interpreter!r} {ast.dump(ast.parse(content, _NAME))}"
        if path.endswith(_LIKE_C) and not _BEYOND_THAT_PATTERN.search(text := content.decode()):
            return _LITERAL_OR_GAP.sub(_without_layout, text).strip()
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    return None


def _without_layout(found: re.Match[str]) -> str:
    """A gap that ends a line stays a line's end, which the preprocessor heeds."""
    if found["literal"] or found["unclosed"] is not None:
        return found[0]
    return "\n" if "\n" in re.sub(r"(?s)//[^\n]*|/\*.*?\*/", "", found[0]) else " "
