"""The built-in skills, which run in the sandbox.

Their docstrings go into the model's prompt, in the order of the imports below.
"""

# isort: off
from explore_workers.robot.session.skills import (
    motion,
    perception,
    pick_and_place,
    learned,
    control,
)
from explore_workers.robot.session.registry import BUILT_IN

__all__ = ["BUILT_IN", "control", "learned", "motion", "perception", "pick_and_place"]
