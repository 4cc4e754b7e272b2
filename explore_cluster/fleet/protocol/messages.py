"""What a node's processes are told by the process that starts them."""

from pydantic import BaseModel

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


class Assignment(BaseModel):
    """What a slot tells its runner along with a unit's payload."""

    fence: int
    owned_keys: list[str] = []
    batch: list[int] = []
    """For a batch, the length of each unit's payload."""
    until: float = 0
    """After this monotonic time, no further unit of the batch starts."""


CONFIG_VARIABLE = "EXPLORE_CLUSTER_CONSUMER_CONFIG"


class ConsumerConfig(BaseModel):
    """What the supervisor tells its Celery worker."""

    node: str
    incarnation: str
    slots: int
    owns: list[str]
    workspace: Workspace
