"""Which changes to an experiment a resumed run accepts."""

import json
import math
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, JsonValue

from explore_cluster.base.errors import InputError
from explore_cluster.runs.execution import ExecutionOptions

_ABSENT = "(absent)"

EXECUTION_FIELDS = ("max_attempts", *ExecutionOptions.model_fields)
"""Fields that any kind of run may change on a resume. Code and data are compared by content."""


@dataclass(frozen=True)
class ResumePolicy:
    """Which fields may differ from the stored run's. A field that is not listed must stay as it
    was.

    Fields are given by dotted name, with * for any one name. A table's name covers all its fields.
    """

    free: Collection[str] = ()
    growing: Collection[str] = ()
    """These may grow while the run is unfinished. Not being set counts as infinite."""
    model: type[BaseModel] | None = None
    """The experiment's model. It gives defaults to options that are newer than the stored run."""

    def refusals(self, stored: JsonValue, given: JsonValue, *, finished: bool) -> Iterator[str]:
        """A phrase for each change that is not allowed."""
        if self.model:
            stored = self.model.model_validate(stored).model_dump(mode="json")
        for path, before, after in _differences((), stored, given):
            change = f"{'.'.join(path)} was {_shown(before)} and is now {_shown(after)}"
            if _among(path, self.growing):
                if finished:
                    yield f"{change}, but a run that has passed never changes"
                elif _size(after) < _size(before):
                    yield f"{change}, but it may only grow"
            elif not _among(path, self.free):
                yield change


def refuse_changes(run_dir: Path, changes: Iterable[str], advice: str = "") -> None:
    """Raise `InputError` if there are any changes. `advice` ends its last sentence."""
    if listed := "; ".join(list(changes)[:6]):
        raise InputError(
            f"{run_dir} holds a different experiment: {listed}. "
            f"Undo the change to resume it, or choose another --run-dir{advice}"
        )


def _differences(
    path: tuple[str, ...], before: JsonValue, after: JsonValue
) -> Iterator[tuple[tuple[str, ...], JsonValue, JsonValue]]:
    if isinstance(before, dict) and isinstance(after, dict):
        for name in before | after:
            yield from _differences(
                (*path, name), before.get(name, _ABSENT), after.get(name, _ABSENT)
            )
    elif before != after or isinstance(before, bool) != isinstance(after, bool):
        yield path, before, after


def _among(path: tuple[str, ...], patterns: Collection[str]) -> bool:
    return any(
        len(steps) <= len(path)
        and all(s in ("*", name) for s, name in zip(steps, path, strict=False))
        for steps in (pattern.split(".") for pattern in patterns)
    )


def _size(value: JsonValue) -> float:
    return value if isinstance(value, int | float) else math.inf


def _shown(value: JsonValue) -> str:
    if value is None or value == _ABSENT:
        return "not set"
    return "a table" if isinstance(value, dict) else f"{json.dumps(value, ensure_ascii=False):.60}"
