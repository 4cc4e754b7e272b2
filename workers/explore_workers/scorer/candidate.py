"""The `candidate` object that a `python` scorer is given."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from explore_cluster.base.inputs import suggest
from explore_workers.kernel.cell import encode
from explore_workers.scorer.scoring_sandbox import CandidateFailed, ScoringSandbox


class Candidate:
    """The program being scored. Its code runs only in the sandbox, and returns only plain data.

    Calls in one scoring cell share a process, until one of them ends that process. Each call raises
    `CandidateFailed` if the candidate raises, crashes or exceeds a limit.
    """

    def __init__(
        self, files: Mapping[str, Path], program: str | None, sandbox: ScoringSandbox
    ) -> None:
        self._files, self._sandbox = files, sandbox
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
        """Call the candidate's `module:function`. Arrays and tuples travel as lists, both ways."""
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
        if self._sandbox.fresh:
            self._sandbox.request("enter_tree")
        return self._sandbox.request(method, *plain, timeout=timeout).value
