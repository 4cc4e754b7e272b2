"""The Python API."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, cast

from explore_cluster.fleet.store.address import Address
from explore_cluster.kinds.arms.definition import ArmsDefinition
from explore_cluster.kinds.arms.report.result import ArmsResult
from explore_cluster.kinds.arms.track import ArmsBoundary
from explore_cluster.kinds.episodes.definition import EpisodesDefinition
from explore_cluster.kinds.episodes.report.result import EpisodesResult
from explore_cluster.kinds.episodes.track import EpisodesBoundary
from explore_cluster.kinds.search.definition import SearchDefinition
from explore_cluster.kinds.search.population import Outcome
from explore_cluster.kinds.search.report.result import SearchResult
from explore_cluster.reports.readers import read_result
from explore_cluster.reports.results import RunResult
from explore_cluster.runs.coordinator import coordinate
from explore_cluster.runs.launch import Definition, Launch
from explore_cluster.runs.storage.directory import RunDirectory

__all__ = [
    "ArmsBoundary",
    "ArmsResult",
    "EpisodesBoundary",
    "EpisodesResult",
    "Outcome",
    "RunResult",
    "SearchResult",
    "load_run",
    "run_arms",
    "run_episodes",
    "run_search",
]


def run_arms(
    experiment: str | os.PathLike[str] | Mapping[str, Any],
    run_dir: str | os.PathLike[str] | None = None,
    *,
    start_from: str | os.PathLike[str] | None = None,
    retry_failed: bool = False,
    redis_url: str | None = None,
    local_slots: int | None = None,
    allow_code_change: bool = False,
    install: bool = False,
    on_boundary: Callable[[ArmsBoundary], object] | None = None,
    should_cancel: Callable[[], bool] | None = None,
) -> ArmsResult:
    """Run the arms of an experiment file, or of the same fields as a mapping, or resume them.

    With no `redis_url`, here or in `EXPLORE_CLUSTER_REDIS_URL`, a local cluster runs them.
    `on_boundary` is called after each checkpoint, and `should_cancel` many times a second; both in
    the calling thread. Bad input raises `InputError`. A run that fails or is cancelled still
    returns, so look at `status`. After `KeyboardInterrupt`, the same call resumes the run.
    `start_from` and `retry_failed` are the command's `--from` and `--retry-failed`.
    """
    definition = ArmsDefinition(
        experiment, on_boundary=on_boundary, start_from=start_from, retry_failed=retry_failed
    )
    result = _run(
        definition, run_dir, redis_url, local_slots, allow_code_change, install, should_cancel
    )
    return cast(ArmsResult, result)


def run_search(
    experiment: str | os.PathLike[str] | Mapping[str, Any],
    run_dir: str | os.PathLike[str] | None = None,
    *,
    start_from: str | os.PathLike[str] | None = None,
    redis_url: str | None = None,
    local_slots: int | None = None,
    allow_code_change: bool = False,
    install: bool = False,
    on_boundary: Callable[[Outcome], object] | None = None,
    should_cancel: Callable[[], bool] | None = None,
) -> SearchResult:
    """Run the search of an optimize file, or of the same fields as a mapping, or resume it.

    `start_from` is the directory of another search, whose champion is then the seed.
    `on_boundary` gets each iteration's outcome once it is on disk. The rest is as for `run_arms`.
    """
    definition = SearchDefinition(experiment, start_from=start_from, on_boundary=on_boundary)
    result = _run(
        definition, run_dir, redis_url, local_slots, allow_code_change, install, should_cancel
    )
    return cast(SearchResult, result)


def run_episodes(
    experiment: str | os.PathLike[str] | Mapping[str, Any],
    run_dir: str | os.PathLike[str] | None = None,
    *,
    redis_url: str | None = None,
    local_slots: int | None = None,
    allow_code_change: bool = False,
    install: bool = False,
    on_boundary: Callable[[EpisodesBoundary], object] | None = None,
    should_cancel: Callable[[], bool] | None = None,
) -> EpisodesResult:
    """Run a robot episode for each task and seed of an episodes file, or resume. See `run_arms`."""
    definition = EpisodesDefinition(experiment, on_boundary=on_boundary)
    result = _run(
        definition, run_dir, redis_url, local_slots, allow_code_change, install, should_cancel
    )
    return cast(EpisodesResult, result)


def load_run(run_dir: str | os.PathLike[str]) -> RunResult:
    """Read a run as of its last boundaries. It may still be running, and no Redis is needed."""
    return read_result(RunDirectory(run_dir))


def _run(
    definition: Definition,
    run_dir: str | os.PathLike[str] | None,
    redis_url: str | None,
    local_slots: int | None,
    allow_code_change: bool,
    install: bool,
    should_cancel: Callable[[], bool] | None,
) -> RunResult:
    launch = Launch(
        run_dir=None if run_dir is None else Path(run_dir),
        address=Address.given(redis_url),
        local_slots=local_slots,
        allow_code_change=allow_code_change,
        install=install,
        should_cancel=should_cancel or (lambda: False),
    )
    return read_result(coordinate(definition, launch))
