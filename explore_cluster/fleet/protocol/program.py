"""What a node must have to run a run's units: a handler, its settings, and the user's code."""

import hashlib
from pathlib import Path, PurePosixPath
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, JsonValue, StringConstraints

from explore_cluster.fleet.protocol.data import DataName, DataSet, SentData, Sha256
from explore_cluster.fleet.protocol.endpoints import Endpoint
from explore_cluster.fleet.protocol.resources import Resources
from explore_cluster.fleet.protocol.servers import Servers
from explore_cluster.fleet.protocol.units import PluginName, Software

RunId = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,99}$")]
KeepOutput = Literal["failed", "all", "none"]


def _check_relative(path: str) -> str:
    parts = PurePosixPath(path).parts
    if not parts or path.startswith("/") or ".." in parts:
        raise ValueError(f"{path} is not inside the run's folder")
    return path


RelativePath = Annotated[str, AfterValidator(_check_relative)]


class FileFacts(BaseModel):
    sha256: Sha256
    size: int
    executable: bool = False


class Code(BaseModel):
    plugins: dict[str, PluginName]
    """What the handler may load, by role."""
    modules: dict[RelativePath, FileFacts]
    """The Python files of the plug-ins. They travel with the run."""
    included: dict[RelativePath, FileFacts]
    installed: dict[str, str]
    """The hash of each plug-in package that is installed, and so does not travel."""
    requirements: list[str]

    @property
    def files(self) -> dict[str, FileFacts]:
        return self.included | self.modules

    def differences(self, other: "Code") -> list[str]:
        """The files and packages whose content differs."""
        mine, theirs = self._hashes(), other._hashes()
        return sorted(name for name in mine | theirs if mine.get(name) != theirs.get(name))

    def digest(self) -> str:
        return hashlib.sha256(repr(sorted(self._hashes().items())).encode()).hexdigest()

    def _hashes(self) -> dict[str, str]:
        return self.installed | {path: facts.sha256 for path, facts in self.files.items()}


class ProgramModel(BaseModel):
    """A model that units may call."""

    endpoint: Endpoint | None
    """None for a script."""
    settings: dict[str, JsonValue]


class Program(BaseModel):
    """All that a runner needs for one run. Nodes know it by its `digest`."""

    run: RunId
    handler: str
    settings: str
    """JSON for the handler."""
    code: Code
    models: dict[str, ProgramModel] = {}
    max_units_per_runner: int | None = None
    resources: Resources = Resources()
    """Of a unit that has none of its own."""
    data: dict[DataName, DataSet] = {}
    keep_output: KeepOutput = "failed"
    servers: Servers = {}
    server_files: SentData | None = None
    """The folder in which the servers' commands run, if they name any files."""

    def digest(self) -> str:
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()[:32]


class Installation(BaseModel):
    """A program that a node has accepted, as its runners find it."""

    program: Program
    folder: str
    """The runner's working folder, which holds the included files."""
    origins: dict[str, str]
    """The `__file__` of each of the program's modules."""
    sent: bool = False
    """The folder holds only the files that the run sent."""
    environment: Path | None = None
    """The virtual environment that was built for its requirements."""
    data: dict[str, Path] = {}
    software: Software | None = None
