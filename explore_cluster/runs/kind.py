"""What a kind of run tells the command line, drills, schemas, readers and nodes about itself.

Every command imports every `Kind`, so a `Kind` names its classes as `module:attr` and imports
none of them.
"""

from dataclasses import dataclass, field

from explore_cluster.fleet.protocol.built_ins import BuiltIns


@dataclass(frozen=True)
class CommandOption:
    """An option that only this kind's command has."""

    name: str
    """The keyword by which the definition gets its value, or the field that it sets."""
    flag: str
    type: type
    help: str
    metavar: str | None = None
    minimum: int | None = None
    sets_field: bool = False
    """Whether the option is short for `--set NAME=VALUE`."""


@dataclass(frozen=True)
class Kind:
    command: str
    """The command that starts and resumes such a run."""
    help: str
    """What that command does, in one sentence."""
    file_name: str
    """The argument of `schema`. With `.toml`, what a shipped example calls its experiment file."""
    marker_fields: frozenset[str]
    """A file that has one of these is of this kind, unless an earlier kind claims it."""
    model: str
    """The pydantic model of its experiment file."""
    definition: str
    """A `launch.Definition`. It is called with a file, the `--set` assignments and `options`."""
    reader: str
    """A `reports.readers.Reader`, which shows, verifies, exports, explains and reports a run."""
    contents: str = "explore_cluster.reports.contents:Contents"
    """A `reports.contents.Contents`, which gives the viewer its lists and their details."""
    options: tuple[CommandOption, ...] = ()
    built_ins: BuiltIns = field(default_factory=BuiltIns)
    """The handlers and plug-ins that the product ships for nodes to run for this kind."""

    @property
    def example_file(self) -> str:
        return f"{self.file_name}.toml"
