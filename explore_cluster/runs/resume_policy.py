"""Which changes to an experiment a resumed run accepts."""

import json
import math
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, JsonValue

from explore_cluster.base.errors import InputError
from explore_cluster.runs.execution import ExecutionOptions
from explore_cluster.runs.storage.directory import RunDirectory
from explore_cluster.runs.storage.manifest import Growth, Manifest

_ABSENT = "(absent)"
_Difference = tuple[tuple[str, ...], JsonValue, JsonValue]

EXECUTION_FIELDS = ("max_attempts", *ExecutionOptions.model_fields)
"""Fields that any kind of run may change on a resume. Code and data are compared by content."""


@dataclass(frozen=True)
class ResumePolicy:
    """Which fields may differ from the stored run's. A field that is not listed must stay as it
    was.

    Fields are given by dotted name, with * for any one name. A table's name covers all its fields.

    For its passed runs to grow, a kind sets `extends`. The coordinator then resumes such a run like
    any other, with the larger experiment in its manifest and the old figures in `extensions`. So:

    - A track that more work could restart must end with a `Stop` that is not `final`, as only then
      is it asked to plan again. Runs that an earlier release stored may have one that is: see
      `tracks.Reopening`.
    - What is stored must keep its meaning in the larger experiment, as no epoch is rewritten.
    - Its verdict must end with `Manifest.extension_caveat()`.
    """

    free: Collection[str] = ()
    growing: Collection[str] = ()
    """Numbers that may grow. Not being set counts as infinite."""
    appendable: Collection[str] = ()
    """Lists that may gain entries at their end, and tables that may gain names."""
    extends: bool = False
    """Whether a run may grow after it has passed, too."""
    model: type[BaseModel] | None = None
    """The experiment's model. It gives defaults to options that are newer than the stored run."""
    requests: Callable[[RunDirectory, Manifest], list[str]] = lambda *_: []
    """Gives the command's options that ask a stored run for more work, with no field changed."""

    def refusals(self, stored: JsonValue, given: JsonValue, *, finished: bool) -> Iterator[str]:
        """A phrase for each change that is not allowed."""
        for path, before, after in self._differences(stored, given):
            change = f"{'.'.join(path)} was {_shown(before)} and is now {_shown(after)}"
            if self._has_grown(path, before, after):
                if finished and not self.extends:
                    yield f"{change}, but a run that has passed never changes"
            elif _among(path, self.growing):
                yield f"{change}, but it may only grow"
            elif _is_one_of(path, self.appendable):
                yield f"{change}, but it may only gain entries at its end"
            elif not _among(path, self.free):
                yield change

    def growth(self, stored: JsonValue, given: JsonValue) -> list[Growth]:
        return [
            Growth(field=".".join(path), before=_stored(before), after=_stored(after))
            for path, before, after in self._differences(stored, given)
            if self._has_grown(path, before, after)
        ]

    def _differences(self, stored: JsonValue, given: JsonValue) -> Iterator[_Difference]:
        if self.model:
            stored = self.model.model_validate(stored).model_dump(mode="json")
        return _differences((), stored, given)

    def _has_grown(self, path: tuple[str, ...], before: JsonValue, after: JsonValue) -> bool:
        if isinstance(before, list) and isinstance(after, list):
            return _is_one_of(path, self.appendable) and after[: len(before)] == before
        if before == _ABSENT and _is_one_of(path[:-1], self.appendable):
            return True
        return _among(path, self.growing) and _size(after) >= _size(before)


def refuse_changes(run_dir: Path, changes: Iterable[str], advice: str = "") -> None:
    """Raise `InputError` if there are any changes. `advice` ends its last sentence."""
    if listed := "; ".join(list(changes)[:6]):
        raise InputError(
            f"{run_dir} holds a different experiment: {listed}. "
            f"Undo the change to resume it, or choose another --run-dir{advice}"
        )


def _differences(
    path: tuple[str, ...], before: JsonValue, after: JsonValue
) -> Iterator[_Difference]:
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


def _is_one_of(path: tuple[str, ...], patterns: Collection[str]) -> bool:
    return _among(path, [each for each in patterns if each.count(".") + 1 == len(path)])


def _stored(value: JsonValue) -> JsonValue:
    return None if value == _ABSENT else value


def _size(value: JsonValue) -> float:
    return value if isinstance(value, int | float) else math.inf


def _shown(value: JsonValue) -> str:
    if value is None or value == _ABSENT:
        return "not set"
    return "a table" if isinstance(value, dict) else f"{json.dumps(value, ensure_ascii=False):.60}"
