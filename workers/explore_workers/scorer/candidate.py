"""The `candidate` object that a `python` scorer is given."""

import json
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from explore_cluster.base.inputs import suggest
from explore_workers.kernel.cell import encode
from explore_workers.kernel.environment import has_program
from explore_workers.scorer.score import ScorerBroken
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

    @property
    def transcript(self) -> list[dict[str, Any]]:
        """The calls that it has made through its gateway in this cell, in order."""
        if (gateway := self._sandbox.gateway) is None:
            return []
        gateway.await_calls()
        return gateway.transcript.whole()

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

    def exec(
        self, argv: Sequence[object], stdin: str = "", *, timeout_seconds: float | None = None
    ) -> subprocess.CompletedProcess[str]:
        """Run any program in the tree's folder, where the files that it makes stay for the cell.

        A status other than 0 raises nothing: see `returncode`, `stdout` and `stderr`.
        """
        if isinstance(argv, str | bytes) or not argv:
            raise ValueError('exec takes a list of words, like ["gcc", "main.c"]')
        words = [*map(str, argv)]
        if "/" not in words[0] and not has_program(words[0]):
            self._sandbox.outage = ScorerBroken(
                f"the sandbox has no program {words[0]:.80}; install it in /usr/bin or "
                f"/usr/local/bin on this node, or if it is the tree's, write ./{words[0]:.80}"
            )
            raise self._sandbox.outage
        match self._request("exec", [words, stdin, timeout_seconds], None):
            case [int(status), str(stdout), str(stderr)]:
                return subprocess.CompletedProcess(words, status, stdout, stderr)
            case None if timeout_seconds:
                late = f"{words[0]} passed its time limit of {timeout_seconds:g} s"
                raise CandidateFailed("timeout", late)
        raise CandidateFailed("crash", "the program's value is unreadable")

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
