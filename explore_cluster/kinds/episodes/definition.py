"""Loads an episodes file, checks its robot and library, and builds its track."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from pydantic_core import to_jsonable_python

from explore_cluster.base.errors import InputError
from explore_cluster.base.inputs import suggest, validate
from explore_cluster.base.plugins import load_plugin
from explore_cluster.fleet.client.run_lease import RunLease
from explore_cluster.fleet.protocol.code import Bundle, gather
from explore_cluster.fleet.protocol.program import ProgramModel
from explore_cluster.fleet.protocol.units import Route
from explore_cluster.kinds.episodes.experiment import (
    DEFAULT_DRIVER,
    RESUME_POLICY,
    EpisodesExperiment,
    LibraryTable,
    RobotTable,
)
from explore_cluster.kinds.episodes.folders import recorded_scripts
from explore_cluster.kinds.episodes.grid import Trial
from explore_cluster.kinds.episodes.jobs import DRIVER_ROLE, Settings, route_of
from explore_cluster.kinds.episodes.kind import EPISODE_HANDLER, POLICY_HANDLER
from explore_cluster.kinds.episodes.library import SUFFIXES, Library
from explore_cluster.kinds.episodes.names import (
    ENVIRONMENT_ROLE,
    GYMNASIUM,
    KNOWN_ENVIRONMENTS,
    POLICY_ROLE,
    SUCCESS_ROLE,
)
from explore_cluster.kinds.episodes.options import Services
from explore_cluster.kinds.episodes.track import EpisodesBoundary, EpisodesContext, EpisodesTrack
from explore_cluster.kinds.source import Source, read_source
from explore_cluster.models.metering import check_prices, for_program
from explore_cluster.models.table import Script
from explore_cluster.runs.caps import Caps
from explore_cluster.runs.execution import CodeOptions
from explore_cluster.runs.launch import Metering
from explore_cluster.runs.registry import KindName
from explore_cluster.runs.resume_policy import refuse_changes
from explore_cluster.runs.spend.limiter import SpendLimiter
from explore_cluster.runs.storage.directory import RunDirectory
from explore_cluster.runs.storage.manifest import Fields, Manifest, digest_of

_DRIVERS = "explore_workers.robot.drivers"
_BUILT_IN = {
    DEFAULT_DRIVER: ("Meta-World", "MetaWorldOptions", "metaworld"),
    "aloha": ("ALOHA", "AlohaOptions", "gym-aloha"),
}
"""For each simulator of arms: its name in messages, its options' model, and its package."""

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
        if resumed:
            refuse_changes(resumed.path, self._reworded_tasks(resumed.read_manifest()))
        try:
            return PreparedEpisodes(self)
        except InputError as error:
            raise InputError(f"{self.origin}: {error}") from None

    def _reworded_tasks(self, stored: Manifest) -> Iterator[str]:
        """`instructions` may gain names, but only those of new tasks."""
        before = EpisodesExperiment.model_validate(stored.experiment)
        for task in self.experiment.instructions.keys() - before.instructions.keys():
            if task in before.tasks:
                yield f"instructions.{task} was not set, and the run has that task already"


class PreparedEpisodes:
    def __init__(self, definition: EpisodesDefinition) -> None:
        experiment, folder = definition.experiment, definition.folder
        tables = experiment.called_models
        check_prices(tables, [experiment.spend, Caps(max_cost_usd=experiment.episode.max_cost_usd)])
        self.handler = POLICY_HANDLER if experiment.policies else EPISODE_HANDLER
        # A node's owner decides where its cameras' images may go, as for a language model.
        urls = {
            role: ProgramModel(endpoint=table.endpoint, settings={})
            for role, table in experiment.served.items()
            if table.url
        }
        self.metering = Metering(experiment.spend, on_nodes=for_program(tables) | urls)
        policies = experiment.policies.items()
        plugins = {POLICY_ROLE + name: each.plugin for name, each in policies if each.plugin}
        plugins |= experiment.services.by_role()
        self.bundle = _gather(folder, experiment.robot, plugins, experiment.tasks, experiment.code)
        library = _read_library(experiment.library, folder) if experiment.library else Library()
        self.settings = Settings(
            robot=experiment.robot,
            options=experiment.episode,
            library=library,
            videos=experiment.videos,
            served=experiment.services.served(),
            policies=experiment.policies,
            instructions=experiment.instructions,
            stop_at_success=experiment.stop_at_success,
        ).model_dump_json()
        digest = library.sha256 if experiment.library else None
        recordings = dict(_recordings(experiment, folder))
        numbered = dict(enumerate(recordings.values()))
        self.traits: Fields = {
            "library_sha256": digest,
            "replay_sha256": digest_of(to_jsonable_python(numbered)) if recordings else None,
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
    """What a node needs for episodes that score a search's candidates."""
    if robot.driver == GYMNASIUM:
        raise InputError(f"robot.driver: {GYMNASIUM} has no skills for a model; choose another")
    for role in services.served():
        raise InputError(f"services: a search cannot call a server, as for {role}; name a plug-in")
    return _gather(folder, robot, services.by_role(), tasks, code)


def _gather(
    folder: Path,
    robot: RobotTable,
    plugins: Mapping[str, str],
    tasks: Sequence[str],
    code: CodeOptions,
) -> Bundle:
    """What a node needs for such episodes. A built-in robot's tasks and options are checked."""
    plugins, requirements = dict(plugins), [*code.requirements]
    if robot.simulator in _BUILT_IN:
        requirements.append(_check_built_in(robot.simulator, robot, tasks))
    elif robot.simulator == GYMNASIUM:
        requirements.append(GYMNASIUM)
        for module in dict.fromkeys(filter(None, map(_module_of, tasks))):
            if module in KNOWN_ENVIRONMENTS:
                requirements.append(KNOWN_ENVIRONMENTS[module])
            else:  # Importing it runs it, so it is a plug-in like any other.
                plugins[ENVIRONMENT_ROLE + module] = f"{module}:__name__"
        if robot.success:
            plugins[SUCCESS_ROLE] = robot.success
    elif robot.simulator:
        plugins[DRIVER_ROLE] = _plugin_name(robot.simulator)
    return gather(folder, plugins, code.include, requirements)


def _check_built_in(driver: str, robot: RobotTable, tasks: Sequence[str]) -> str:
    """Check tasks and options, and return the simulator's package, which need not be installed."""
    title, options, package = _BUILT_IN[driver]
    known = _tasks_of(driver)
    for task in tasks:
        if task not in known:
            hint = f'set robot.driver = "{GYMNASIUM}"' if ":" in task else suggest(task, known)
            raise InputError(f'tasks: {title} has no task "{task}"; {hint}')
    validate(load_plugin(f"{_DRIVERS}.{driver}.options:{options}"), robot.options, "robot.options")
    return package


def _tasks_of(driver: str) -> Mapping[str, str]:
    known: Mapping[str, str] = load_plugin(f"{_DRIVERS}.{driver}.tasks:INSTRUCTIONS")
    return known


def _module_of(task: str) -> str | None:
    """The module that registers a task's environment, unless Gymnasium itself does."""
    module, colon, _ = task.partition(":")
    if not colon:
        return "metaworld" if task in _tasks_of(DEFAULT_DRIVER) else None
    if task.count(":") > 1 or not all(part.isidentifier() for part in module.split(".")):
        raise InputError(f'tasks: write "{task}" as module:id, like "gym_pusht:gym_pusht/PushT-v0"')
    return module


def _plugin_name(driver: str) -> str:
    module, _, attribute = driver.partition(":")
    if all(part.isidentifier() for part in f"{module}.{attribute}".split(".")):
        return driver
    raise InputError(
        f'robot.driver: there is no simulator "{driver:.80}"; write {", ".join(_BUILT_IN)}, '
        f"{GYMNASIUM} or module:attr, or give a physical robot's name in place of driver"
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
) -> Iterator[tuple[Trial, dict[str, Script]]]:
    if experiment.script and experiment.script.replay:
        source = folder / Path(experiment.script.replay).expanduser()
        for task, seed in itertools.product(experiment.tasks, experiment.seeds):
            yield Trial(task, seed), recorded_scripts(source, task, seed)
