"""The adapter's options, and the items that the coordinator makes of them."""

from itertools import product
from typing import Annotated, Self

from pydantic import BaseModel, Field, model_validator

from explore_cluster.base.errors import InputError
from explore_cluster.base.inputs import Options, suggest, validate
from explore_cluster.kinds.arms.items import Fields
from explore_cluster.kinds.episodes.experiment import DEFAULT_DRIVER, MAX_EPISODES, RobotTable
from explore_cluster.kinds.episodes.jobs import unit_timeout
from explore_cluster.kinds.episodes.kind import ROBOT_QUEUE
from explore_cluster.kinds.episodes.options import EpisodeOptions
from explore_workers.kernel.adapter import list_programs
from explore_workers.robot.drivers.metaworld.options import MetaWorldOptions
from explore_workers.robot.drivers.metaworld.tasks import INSTRUCTIONS

_BY_A_MODEL: Fields = {"item_id": "model", "family": "model"}


class _Written(Options):
    code: str
    item_id: str | None = None
    family: str | None = None


class ExploringOptions(Options):
    tasks: list[str] = Field(min_length=1)
    """Meta-World's names, like `reach-v3`."""

    seeds: list[Annotated[int, Field(ge=0, lt=2**32)]] = Field(default=[0], min_length=1)
    """Each sets a task's scene: where its objects and its goal start."""

    programs: list[_Written] = []
    """Each runs in every scene."""

    files: list[str] = []
    """Patterns for files in the experiment's folder, each of which is a program. With no program
    at all, `[models.main]` drives the robot."""

    prefix: str | None = None
    """A program that runs once for all the programs of a scene, which start from its snapshot."""

    cell_metres: float = Field(default=0.05, ge=0.001, le=10)
    """The side of a cell. Too small pays for jitter, and too large is soon all seen."""

    sample_ticks: int = Field(default=4, ge=1, le=10_000)
    """How often the scene is read during a motion. Too high misses brief contacts."""

    robot: RobotTable = RobotTable()
    episode: EpisodeOptions = EpisodeOptions()
    """Both tables are as in an episodes file."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        # Nodes run this built-in adapter without their owner's permission, so its options must
        # never name code for them to import.
        if self.robot.simulator != DEFAULT_DRIVER:
            raise ValueError(f"an arm explores only {DEFAULT_DRIVER}; remove the driver or name")
        for task in self.tasks:
            if task not in INSTRUCTIONS:
                hint = suggest(task, INSTRUCTIONS)
                raise ValueError(f'Meta-World has no task "{task:.80}"; {hint}')
        return self

    @classmethod
    def read(cls, given: Fields) -> Self:
        options = validate(cls, given, "adapter_options")
        validate(MetaWorldOptions, options.robot.options, "adapter_options.robot.options")
        return options


class Outing(BaseModel):
    """The fields of an item that say which episode to run. With no `code`, a model drives."""

    task: str
    scene_seed: int
    code: str | None = None
    snapshot: str | None = None
    """Where a follow-up starts, in place of the scene's own start."""


def seed_items(options: ExploringOptions) -> list[Fields]:
    """Each program in each scene. After a prefix, a scene's programs form one episode group."""
    written = [each.model_dump(exclude_none=True) for each in options.programs]
    programs = list_programs(written, options.files) or [_BY_A_MODEL]
    if len(options.tasks) * len(options.seeds) * len(programs) > MAX_EPISODES:
        raise InputError(f"tasks × seeds × programs is over the limit of {MAX_EPISODES:,}; trim it")
    check_syntax(options.prefix or "", "adapter_options.prefix")
    for program in programs:
        check_syntax(str(program.get("code", "")), str(program["item_id"]))
    items: list[Fields] = []
    for task, seed in product(dict.fromkeys(options.tasks), dict.fromkeys(options.seeds)):
        first, *rest = (_seed_item(options, task, seed, program) for program in programs)
        member: Fields = {"is_variant": True, "seed_item_id": first["item_id"]}
        items += [first, *(each | member if options.prefix else each for each in rest)]
    return items


def as_item(options: ExploringOptions, outing: Outing) -> Fields:
    episodes = 2 if options.prefix else 1
    timeout = episodes * unit_timeout(options.episode, tables=())
    return {
        "queue": ROBOT_QUEUE,
        "timeout_seconds": timeout,
        **outing.model_dump(exclude_none=True),
    }


def check_syntax(code: str, name: str) -> None:
    try:
        compile(code, name, "exec", dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise InputError(f"{name} is not Python: {error}; mend it") from None


def _seed_item(options: ExploringOptions, task: str, seed: int, program: Fields) -> Fields:
    outing = Outing.model_validate({"task": task, "scene_seed": seed, "code": program.get("code")})
    return as_item(options, outing) | {
        "item_id": f"{task}/{seed}/{program['item_id']}",
        "family": f"{task}/{program['family']}",
    }
