"""The handlers that score a search's candidates. A `python` scorer may import `__all__`.

They run in a runner, except `inside`, which runs in the sandbox. Their unit is a scoring cell: one
attempt of one candidate on one task.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from explore_workers.scorer.candidate import Candidate
    from explore_workers.scorer.scoring_sandbox import CandidateFailed

__all__ = ["Candidate", "CandidateFailed"]


def __getattr__(name: str) -> object:
    # Imported lazily: each scoring sandbox imports this package, and the runner's modules would
    # slow its start.
    if name in __all__:
        return getattr(import_module(f"{__name__}.candidate"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
