"""The built-in adapter of the `robot` queue, with which arms explore a simulated robot.

Episodes run in a runner. The coordinator also constructs the adapter, to list items.
"""

from explore_workers.robot.exploring.adapter import Episodes

__all__ = ["Episodes"]
