"""Background threads that an unexpected error cannot end in silence."""

import logging
import threading
from collections.abc import Callable

from explore_cluster.base.errors import describe

log = logging.getLogger(__name__)


def repeating_thread(
    job: str, wait: Callable[[], object], step: Callable[[], None]
) -> threading.Thread:
    """A daemon, not yet started, that calls `step` each time `wait` returns a true value.

    A step that raises is logged, once while the error stays the same, and is tried again.
    """

    def repeat() -> None:
        last_error = None
        while wait():
            try:
                step()
                last_error = None
            except Exception as error:
                if describe(error) != last_error:
                    log.exception("%s failed, and goes on: %s", job, describe(error))
                last_error = describe(error)

    return threading.Thread(target=repeat, name=job, daemon=True)
