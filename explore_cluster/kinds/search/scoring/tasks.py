"""The tasks of each split."""

import hashlib
import json
from collections import Counter
from pathlib import Path

from pydantic import JsonValue

from explore_cluster.base.errors import InputError
from explore_cluster.base.inputs import read_json, read_json_lines
from explore_cluster.base.plain import Malformed, plain
from explore_cluster.kinds.search.experiment import SearchExperiment, Split

MAX_CELLS = 100_000
_LONGEST_ID = 100

Suite = dict[Split, dict[str, JsonValue]]
"""For each split that has any, its tasks by id."""


def read_suite(experiment: SearchExperiment, folder: Path) -> Suite:
    """With no tasks given there is one, which is None."""
    suite: Suite = {"train": {"task": None}}
    if experiment.tasks is not None:
        suite["train"] = _read(experiment.tasks, "tasks", folder)
    splits: tuple[Split, ...] = ("train", "validation", "test")
    for split in splits:
        if (given := getattr(experiment.splits, split)) is not None:
            suite[split] = _read(given, f"splits.{split}", folder)
    repeats = max(experiment.attempts, experiment.later_attempts)
    cells = sum(map(len, suite.values())) * len(experiment.profile_options) * repeats
    if cells > MAX_CELLS:
        raise InputError(
            f"tasks × profiles × final_attempts is {cells:,} cells for one tree, and the limit is "
            f"{MAX_CELLS:,}; use fewer"
        )
    return suite


def digest_of_suite(suite: Suite) -> str:
    in_order = {split: list(tasks.items()) for split, tasks in suite.items()}
    return hashlib.sha256(json.dumps(in_order, sort_keys=True).encode()).hexdigest()


def _read(given: JsonValue, where: str, folder: Path) -> dict[str, JsonValue]:
    try:
        if isinstance(given, str) and "\0" not in given:
            path = folder / Path(given).expanduser()
            given = read_json_lines(path) if path.suffix.lower() == ".jsonl" else read_json(path)
        tasks = plain(given, "the list")
    except (InputError, Malformed) as error:
        raise InputError(f"{where}: {error}") from None
    if not isinstance(tasks, list) or not tasks:
        raise InputError(f"{where}: give a list of tasks, or a .json or .jsonl file that holds one")
    ids = [_id_of(task, place) for place, task in enumerate(tasks, 1)]
    ((commonest, times),) = Counter(ids).most_common(1)
    if times > 1:
        raise InputError(f'{where}: the task "{commonest}" stands twice; for repeats, set attempts')
    return dict(zip(ids, tasks, strict=True))


def _id_of(task: JsonValue, place: int) -> str:
    name = task.get("id") if isinstance(task, dict) else task
    named = isinstance(name, str | int) and 0 < len(str(name)) <= _LONGEST_ID
    return str(name) if named else f"#{place}"
