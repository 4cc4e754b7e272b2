"""Importing a run's modules from the very bytes that were hashed, whatever the disk holds now."""

import contextlib
import functools
import importlib.util
import os
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from importlib.abc import MetaPathFinder, SourceLoader
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

MISSING_PACKAGE = "install it, or add --install with its package in code.requirements"
IMPORT_STATE = threading.RLock()
"""Guards the import system's lists and caches, and the working folder, which all threads share."""


class _PinnedLoader(SourceLoader):
    def __init__(self, origin: str, source: bytes) -> None:
        self._origin, self._source = origin, source

    def get_filename(self, name: str | None = None) -> str:
        return self._origin

    def get_data(self, path: str) -> bytes:
        return self._source if path == self._origin else Path(path).read_bytes()

    def get_resource_reader(self, name: str) -> Any:
        from importlib.readers import FileReader

        return FileReader(importlib.machinery.SourceFileLoader(name, self._origin))


class PinnedModules(MetaPathFinder):
    """`origins` gives the `__file__` of each module's relative path, and `contents` its source."""

    def __init__(self, folder: Path, origins: Mapping[str, str], contents: Mapping[str, bytes]):
        self._folder, self._origins, self._contents = folder, origins, contents
        self._tops = {path.partition("/")[0].removesuffix(".py") for path in origins}
        self._loaded: dict[str, ModuleType] = {}
        self._hidden: dict[str, ModuleType] = {}

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name.partition(".")[0] not in self._tops:
            return None
        stem = name.replace(".", "/")
        for relative in (f"{stem}/__init__.py", f"{stem}.py"):
            if origin := self._origins.get(relative):
                loader = _PinnedLoader(origin, self._contents[relative])
                return importlib.util.spec_from_file_location(name, origin, loader=loader)
        for relative, origin in self._origins.items():
            if relative.startswith(f"{stem}/"):  # a package with no __init__.py
                spec = ModuleSpec(name, None, is_package=True)
                spec.submodule_search_locations = [origin.removesuffix(relative) + stem]
                return spec
        return None

    def install(self) -> None:
        """Have these modules hide others of their names, and make their folder the working one.

        They see none of our arguments, which a module that reads its own would choke on.
        """
        os.chdir(self._folder)
        self._hidden = self._swap(self._loaded)
        sys.meta_path.insert(0, self)
        sys.path.append(os.fspath(self._folder))
        sys.argv = sys.argv[:1]

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        """`install`, and then put the process back as it was."""
        with IMPORT_STATE, contextlib.chdir(self._folder):
            arguments = sys.argv
            self.install()
            try:
                yield
            finally:
                sys.argv = arguments
                with contextlib.suppress(ValueError):  # user code may have changed the list
                    del sys.path[-1 - sys.path[::-1].index(os.fspath(self._folder))]
                sys.meta_path.remove(self)
                self._loaded = self._swap(self._hidden)

    def _swap(self, incoming: dict[str, ModuleType]) -> dict[str, ModuleType]:
        tops = tuple(self._tops)
        names = [name for name in list(sys.modules) if name.startswith(tops)]
        outgoing = {n: sys.modules.pop(n) for n in names if n.partition(".")[0] in self._tops}
        sys.modules.update(incoming)
        return outgoing


def load_plugin(name: str) -> Any:
    """The object that `module:attr` names."""
    module, _, attribute = name.partition(":")
    return functools.reduce(getattr, attribute.split("."), importlib.import_module(module))
