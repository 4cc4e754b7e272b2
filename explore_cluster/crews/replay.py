"""`crews replay`: play a scenario with no fleet, and keep what came of it in a folder."""

import contextlib
import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from pydantic import BaseModel
from pydantic_core import to_json

from explore_cluster.base.errors import InputError
from explore_cluster.base.files import is_unfinished_write, write_atomically
from explore_cluster.crews.comparison import PolicyStanding, compare_policies
from explore_cluster.crews.fingerprints import disguised, fingerprinter
from explore_cluster.crews.history import SELECTOR, CrewResult, Rebuild, write_selector
from explore_cluster.crews.roster import ChurnEvent
from explore_cluster.crews.scenario import Scenario
from explore_cluster.runs.caps import Spend
from explore_cluster.runs.clock import Clock
from explore_cluster.runs.spend.journal import JOURNAL
from explore_cluster.runs.spend.limiter import SpendLimiter
from explore_cluster.runs.storage.directory import RunDirectory, read_stored, write_stored

EVENTS = "events.jsonl"
_RESULT = "replay.json"
_OURS = (EVENTS, _RESULT, SELECTOR, JOURNAL)


class ReplayResult(BaseModel):
    """The figures are of all arms together. Only a recorded run can have several."""

    run_dir: Path
    seed: int
    initial_crew: list[str]
    """Of the first arm."""
    rebuilds: list[Rebuild]
    drops: int
    deferred: int
    steps_without_crew: int
    step_seconds: float | None
    """Known only for a real run's churn."""
    every_drop_rebuilt: bool
    events_sha256: str
    idle_events: int
    """Those that changed nothing, such as the kill of a dead node."""
    matches_run: bool | None
    """Whether these are the crews of the run that was replayed, if one was."""
    arms: list[CrewResult]
    seeds: int | None
    comparison: list[PolicyStanding]
    spend: Spend
    inputs_sha256: str


def replay(
    scenario: Scenario, run_dir: Path, *, fingerprints: bool = False, seeds: int | None = None
) -> ReplayResult:
    """A folder that holds this very replay is left as it is, and its result is returned."""
    directory, events = RunDirectory(run_dir), scenario.schedule(scenario.seed)
    inputs = _inputs_sha256(scenario, events, fingerprints, seeds)
    _check_usable(directory)
    with directory.lock():
        if (directory / SELECTOR).exists():
            return _stored(directory, inputs)
        with _open_limiter(directory, scenario) as limiter:
            history = scenario.play(events, limiter)
            comparison = compare_policies(scenario, seeds, limiter) if seeds else []
        rename = fingerprinter(scenario.fingerprint_salt) if fingerprints else str
        lines, arms = b"".join(history.event_lines(rename)), history.results(rename)
        recorded = scenario.recorded
        result = ReplayResult(
            run_dir=directory.path,
            seed=scenario.seed,
            initial_crew=arms[0].initial_crew,
            rebuilds=sorted((each for arm in arms for each in arm.rebuilds), key=lambda r: r.t),
            drops=sum(arm.drops for arm in arms),
            deferred=sum(arm.deferred for arm in arms),
            steps_without_crew=sum(arm.steps_without_crew for arm in arms),
            step_seconds=scenario.step_seconds,
            every_drop_rebuilt=all(arm.every_drop_rebuilt for arm in arms),
            events_sha256=hashlib.sha256(lines).hexdigest(),
            idle_events=history.roster.idle_events,
            matches_run=None if recorded is None else history.decisions == recorded,
            arms=arms,
            seeds=seeds,
            comparison=comparison,
            spend=limiter.spend(),
            inputs_sha256=inputs,
        )
        content = history.selector_file(result.events_sha256)
        write_atomically(directory / EVENTS, lines)
        write_stored(directory / _RESULT, result)
        write_selector(
            directory / SELECTOR, disguised(content, rename) if fingerprints else content
        )
    return result


def _inputs_sha256(
    scenario: Scenario, events: Sequence[ChurnEvent], fingerprints: bool, seeds: int | None
) -> str:
    provenance = {arm: selector.provenance for arm, selector in scenario.selectors.items()}
    options = [fingerprints and [scenario.fingerprint_salt], seeds, scenario.recorded]
    inputs = [scenario.seed, provenance, scenario.live, scenario.end, events, options]
    return hashlib.sha256(to_json(inputs)).hexdigest()


def _check_usable(directory: RunDirectory) -> None:
    """Refuse a folder that holds a run or other files. A replay's own files come with its lock."""
    path = directory.path
    if directory.holds_run:
        raise InputError(
            f"{path} holds a run, which a replay never changes; choose a new --run-dir"
        )
    if not (path.is_dir() and any((path / name).exists() for name in _OURS)):
        directory.check_usable()
    elif not (path / ".lock").exists():
        found = min(e.name for e in path.iterdir() if not is_unfinished_write(e))
        raise InputError(f"{path} holds other files ({found}); choose a new or empty --run-dir")


def _stored(directory: RunDirectory, inputs: str) -> ReplayResult:
    result = read_stored(ReplayResult, directory / _RESULT)
    if result.inputs_sha256 != inputs:
        raise InputError(
            f"{directory.path} already holds the {SELECTOR} of a different replay, which is never "
            "overwritten; choose another --run-dir"
        )
    return result.model_copy(update={"run_dir": directory.path})


@contextlib.contextmanager
def _open_limiter(directory: RunDirectory, scenario: Scenario) -> Iterator[SpendLimiter]:
    """A spend limiter for the replay. An interrupted replay's calls still count against the
    caps."""
    clock = Clock(0, {})
    clock.count({""})
    limiter = SpendLimiter(directory, 0, scenario.caps, {}, clock)
    try:
        yield limiter
    finally:
        limiter.close(for_good=True)
