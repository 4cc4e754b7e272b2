"""The trees that a search starts with: its seed, another search's champion, or variants."""

import logging
from pathlib import Path

from explore_cluster.base.errors import InputError
from explore_cluster.kinds.search.bounds import Bounds, matches
from explore_cluster.kinds.search.experiment import SearchExperiment
from explore_cluster.kinds.search.index import SEARCH, SearchIndex, stored_experiment
from explore_cluster.kinds.search.population import best
from explore_cluster.kinds.search.scoring.evaluator_files import is_not_source
from explore_cluster.kinds.search.trees import BadTree, Tree
from explore_cluster.runs.storage.directory import RunDirectory

log = logging.getLogger(__name__)


def read_source(where: str, name: str, folder: Path) -> Tree:
    path = folder / Path(name).expanduser()
    try:
        return Tree.read(path, is_not_source)
    except BadTree as error:
        raise InputError(f"{where}: in {path}, {error}") from None
    except OSError as error:
        raise InputError(f"{where}: {error.filename}: {error.strerror}; check the path") from None


def read_variant(name: str, path: str, folder: Path, seed: Tree, program: str | None) -> Tree:
    """Read a variant. If it and the seed are each one file, it takes the seed's file name."""
    tree = read_source(f"variants.{name}", path, folder)
    if len(tree.files) == len(seed.files) == 1:
        renamed = dict(zip(seed.files, tree.files.values(), strict=True))
        return Tree(renamed, renamed if tree.executable else ())
    if program and program not in tree.files:
        raise InputError(f"variants.{name}: it has no {program}, which is the main file; add it")
    return tree


def champion_of(directory: RunDirectory) -> Tree:
    manifest = directory.read_manifest()
    if manifest.kind != "search":
        raise InputError(f"--from: {directory.path} is no search, so it has no champion")
    index = SearchIndex(directory, SEARCH, stored_experiment(directory, manifest)).load()
    verdict = index.verdict()
    for doubt in verdict.doubts:
        log.warning("%s", doubt)
    if verdict.champion:
        return index.tree(verdict.champion.iteration)
    if verdict.lost_to_the_seed:
        log.warning(
            "%s has no champion, as its first finalist was worse than its seed. That seed is kept.",
            directory.path,
        )
        return index.tree(0)
    if (leader := best(index.members)) is None:
        raise InputError(f"--from: no candidate in {directory.path} has a score; choose another")
    log.warning(
        "%s has no champion, so its best, %s, is the seed.", directory.path, leader.candidate_id
    )
    return index.tree(leader.iteration)


def bounds_of(experiment: SearchExperiment, seed: Tree, program: str | None) -> Bounds:
    bounds = Bounds(seed, experiment.mutable, experiment.exclude, program)
    if experiment.proposer_kind and not any(map(bounds.allows, seed.files)):
        raise InputError(
            "mutable, exclude: they leave none of the seed's files free to change; its paths are "
            f"like {next(iter(seed.files))}"
        )
    for pattern in experiment.exclude:
        if not any(matches(path, pattern) for path in seed.files):
            log.warning('exclude: "%s" matches none of the seed\'s files.', pattern)
    return bounds
