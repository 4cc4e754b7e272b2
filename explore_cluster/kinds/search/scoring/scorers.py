"""The kinds of scorer, as the coordinator sees them: how a cell becomes a unit, and comes back."""

import logging
from pathlib import Path
from typing import Protocol

from pydantic import TypeAdapter

from explore_cluster.base.errors import InputError
from explore_cluster.base.inputs import suggest
from explore_cluster.fleet.protocol.code import Bundle, gather
from explore_cluster.fleet.protocol.units import PluginName, Unit
from explore_cluster.kinds.search.experiment import SearchExperiment
from explore_cluster.kinds.search.kind import SCORER_HANDLER, SCORER_QUEUE
from explore_cluster.kinds.search.scoring import cells
from explore_cluster.kinds.search.scoring.cells import (
    Cell,
    CellResult,
    ScorerOptions,
    ScorerSettings,
)
from explore_cluster.kinds.search.scoring.episodes import EpisodeScoring
from explore_cluster.kinds.search.scoring.evaluator_files import evaluator_tree
from explore_cluster.kinds.search.trees import Tree

_USUAL_PROGRAMS = ("initial_program.py", "main.py", "program.py")

log = logging.getLogger(__name__)


class Scoring(Protocol):
    """A `[scorer]` table whose code and files have been found."""

    handler: str
    settings: str
    bundle: Bundle
    queue: str
    program: str | None
    """The tree's main file, if the scorer needs one."""
    files: Tree | None
    """What its units fetch by hash, besides the candidate's tree."""

    def unit(self, cell: Cell, label: str) -> Unit: ...

    def read(self, body: bytes) -> CellResult:
        """The body of a result whose status is `ok`."""


class _SandboxScoring:
    handler, queue = SCORER_HANDLER, SCORER_QUEUE

    def __init__(
        self, settings: ScorerSettings, bundle: Bundle, program: str | None, files: Tree | None
    ) -> None:
        self.settings, self._timeout = settings.model_dump_json(), settings.unit_timeout
        self.bundle, self.program, self.files = bundle, program, files

    def unit(self, cell: Cell, label: str) -> Unit:
        payload = cell.model_dump_json(exclude_defaults=True)
        return Unit(label=label, payload=payload, queue=self.queue, timeout=self._timeout)

    def read(self, body: bytes) -> CellResult:
        return CellResult.model_validate_json(body)


def _python(experiment: SearchExperiment, folder: Path, seed: Tree) -> Scoring:
    scorer, code = experiment.scorer, experiment.code
    try:
        plugin = TypeAdapter(PluginName).validate_python(scorer.evaluator)
    except ValueError:
        raise InputError(
            'scorer.evaluator: a python scorer is a function; name it like "judge:score"'
        ) from None
    bundle = gather(folder, {cells.SCORER_ROLE: plugin}, code.include, code.requirements)
    settings = ScorerSettings(kind="python", options=_options(experiment))
    return _SandboxScoring(settings, bundle, _named_program(experiment, seed), None)


def _openevolve(
    experiment: SearchExperiment, folder: Path, seed: Tree, first_release: bool
) -> Scoring:
    evaluator = folder / Path(str(experiment.scorer.evaluator)).expanduser()
    included = gather(folder, {}, experiment.code.include, ()).code.included
    name, files = evaluator_tree(evaluator, seed, [folder / path for path in included])
    if files.size >= experiment.scorer.disk_mib * 2**20:
        raise InputError(
            f"scorer.disk_mib: the evaluator's files take {files.size / 2**20:.0f} MiB, and each "
            "cell has a copy of them; raise it"
        )
    files = files.without_modes() if first_release else files
    settings = ScorerSettings(
        kind="openevolve",
        options=_options(experiment),
        evaluator=name,
        files=files.hashes,
        executable=sorted(files.executable),
        converts_numbers=not first_release,
    )
    bundle = gather(folder, {}, (), experiment.code.requirements)
    program = _named_program(experiment, seed) or _usual_program(experiment, seed)
    return _SandboxScoring(settings, bundle, program, files)


def scoring_of(
    experiment: SearchExperiment, folder: Path, seed: Tree, *, first_release: bool
) -> Scoring:
    """`first_release`: that release began the search, so its cells are scored as they were then."""
    if experiment.scorer.kind == "openevolve":
        return _openevolve(experiment, folder, seed, first_release)
    kind = _python if experiment.scorer.kind == "python" else EpisodeScoring
    return kind(experiment, folder, seed)


def _options(experiment: SearchExperiment) -> ScorerOptions:
    return ScorerOptions(**experiment.scorer.model_dump(include=set(ScorerOptions.model_fields)))


def _named_program(experiment: SearchExperiment, seed: Tree) -> str | None:
    name = experiment.scorer.program
    if name is not None and name not in seed.files:
        raise InputError(f'scorer.program: the seed has no "{name}"; {suggest(name, seed.files)}')
    return name


def _usual_program(experiment: SearchExperiment, seed: Tree) -> str:
    paths = [path for path in seed.files if path.endswith(".py")] or list(seed.files)
    usual = [path for path in (Path(experiment.source).name, *_USUAL_PROGRAMS) if path in paths]
    if not usual and len(paths) > 1:
        log.warning("The evaluator is given %s. To choose another, set scorer.program.", paths[0])
    return (usual or paths)[0]
