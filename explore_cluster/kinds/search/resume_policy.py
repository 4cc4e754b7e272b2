"""Which changes a resumed search accepts.

Until the seed has been scored anything may change, so that a broken evaluator can be fixed. The
same holds for a search that failed with nothing scored, which begins again. Otherwise, whatever a
score depends on is fixed.
"""

import itertools
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from pydantic import BaseModel, JsonValue

from explore_cluster.base.files import make_folder
from explore_cluster.kinds.search.experiment import SearchExperiment
from explore_cluster.kinds.search.index import (
    BASELINE,
    CONTENTS,
    SEARCH,
    SearchIndex,
    step_of,
    stored_experiment,
)
from explore_cluster.kinds.search.outages import NOTHING_SCORED, Outages
from explore_cluster.models.table import FREE_FIELDS
from explore_cluster.runs.resume_policy import EXECUTION_FIELDS, ResumePolicy, refuse_changes
from explore_cluster.runs.storage.directory import RunDirectory, read_stored, write_stored
from explore_cluster.runs.storage.history import History
from explore_cluster.runs.storage.manifest import Fields, digest_of

RULES = "version of the rules"
"""A key in a manifest's `CONTENTS`. A search keeps the rules that it began with:

1. The first release's, which stored no such key.
2. Files have modes, and an OpenEvolve config's model and timeouts are read as OpenEvolve does.
3. Comments and layout make no new candidate, and such a config's archive and ensemble count.
"""
LATEST_RULES = 3

_STAMP = f"{SEARCH}/experiment.json"
_UNSCORED = "unscored"
BY_CONTENT = ("source", "tasks", "splits", "variants", "scorer.evaluator", "openevolve_config")
_HARMLESS = (
    *EXECUTION_FIELDS,
    *("name", "max_new_iterations", "proposer", "spend"),
    *("scorer.judge_timeout_seconds", "scorer.preload"),
)
_UNTIL_THE_FINALISTS = (
    "iterations",
    "patience",
    "finalists",
    "final_attempts",
    "gates",
    "minimize",
)


class _Stamp(BaseModel):
    sha256: str


@dataclass(frozen=True, kw_only=True)
class SearchResumePolicy(ResumePolicy):
    fields_to_compare: Callable[[Fields], Fields]
    """Given a stored search's fields, returns ours as read under the rules that it began with."""

    def refusals(self, stored: JsonValue, given: JsonValue, *, finished: bool) -> Iterator[str]:
        """Refuse changes to a finished search. `check` handles an unfinished one, by its
        progress."""
        assert isinstance(stored, dict)
        if finished and (changes := list(_changes(stored, self.fields_to_compare(stored), ()))):
            yield f"{changes[0]}, but a run that has passed never changes (--from goes on from it)"


def rules_of(stored: Fields) -> int:
    contents = stored[CONTENTS]
    rules = contents.get(RULES) if isinstance(contents, dict) else None
    return min(rules, LATEST_RULES) if isinstance(rules, int) else 1


def has_scores(directory: RunDirectory) -> bool:
    stored = stored_experiment(directory, directory.read_manifest())
    return bool(SearchIndex(directory, SEARCH, stored).load().members) and not _scored_nothing(
        directory
    )


def check(directory: RunDirectory, experiment: SearchExperiment, fields: Fields) -> None:
    """Check that a search that `has_scores` can be resumed with this experiment.

    Raises `DamagedRunError` if a stored file was changed, or `InputError` if a fixed field was.
    """
    manifest = directory.read_manifest()
    stored = stored_experiment(directory, manifest)
    index = SearchIndex(directory, SEARCH, stored).load()
    index.history.check_chain(index.checkpoint)
    index.check_files()
    SearchIndex(directory, BASELINE, stored).load().check_files()
    stop = index.checkpoint.stop
    over = index.has_finalists(map(step_of, index.pending())) or (stop and stop.final)
    changes = list(_changes(manifest.experiment, fields, () if over else _UNTIL_THE_FINALISTS))
    # If a cap denied an iteration, proposals saved for later ones do not count as used yet.
    used = (
        next(n for n in itertools.count(len(index.members)) if not index.candidate_store.has(n)) - 1
    )
    used -= len(Outages(index).owed())
    if experiment.last_iteration < used:
        changes.append(f"iterations is {experiment.iterations}, and it has used {used}")
    refuse_changes(directory.path, changes, f", with --from {directory.path}")


def set_aside_if_unscored(directory: RunDirectory) -> int:
    """Move a search that scored nothing to `unscored/N`. Returns how many are there."""
    numbers = itertools.count(1)
    free = next(n for n in numbers if not (directory / f"{_UNSCORED}/{n}/{SEARCH}").exists())
    if not _scored_nothing(directory):
        return free - 1
    target = directory / f"{_UNSCORED}/{free}"
    make_folder(target)
    # The checkpoint goes last, so that the next resume finishes a move that was cut short.
    for folder in ("candidates", SEARCH):
        if (directory / folder).exists():
            (directory / folder).rename(target / folder)
    return free


def _scored_nothing(directory: RunDirectory) -> bool:
    stop = History(directory, SEARCH).read_checkpoint().stop
    return stop is not None and stop.reason == NOTHING_SCORED


def clear_if_outdated(directory: RunDirectory, fields: Fields) -> None:
    """Remove what an earlier form of the experiment left, if it never got its seed scored."""
    stamp = _Stamp(sha256=digest_of(_decisive(fields, _UNTIL_THE_FINALISTS)))
    if (directory / _STAMP).exists() and read_stored(_Stamp, directory / _STAMP) == stamp:
        return
    experiment = stored_experiment(directory, directory.read_manifest())
    if not SearchIndex(directory, SEARCH, experiment).load().members:
        for folder in ("candidates", BASELINE, SEARCH):
            if (directory / folder).exists():
                shutil.rmtree(directory / folder)
        write_stored(directory / _STAMP, stamp)


def _changes(stored: Fields, given: Fields, free: tuple[str, ...]) -> Iterator[str]:
    before, after = _decisive(stored, free), _decisive(given, free)
    was, now = before.pop(CONTENTS), after.pop(CONTENTS)
    assert isinstance(was, dict)
    assert isinstance(now, dict)
    yield from (f"its {name} has changed" for name in now if was.get(name) != now[name])
    yield from ResumePolicy(free=FREE_FIELDS).refusals(before, after, finished=False)


def _decisive(fields: Fields, free: tuple[str, ...]) -> Fields:
    """The fields that scores depend on."""
    own = {name: value for name, value in fields.items() if name != CONTENTS}
    experiment = SearchExperiment.model_validate(own)
    kept = experiment.model_dump(mode="json")
    for dotted in (*BY_CONTENT, *_HARMLESS, *free):
        table, _, name = dotted.rpartition(".")
        del (kept[table] if table else kept)[name]
    kept["models"] = {name: kept["models"][name] for name in experiment.scorer_models}
    return kept | {CONTENTS: fields[CONTENTS]}
