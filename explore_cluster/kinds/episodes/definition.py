"""Loads an episodes file, checks its robot and library, and builds its track."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from pydantic_core import to_jsonable_python

from explore_cluster.base.errors import InputError
from explore_cluster.base.inputs import suggest, validate
from explore_cluster.base.plugins import load_plugin
from explore_cluster.fleet.client.run_lease import RunLease
from explore_cluster.fleet.protocol.code import Bundle, gather
from explore_cluster.fleet.protocol.units import Route
from explore_cluster.kinds.episodes.experiment import (
    DEFAULT_DRIVER,
    RESUME_POLICY,
    EpisodesExperiment,
    LibraryTable,
    RobotTable,
)
from explore_cluster.kinds.episodes.folders import recorded_scripts
from explore_cluster.kinds.episodes.jobs import DRIVER_ROLE, Settings, route_of
from explore_cluster.kinds.episodes.kind import EPISODE_HANDLER
from explore_cluster.kinds.episodes.library import SUFFIXES, Library
from explore_cluster.kinds.episodes.options import Services
from explore_cluster.kinds.episodes.track import EpisodesBoundary, EpisodesContext, EpisodesTrack
from explore_cluster.kinds.source import Source, read_source
from explore_cluster.models.metering import check_prices, for_program
from explore_cluster.models.table import Script
from explore_cluster.runs.caps import Caps
from explore_cluster.runs.execution import CodeOptions
from explore_cluster.runs.launch import Metering
from explore_cluster.runs.registry import KindName
from explore_cluster.runs.spend.limiter import SpendLimiter
from explore_cluster.runs.storage.directory import RunDirectory
from explore_cluster.runs.storage.manifest import Fields, Manifest, digest_of

_METAWORLD = "explore_workers.robot.drivers.metaworld"

OnBoundary = Callable[[EpisodesBoundary], object]


class EpisodesDefinition:
    kind: KindName = "episodes"
    resume_policy = RESUME_POLICY
    longest_minutes = math.inf

    def __init__(
        self, source: Source, overrides: Sequence[str] = (), on_boundary: OnBoundary | None = None
    ) -> None:
        self.origin, self.folder, fields = read_source(source, overrides)
        self.experiment = validate(EpisodesExperiment, fields, self.origin)
        self.name = self.experiment.name
        self.fields: Fields = self.experiment.model_dump(mode="json")
        self.on_boundary: OnBoundary = on_boundary or (lambda _: None)

    def changed_code(self, directory: RunDirectory, stored: Manifest) -> list[str]:
        now = PreparedEpisodes(self)
        traits = (name for name, value in now.traits.items() if stored.traits.get(name) != value)
        inputs = [f"the {name.removesuffix('_sha256')}" for name in traits]
        return stored.code.differences(now.bundle.code) + inputs

    def prepare(self, resumed: RunDirectory | None) -> "PreparedEpisodes":
        try:
            return PreparedEpisodes(self)
        except InputError as error:
            raise InputError(f"{self.origin}: {error}") from None


class PreparedEpisodes:
    handler = EPISODE_HANDLER

    def __init__(self, definition: EpisodesDefinition) -> None:
        experiment, folder = definition.experiment, definition.folder
        tables = experiment.called_models
        check_prices(tables, [experiment.spend, Caps(max_cost_usd=experiment.episode.max_cost_usd)])
        self.metering = Metering(experiment.spend, on_nodes=for_program(tables))
        self.bundle = gather_robot_code(
            folder, experiment.robot, experiment.services, experiment.tasks, experiment.code
        )
        library = _read_library(experiment.library, folder) if experiment.library else Library()
        settings = Settings(robot=experiment.robot, options=experiment.episode, library=library)
        self.settings = settings.model_dump_json()
        digest = library.sha256 if experiment.library else None
        recordings = dict(_recordings(experiment, folder))
        self.traits: Fields = {
            "library_sha256": digest,
            "replay_sha256": digest_of(to_jsonable_python(recordings)) if recordings else None,
        }
        self._context = EpisodesContext(experiment, digest, recordings, definition.on_boundary)

    def first_routes(self) -> set[Route]:
        experiment = self._context.experiment
        return {Route(*route_of(experiment.robot), experiment.resources.needs())}

    def waves(
        self, directory: RunDirectory, lease: RunLease, limiter: SpendLimiter
    ) -> list[list[EpisodesTrack]]:
        return [[EpisodesTrack(self._context, directory, lease.program)]]


def gather_robot_code(
    folder: Path, robot: RobotTable, services: Services, tasks: Sequence[str], code: CodeOptions
) -> Bundle:
    """What a node needs for such episodes. Meta-World's tasks and options are checked here."""
    plugins, requirements = services.by_role(), [*code.requirements]
    if robot.simulator == DEFAULT_DRIVER:
        _check_metaworld(robot, tasks)
        requirements.append("metaworld")
    elif robot.simulator:
        plugins[DRIVER_ROLE] = _plugin_name(robot.simulator)
    return gather(folder, plugins, code.include, requirements)


def _check_metaworld(robot: RobotTable, tasks: Sequence[str]) -> None:
    """Check tasks and options. The modules that it loads do not need the simulator installed."""
    known: Mapping[str, str] = load_plugin(f"{_METAWORLD}.tasks:INSTRUCTIONS")
    for task in tasks:
        if task not in known:
            raise InputError(f'tasks: Meta-World has no task "{task}"; {suggest(task, known)}')
    options = load_plugin(f"{_METAWORLD}.options:MetaWorldOptions")
    validate(options, robot.options, "robot.options")


def _plugin_name(driver: str) -> str:
    module, _, attribute = driver.partition(":")
    if all(part.isidentifier() for part in f"{module}.{attribute}".split(".")):
        return driver
    raise InputError(
        f'robot.driver: there is no simulator "{driver:.80}"; write "{DEFAULT_DRIVER}" or '
        "module:attr, or give a physical robot's name in place of driver"
    )


def _read_library(table: LibraryTable, folder: Path) -> Library:
    path = folder / Path(table.path).expanduser()
    library = Library.read(path, table.attach)
    if table.attach and not library.files:
        wanted = ", ".join(part + SUFFIXES[part] for part in table.attach)
        raise InputError(f"library.path: {path} has none of {wanted}, or such folders; mend it")
    for name, source in (library.part("skills") | library.part("guards")).items():
        try:
            compile(source, name, "exec", dont_inherit=True)
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            raise InputError(f"library: {path / name} is not Python: {error}; mend it") from None
    if table.sha256 and table.sha256.lower() != library.sha256:
        raise InputError(
            f"library.sha256: {path} has changed, and is now {library.sha256}; "
            "undo the change, or write the new hash"
        )
    return library


def _recordings(
    experiment: EpisodesExperiment, folder: Path
) -> Iterator[tuple[int, dict[str, Script]]]:
    if experiment.script and experiment.script.replay:
        source = folder / Path(experiment.script.replay).expanduser()
        for position in range(experiment.size):
            yield position, recorded_scripts(source, *experiment.at(position))
