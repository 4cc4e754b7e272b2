"""The part of scoring that runs in the sandbox: it loads and calls candidates and evaluators.

Return values and artifacts go back to the runner as attachments of the kernel's reply.
"""

import contextlib
import functools
import importlib
import importlib.util
import io
import os
import runpy
import shutil
import signal
import subprocess
import sys
import types
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from explore_cluster.kinds.search.excerpts import excerpt, has_error
from explore_workers.kernel import cell
from explore_workers.kernel.inside.random_seeds import seed_everything
from explore_workers.scorer.score import as_bytes, as_number, as_text

VALUE, ARTIFACT = "value", "artifact:"
TREE, EVALUATOR = "tree", "evaluator"
MAX_ARTIFACTS = 64
_EVALUATOR_MODULE = "evaluation_module"
_LONGEST_NOTE, _LONGEST_METRIC = 1500, 8000
_ROOM_FOR_ARTIFACTS = cell.MAX_BODY_BYTES - 2**20  # The metrics travel with them.


@dataclass
class EvaluationResult:
    """Stands in for `openevolve.evaluation_result.EvaluationResult`."""

    metrics: dict[str, Any]
    artifacts: dict[str, str | bytes] = field(default_factory=dict)

    @classmethod
    def from_dict(cls, metrics: dict[str, Any]) -> "EvaluationResult":
        return cls(metrics)

    def to_dict(self) -> dict[str, Any]:
        return self.metrics

    def has_artifacts(self) -> bool:
        return bool(self.artifacts)

    def get_artifact_keys(self) -> list[str]:
        return [*self.artifacts]

    def get_artifact_size(self, key: str) -> int:
        return len(as_bytes(self.artifacts.get(key, b"")))

    def get_total_artifact_size(self) -> int:
        return sum(map(self.get_artifact_size, self.artifacts))


class WorkFolder:
    """The sandbox's copy of the candidate's and the evaluator's files, and the ways to run them.

    `ScoringSandbox.request`, in the runner, calls these methods by name.
    """

    def __init__(self) -> None:
        self._work = Path.cwd()

    def unpack(self, files: str, executable: list[str], seed: int) -> None:
        """Copy the read-only files to the working folder, since code may expect to write there."""
        shutil.copytree(files, self._work, dirs_exist_ok=True)
        for path in executable:
            (self._work / path).chmod(0o755)
        seed_everything(seed)

    def enter_tree(self) -> None:
        (self._work / TREE).mkdir(exist_ok=True)
        os.chdir(self._work / TREE)
        sys.path.insert(0, str(self._work / TREE))

    def call(self, name: str, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        module, _, attribute = name.partition(":")
        loaded: Any = importlib.import_module(module)
        return functools.reduce(getattr, attribute.split("."), loaded)(*arguments, **keywords)

    def run(self, path: str, arguments: list[str], stdin: str) -> str:
        script, printed = self._work / TREE / path, io.TextIOWrapper(io.BytesIO(), "utf-8")
        sys.argv, sys.stdin = [path, *arguments], io.TextIOWrapper(io.BytesIO(stdin.encode()))
        sys.path.insert(0, str(script.parent))
        with contextlib.redirect_stdout(printed):
            try:
                runpy.run_path(str(script), run_name="__main__")
            except SystemExit as leaving:
                if leaving.code not in (None, 0):
                    raise
        printed.seek(0)
        return printed.read()

    def exec(
        self, argv: list[str], stdin: str, timeout: float | None
    ) -> tuple[int, str, str] | None:
        """The program's status and what it printed, or None if its time ran out."""
        pipe, tree = subprocess.PIPE, self._work / TREE
        with subprocess.Popen(
            argv, stdin=pipe, stdout=pipe, stderr=pipe, cwd=tree, start_new_session=True
        ) as process:
            try:
                stdout, stderr = process.communicate(stdin.encode(), timeout or None)
            except subprocess.TimeoutExpired:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                return None
        return process.returncode, as_text(stdout), as_text(stderr)

    def import_evaluator(self, path: str) -> list[str]:
        """Import the evaluator and list its functions. The candidate is not importable yet."""
        source = self._work / EVALUATOR / path
        os.chdir(source.parent)
        sys.path.insert(0, str(source.parent))
        # A process that `multiprocessing` spawns imports the evaluator by its module's name.
        loader = self._work / "loader" / f"{_EVALUATOR_MODULE}.py"
        loader.parent.mkdir(exist_ok=True)
        code = f"from {__name__} import load_evaluator\nload_evaluator({str(source)!r})\n"
        loader.write_text(code, encoding="utf-8")
        sys.path.append(str(loader.parent))
        module = load_evaluator(str(source))
        return [name for name, value in vars(module).items() if callable(value)]

    def evaluate(self, function: str, program: str, converts_numbers: bool) -> dict[str, Any]:
        path = self._work / TREE / program
        sys.path[:0] = [str(path.parent), str(self._work / TREE)]
        returned = getattr(sys.modules[_EVALUATOR_MODULE], function)(str(path))
        if isinstance(returned, types.CoroutineType):
            import asyncio  # Here, so that no other cell pays for importing it.

            returned = asyncio.run(returned)
        metrics = returned if isinstance(returned, Mapping) else getattr(returned, "metrics", None)
        if not isinstance(metrics, Mapping):
            kind = type(returned).__name__
            raise TypeError(f"{function} returned a {kind}; return a dict or an EvaluationResult")
        metrics, artifacts = dict(metrics), getattr(returned, "artifacts", None) or {}
        if not artifacts and isinstance(metrics.get("artifacts"), Mapping):
            artifacts = metrics.pop("artifacts")  # as some evaluators that return a dict have it
        _attach(artifacts if isinstance(artifacts, Mapping) else {"artifacts": artifacts})
        return {str(name): _metric(value, converts_numbers) for name, value in metrics.items()}


def namespace() -> dict[str, Callable[..., None]]:
    """The kernel's namespace: `_serve()` fetches one request from the runner and carries it out."""
    folder = WorkFolder()

    def serve() -> None:
        method, arguments = cell.call("request")
        try:
            value = getattr(folder, method)(*arguments)
        except Exception as error:
            add_error_lines(error)
            raise
        cell.attach(VALUE, cell.encode(value))

    return {"_serve": serve}


def load_evaluator(path: str) -> types.ModuleType:
    _offer_openevolve()
    spec: Any = importlib.util.spec_from_file_location(_EVALUATOR_MODULE, path)
    module = sys.modules[_EVALUATOR_MODULE] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def add_error_lines(error: BaseException) -> None:
    """Add an error's most useful lines as a note, which ends its traceback and so survives cuts.

    A failed subprocess's output is in no traceback, and a long message loses its middle.
    """
    if isinstance(error, subprocess.SubprocessError):
        outputs = (getattr(error, stream, None) for stream in ("stdout", "stderr"))
        if printed := "\n".join(as_text(output) for output in outputs if output):
            error.add_note(excerpt(printed, _LONGEST_NOTE))
    elif len(message := str(error)) > _LONGEST_NOTE and has_error(message):
        error.add_note(excerpt(message, _LONGEST_NOTE))


def _offer_openevolve() -> None:
    """Install a stand-in `openevolve` package, so that evaluators import it unchanged."""
    package, module = (types.ModuleType(n) for n in ("openevolve", "openevolve.evaluation_result"))
    vars(module).update(EvaluationResult=EvaluationResult)
    vars(package).update(__path__=[], evaluation_result=module)
    sys.modules.update({package.__name__: package, module.__name__: module})


def _metric(value: Any, converts_numbers: bool) -> bool | float | str | None:
    plain = value.tolist() if hasattr(value, "tolist") else value
    if plain is None or isinstance(plain, bool):
        return plain
    number = as_number(value) if converts_numbers or isinstance(plain, int | float) else None
    return excerpt(as_text(plain), _LONGEST_METRIC) if number is None else number


def _attach(artifacts: Mapping[Any, Any]) -> None:
    """Attach the artifacts that fit. The rest are left out, so that the score still arrives."""
    room = _ROOM_FOR_ARTIFACTS
    for name, artifact in islice(artifacts.items(), MAX_ARTIFACTS):
        content = as_bytes(artifact)
        if len(content) > room:
            content = f"[left out: {len(content):,} bytes are too many to keep]".encode()
        room -= len(content)
        cell.attach(f"{ARTIFACT}{name}", content)
