"""Names that the coordinator, a robot's server and a kernel must agree on. It has no pydantic."""

from typing import Literal

Privilege = Literal["scene", "expert", "segment", "rollout"]
"""A way to read a simulator's own state."""

POLICY_ROLE = "policy:"
"""The prefix of the role of a policy's plug-in. The policy's name follows it."""

GYMNASIUM = "gymnasium"
"""The driver whose tasks are Gymnasium's environments."""
ENVIRONMENT_ROLE, SUCCESS_ROLE = "environment:", "success"
"""The roles of a module that registers such environments, and of `robot.success`."""
KNOWN_ENVIRONMENTS = {"metaworld": "metaworld", "gym_aloha": "gym-aloha", "gym_pusht": "gym-pusht"}
"""The modules that a task may name without a node's allowing them, and their packages."""


def address_of(robot: str) -> str:
    """Both the key that a physical robot's node owns and the queue that it serves.

    A queue shared with simulators would let their units, which lack the key, reach its node.
    """
    return f"robot:{robot}"
