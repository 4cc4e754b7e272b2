"""The command that describes a file to an editor."""

import json
from collections.abc import Callable
from typing import Annotated

from typer import Argument

from explore_cluster.runs.registry import KINDS

_OTHER_FILES = ["crew-replay", "catalog", "robot-profile", "servers", "model"]
_NAMES = f"One of: {', '.join([kind.file_name for kind in KINDS.values()] + _OTHER_FILES)}."


def schema(name: Annotated[str, Argument(metavar="NAME", help=_NAMES)]) -> None:
    """Print the JSON Schema of a kind of file, for an editor."""
    from explore_cluster.kinds.schemas import schema_of

    print(json.dumps(schema_of(name), indent=2))


COMMANDS: dict[str, Callable[..., None]] = {"schema": schema}
