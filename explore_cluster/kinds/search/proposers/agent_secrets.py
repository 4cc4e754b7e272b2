"""Refusing a search whose agents could read what they must not: the held-out tasks, or the run."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from explore_cluster.base.errors import InputError
from explore_cluster.kinds.search.experiment import SearchExperiment


def data_of(experiment: SearchExperiment, folder: Path) -> dict[str, Path]:
    """What the search's agents can read of `[data]`, by the option that says so."""
    has_agents = experiment.scorer.gateway or experiment.proposer_kind == "agent"
    listed = experiment.data.items() if has_agents else ()
    return {f"data.{name}": each.located(folder) for name, each in listed}


def held_out_files(experiment: SearchExperiment, folder: Path, origin: str) -> Iterator[Path]:
    for given in (experiment.splits.validation, experiment.splits.test):
        if isinstance(given, str):
            yield folder / Path(given).expanduser()
        elif given is not None and Path(origin).is_file():
            yield Path(origin)


def check_hidden(secret: Path, what: str, readable: Mapping[str, Path]) -> None:
    for option, path in readable.items():
        if secret.resolve().is_relative_to(path.resolve()):
            raise InputError(
                f"{option}: agents can read {path}, and so {what} in {secret}; keep them apart"
            )
