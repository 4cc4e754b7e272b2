"""Budgeted exploration experiments on a Celery and Redis fleet.

The names in `__all__` are the public API. Every submodule is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from explore_cluster.base.errors import DamagedRunError, ExploreClusterError, InputError
from explore_cluster.models.errors import ContextOverflow, ModelError, ModelUnavailable
from explore_cluster.version import VERSION as __version__

if TYPE_CHECKING:
    from explore_cluster.api import (
        ArmsBoundary,
        ArmsResult,
        EpisodesBoundary,
        EpisodesResult,
        Outcome,
        RunResult,
        SearchResult,
        load_run,
        run_arms,
        run_episodes,
        run_search,
    )
    from explore_cluster.runs.spend.reservations import SpendExhausted

__all__ = [
    "ArmsBoundary",
    "ArmsResult",
    "ContextOverflow",
    "DamagedRunError",
    "EpisodesBoundary",
    "EpisodesResult",
    "ExploreClusterError",
    "InputError",
    "ModelError",
    "ModelUnavailable",
    "Outcome",
    "RunResult",
    "SearchResult",
    "SpendExhausted",
    "__version__",
    "load_run",
    "run_arms",
    "run_episodes",
    "run_search",
]


def __getattr__(name: str) -> object:
    # Every runner imports this package, and must not pay for the coordinator's imports.
    if name in __all__:
        home = "runs.spend.reservations" if name == "SpendExhausted" else "api"
        return getattr(import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
