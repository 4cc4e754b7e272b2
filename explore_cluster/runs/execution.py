"""The options that every kind of experiment has: what its units need, and how they are run."""

import re
from pathlib import Path, PurePosixPath
from typing import Annotated, Any

from packaging.requirements import InvalidRequirement, Requirement
from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, field_validator

from explore_cluster.base.inputs import Options
from explore_cluster.fleet.protocol.data import DATA_NAME, variable_of
from explore_cluster.fleet.protocol.program import KeepOutput
from explore_cluster.fleet.protocol.resources import Resources
from explore_cluster.fleet.protocol.servers import Servers

_MOST_DATA_SETS = 100


def _check_requirement(text: str) -> str:
    try:
        Requirement(text)
    except InvalidRequirement:
        raise ValueError(f'write "{text:.80}" as pip would, like "lxml>=5"') from None
    return text


class CodeOptions(Options):
    include: list[str] = []
    """Files that the adapter reads, as patterns. They are hashed and sent with its code."""

    requirements: list[Annotated[str, AfterValidator(_check_requirement)]] = []
    """Packages that a node must have before it gets any work."""


class DataOptions(Options):
    on_node: bool = False
    """It is at this path on the nodes already, in a folder that their `--data` allows."""

    path: str = Field(min_length=1, pattern=r"^[^\x00]*$")
    """A file or a folder. It may also be given in place of this table."""

    @field_validator("path")
    @classmethod
    def _check_path(cls, path: str, info: ValidationInfo) -> str:
        if info.data.get("on_node") and not PurePosixPath(path).is_absolute():
            raise ValueError("data that is on the nodes needs its whole path, from /")
        return path

    def located(self, folder: Path) -> Path:
        """Its path on this machine, given the experiment's folder."""
        return folder / Path(self.path).expanduser()


def _as_table(given: Any) -> Any:
    return {"path": given} if isinstance(given, str) else given


def _check_data_names(data: dict[str, DataOptions]) -> dict[str, DataOptions]:
    for name in data:
        if not re.fullmatch(DATA_NAME, name):
            raise ValueError(
                f'"{name:.70}" cannot name a variable; use up to 64 ASCII letters, digits, _ and '
                "-, and start with a letter"
            )
        if sum(variable_of(other) == variable_of(name) for other in data) > 1:
            raise ValueError(f"two names would both be {variable_of(name)}; change one")
    return data


class ExecutionOptions(Options):
    code: CodeOptions = CodeOptions()
    """What nodes need besides the plug-ins' modules."""

    data: Annotated[
        dict[
            str,
            Annotated[
                DataOptions, BeforeValidator(_as_table, json_schema_input_type=DataOptions | str)
            ],
        ],
        Field(max_length=_MOST_DATA_SETS),
        AfterValidator(_check_data_names),
    ] = {}
    """Files and folders that units read, by name. They are sent to nodes, and cached there."""

    resources: Resources = Resources()
    """What each unit needs. An item's own `resources` win."""

    servers: Servers = {}
    """Programs that a node starts when a unit first calls them, and shares among its slots."""

    max_units_per_runner: int | None = Field(default=None, ge=1)
    """Replace a runner after this many units, for code that leaks."""

    keep_output: KeepOutput = "failed"
    """The units whose printed output the run keeps, for `explain`."""
