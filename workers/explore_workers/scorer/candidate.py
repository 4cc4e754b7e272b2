"""A candidate, as a `python` scorer is given it."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from explore_cluster.base.inputs import suggest
from explore_workers.kernel.cell import encode
from explore_workers.scorer.trial import CandidateFailed, Trial


class Candidate:
    """Its code runs only in the sandbox, and only plain data comes back.

    Calls in one cell share a process, until one of them ends it. Each raises `CandidateFailed` if
    the candidate raises, crashes or passes a limit.
    """

    def __init__(self, files: Mapping[str, Path], program: str | None, trial: Trial) -> None:
        self._files, self._trial = files, trial
        self._program = program or (next(iter(files)) if len(files) == 1 else None)

    @property
    def paths(self) -> list[str]:
        return sorted(self._files)

    def read(self, path: str) -> str:
        """The text of one of its files."""
        return self._files[self._known(path)].read_text(encoding="utf-8-sig", errors="replace")

    def call(
        self, name: str, /, *arguments: Any, timeout_seconds: float | None = None, **keywords: Any
    ) -> Any:
        """What its `module:function` returns. Arrays and tuples travel as lists, both ways."""
        if not all(name.partition(":")):
            raise ValueError(f'write "{name:.80}" as module:function, like "packing:construct"')
        return self._request("call", [name, arguments, keywords], timeout_seconds)

    def run(
        self,
        path: str | None = None,
        *arguments: str,
        stdin: str = "",
        timeout_seconds: float | None = None,
    ) -> str:
        """Run a Python file, by default its main one, as a script. Returns what it printed."""
        script = path or self._program
        if script is None:
            raise ValueError("the tree has several files, so name the one to run")
        request = [self._known(script), [*map(str, arguments)], stdin]
        return str(self._request("run", request, timeout_seconds))

    def _known(self, path: str) -> str:
        if path not in self._files:
            hint = suggest(path, self.paths)
            raise CandidateFailed("exception", f"the tree has no file {path}; {hint}")
        return path

    def _request(self, method: str, arguments: list[Any], timeout: float | None) -> Any:
        plain = json.loads(encode(arguments))
        if self._trial.fresh:
            self._trial.request("enter_tree")
        return self._trial.request(method, *plain, timeout=timeout).value
