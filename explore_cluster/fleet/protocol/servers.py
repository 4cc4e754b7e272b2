"""Servers on demand: programs, such as a model's, that a node starts for all its slots to call.

A handler calls `Attempt.server`. The unit then counts as a user of that server until it ends.

Servers that need the same GPU take turns, and one gives way as soon as it has no user. So a plan
should start the units of one server together, by their `priority`, or a small node would swap at
every unit.
"""

from typing import Annotated

from pydantic import BaseModel, Field, StringConstraints

from explore_cluster.base.errors import ExploreClusterError
from explore_cluster.base.inputs import Options
from explore_cluster.fleet.protocol.resources import Gpus

HOST = "127.0.0.1"
MAX_MESSAGE_BYTES = 2**16

ServerName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$")]
_Word = Annotated[str, StringConstraints(pattern=r"^[^\x00]*$")]


class ServerUnavailable(ExploreClusterError):
    """A server could not be started. That is a failure of the infrastructure, and no result."""

    retryable_infra_error = True


class ServerOptions(Options):
    command: list[_Word] | None = Field(default=None, min_length=1, max_length=1000)
    """What starts it. `{port}` stands for the port on which it must listen on loopback, and
    `{data.NAME}` for a data set's path. If not set, the nodes' owners must declare the server."""

    gpus: Gpus = 0
    """Whole GPUs, or a share of one, such as 0.5."""

    idle_seconds: float = Field(default=300, ge=0, le=30 * 86400)
    """It is stopped once no unit has used it for this long."""

    start_seconds: float = Field(default=600, gt=0, le=86400)
    """The time that it has to become healthy."""

    health_path: str | None = Field(default=None, pattern=r"^/[!-~]*$")
    """It is healthy once an HTTP GET of this path, such as `/healthz`, succeeds. If not set, once
    it accepts connections."""


Servers = Annotated[dict[ServerName, ServerOptions], Field(max_length=100)]


class ServersFile(Options):
    """What `worker --servers` reads."""

    servers: Servers
    """The servers that runs may use on this node, by name."""


class ServerClaim(BaseModel):
    """A slot sends this to its supervisor with a socket, which it closes when the unit ends."""

    program: str
    name: str
    token: str
    """Of the unit's grant."""
    devices: list[str]
    """The GPUs that the unit itself has been granted."""


class ServerAnswer(BaseModel):
    port: int = 0
    problem: str | None = None
