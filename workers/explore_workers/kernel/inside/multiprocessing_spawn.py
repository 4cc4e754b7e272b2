"""Lets a process that `multiprocessing` spawns find what the cells defined.

Such a process runs its parent's script again, and a kernel has none. Running whole cells again
would repeat their effects. So it runs only their imports and definitions, and is sent a copy of
each variable that those name.
"""

import ast
import contextlib
import pickle
import sys
import types
from collections.abc import Iterator
from multiprocessing import spawn
from typing import Any

_DEFINITIONS = (ast.Import, ast.ImportFrom, ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def share_with_children(main: types.ModuleType, cells: dict[str, str]) -> None:
    """Make spawned processes rebuild `main`. `cells` maps cells' names to source, and may grow."""
    usual = spawn.get_preparation_data

    def preparation(name: str) -> dict[str, Any]:
        data = usual(name)
        if sys.modules["__main__"] is main:  # and not a script that a cell is running
            data["cells"] = _Cells(main, cells)
        return data

    spawn.get_preparation_data = preparation


class _Cells:
    """Unpickling one fills the child's `__main__`."""

    def __init__(self, main: types.ModuleType, cells: dict[str, str]) -> None:
        self._main, self._cells = main, cells

    def __reduce__(self) -> tuple[Any, ...]:
        nodes = (node for _, each in _definitions(self._cells) for node in ast.walk(each))
        named = {node.id for node in nodes if isinstance(node, ast.Name)}
        variables = {}
        for name in named & vars(self._main).keys() - {"__name__"}:
            with contextlib.suppress(Exception):  # If the child needs it, it gets a NameError.
                variables[name] = pickle.dumps(vars(self._main)[name])
        return _restore, (sys.path, self._cells, variables)


def _restore(path: list[str], cells: dict[str, str], variables: dict[str, bytes]) -> None:
    sys.path[:] = path
    main = sys.modules["__main__"] = sys.modules["__mp_main__"] = types.ModuleType("__main__")
    share_with_children(main, cells)

    def load_variables() -> None:
        for name in [*variables]:
            with contextlib.suppress(Exception):
                vars(main)[name] = pickle.loads(variables[name])
                del variables[name]

    load_variables()  # A definition's defaults and decorators may need them.
    for cell, definition in _definitions(cells):
        with contextlib.suppress(Exception):  # It may have failed in the kernel too.
            exec(compile(ast.Module([definition], []), cell, "exec"), vars(main))
    load_variables()  # Those that are instances of the cells' own classes.


def _definitions(cells: dict[str, str]) -> Iterator[tuple[str, ast.stmt]]:
    for name, source in cells.items():
        with contextlib.suppress(SyntaxError, ValueError):
            yield from ((name, each) for each in _definitions_in(ast.parse(source)))


def _definitions_in(block: ast.AST) -> Iterator[ast.stmt]:
    for node in ast.iter_child_nodes(block):
        if isinstance(node, _DEFINITIONS) or (
            isinstance(node, ast.Assign) and isinstance(node.value, ast.Lambda)
        ):
            yield node
        elif isinstance(node, ast.stmt):  # `except` blocks are skipped: they hold fallbacks.
            yield from _definitions_in(node)
