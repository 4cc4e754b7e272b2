"""What a node's processes are told by their starter, and how a coordinator names itself."""

import signal
from pathlib import Path

from pydantic import BaseModel

from explore_cluster.fleet.protocol.resources import Offer
from explore_cluster.fleet.protocol.workspace import Workspace


class RunnerConfig(BaseModel):
    workspace: Workspace
    program: str
    node: str
    slot: int
    batch_buffer: int
    """A descriptor that the runner inherits."""
    max_growth: int
    """The bytes by which it may grow after its first unit, before it is replaced."""


OUTPUT_MARK = b"\0explore-cluster: next unit\0"
"""In a runner's output, it ends what the previous unit of a batch printed."""
STACK_SIGNAL = getattr(signal, "SIGRTMAX", signal.SIGUSR2)
"""It makes a runner print the stack of each of its threads."""


class Assignment(BaseModel):
    """What a slot tells its runner along with a unit's payload."""

    fence: int
    owned_keys: list[str] = []
    batch: list[int] = []
    """For a batch, the length of each unit's payload."""
    until: float = 0
    """After this monotonic time, no further unit of the batch starts."""
    marks_output: bool = False
    """The runner has printed before, so it writes `OUTPUT_MARK` between the units of a batch."""


CONFIG_VARIABLE = "EXPLORE_CLUSTER_CONSUMER_CONFIG"


class ConsumerConfig(BaseModel):
    """What the supervisor tells its Celery worker."""

    node: str
    incarnation: str
    slots: int
    owns: list[str]
    workspace: Workspace
    hides_gpus: bool
    """The owner named the node's GPUs, so a unit that asks for none sees none in any run."""
    server_requests: int
    """An inherited socket, on which slots send the supervisor each `ServerClaim`."""


LOCAL_VARIABLE = "EXPLORE_CLUSTER_LOCAL_NODE"


class LocalNode(BaseModel):
    """What a local cluster tells a node that it starts."""

    offer: Offer
    """Its part of the machine."""
    data: dict[str, Path] = {}
    """Where the coordinator's data sets are, by hash. The node reads them in place."""
    program: str | None = None
    """The run's own. The node starts that one's servers, although it accepts no other's code."""


class Coordinator(BaseModel):
    host: str
    pid: int
    place: str
    """Equal for two coordinators only if they lock the same directory on the same machine."""
