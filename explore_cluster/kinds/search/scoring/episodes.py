"""The `episodes` scorer on the coordinator: the tree is a harness, and a cell is an episode."""

from pathlib import Path

from pydantic import Field, JsonValue

from explore_cluster.base.errors import InputError
from explore_cluster.base.inputs import Options, validate
from explore_cluster.fleet.protocol.units import Unit
from explore_cluster.kinds.episodes.definition import gather_robot_code
from explore_cluster.kinds.episodes.jobs import Settings, route_of, unit_timeout
from explore_cluster.kinds.episodes.library import SUFFIXES, Library, part_of
from explore_cluster.kinds.episodes.options import EpisodeOptions
from explore_cluster.kinds.search.experiment import SearchExperiment
from explore_cluster.kinds.search.kind import HARNESS_HANDLER
from explore_cluster.kinds.search.scoring.cells import Cell, CellResult
from explore_cluster.kinds.search.scoring.tasks import read_suite
from explore_cluster.kinds.search.trees import Tree


class RobotTask(Options):
    """A task of an `episodes` scorer. It may be written as its name alone."""

    task: str = Field(min_length=1, max_length=80)
    seed: int | None = Field(default=None, ge=0, lt=2**32)
    """Fixes the scene. If not set, each attempt has its own, the same for every tree."""
    id: str | int | None = None

    @classmethod
    def of(cls, given: JsonValue) -> "RobotTask":
        return validate(cls, given if isinstance(given, dict) else {"task": given}, "tasks")


def options_under(
    options: EpisodeOptions, profile: dict[str, JsonValue], where: str = "the profile"
) -> EpisodeOptions:
    return validate(EpisodeOptions, options.model_dump() | profile, where)


class EpisodeScoring:
    handler = HARNESS_HANDLER
    program: str | None = None
    files: Tree | None = None

    def __init__(self, experiment: SearchExperiment, folder: Path, seed: Tree) -> None:
        scorer, splits = experiment.scorer, read_suite(experiment, folder).values()
        if not any(map(part_of, seed.files)):
            parts = ", ".join(part + suffix for part, suffix in SUFFIXES.items())
            raise InputError(f"source: it has none of {parts}, or such folders; add one")
        for name, profile in experiment.profiles.items():
            options_under(scorer.episode, profile, f"profiles.{name}")
        tasks = [RobotTask.of(task).task for split in splits for task in split.values()]
        self.bundle = gather_robot_code(
            folder, scorer.robot, scorer.services, tasks, experiment.code
        )
        settings = Settings(robot=scorer.robot, options=scorer.episode, library=Library())
        self.settings, self._options = settings.model_dump_json(), scorer.episode
        self.queue, self._keys = route_of(scorer.robot)
        self._tables = experiment.scorer_models.values()

    def unit(self, cell: Cell, label: str) -> Unit:
        return Unit(
            label=label,
            payload=cell.model_dump_json(exclude_defaults=True),
            queue=self.queue,
            keys=[*self._keys],
            timeout=unit_timeout(options_under(self._options, cell.options), self._tables),
        )

    def read(self, body: bytes) -> CellResult:
        return CellResult.model_validate_json(body)
