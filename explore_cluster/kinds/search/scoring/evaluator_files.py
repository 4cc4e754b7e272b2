"""Which files travel with an OpenEvolve evaluator: those beside it that its code names.

Its whole folder would not do. That often holds results, keys and the run directory itself.
"""

import ast
import os
import re
from collections.abc import Collection, Iterable, Iterator
from fnmatch import filter as matching
from pathlib import Path

from explore_cluster.base.errors import InputError
from explore_cluster.base.files import files_under
from explore_cluster.fleet.protocol import code
from explore_cluster.kinds.search.trees import IGNORED, BadTree, Tree
from explore_cluster.runs.storage.directory import RunDirectory

_FILE_NAME = re.compile(r"[\w*?-][\w*?.-]{0,200}\.[A-Za-z]\w{0,9}")
_IMPORT = re.compile(r"\b(?:import|from)\s+(\w+)")


class EvaluatorTree(Tree):
    """It may hold a data set, so it has the limits of `code.include` and not a candidate's."""

    max_files, max_mib = code.MAX_FILES, code.MAX_MIB


def evaluator_tree(evaluator: Path, seed: Tree, included: Collection[Path]) -> tuple[str, Tree]:
    """The evaluator's path in its tree, and that tree. Links are followed.

    The root is the evaluator's folder, or the nearest above it that has all of `included`.
    """
    if not evaluator.is_file():
        raise InputError(f"scorer.evaluator: there is no file {evaluator}; correct the path")
    root = os.path.commonpath([os.path.normpath(path.parent) for path in (evaluator, *included)])
    try:
        paths = _with_named([evaluator, *included], seed)
        sources = ((os.path.relpath(path, root), path.resolve()) for path in paths)
        wanted = (each for each in sources if IGNORED.isdisjoint(Path(each[0]).parts))
        return os.path.relpath(evaluator, root), EvaluatorTree.of_files(wanted)
    except (BadTree, OSError) as error:
        raise InputError(
            f"scorer.evaluator: {evaluator.name}, the files that it names and those of "
            f"code.include cannot travel: {error}"
        ) from None


def is_not_source(path: Path) -> bool:
    return path.is_dir() and (RunDirectory(path).looks_like_run or (path / "pyvenv.cfg").exists())


def _with_named(given: list[Path], seed: Tree) -> Iterator[Path]:
    """The given files, then those in the first one's folder that any of the code mentions."""
    folder = given[0].parent
    unvisited = {path.name for path in folder.iterdir() if _may_travel(path)}
    unread = [content for path, content in seed.files.items() if path.endswith(".py")]
    found, seen = list[Iterable[Path]]([given]), set[str]()
    while found or unread:
        for path in found.pop() if found else ():
            if os.path.normpath(path) not in seen:
                seen.add(os.path.normpath(path))
                yield path
                if path.suffix == ".py":
                    unread.append(path.read_bytes())
        for pattern in _mentions(unread.pop()) if unread else ():
            for name in matching(sorted(unvisited), pattern):
                unvisited.remove(name)
                found.append(files_under(folder / name, _is_source, frozenset([folder.resolve()])))


def _may_travel(path: Path) -> bool:
    if path.name.startswith(".") or path.name in IGNORED:
        return False
    return path.is_file() or (path.is_dir() and not is_not_source(path))


def _is_source(path: Path) -> bool:
    return path.name not in IGNORED and not is_not_source(path)


def _mentions(source: bytes) -> set[str]:
    """Patterns for the modules that the code imports, and the files and folders in its strings."""
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError, RecursionError):
        return set()  # Importing it will say what is wrong.
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    modules, patterns = set[str](), set[str]()
    for node in nodes:
        if isinstance(node, ast.Import):
            modules |= {alias.name.partition(".")[0] for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and node.module:
            modules.add(node.module.partition(".")[0])
        elif node not in docstrings and (text := _text_of(node)):
            modules |= {*_IMPORT.findall(text)}  # It may be a script for a subprocess.
            patterns |= {*_paths_in(text)}
    return patterns | modules | {f"{module}.py" for module in modules}


def _text_of(node: ast.AST) -> str | None:
    """A string, with * for each field of an f-string."""
    if isinstance(node, ast.JoinedStr):
        return "".join(_text_of(part) or "*" for part in node.values)
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


def _paths_in(text: str) -> Iterator[str]:
    yield from (word for word in re.split(r"[^\w*?.-]", text) if _FILE_NAME.fullmatch(word))
    first = text.lstrip("*./").partition("/")[0]
    if re.fullmatch(r"[\w .-]{1,200}", first):
        yield first
