"""A run's progress on standard error: live in a terminal, and plain lines otherwise."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

from rich.live import Live

from explore_cluster.cli.output import console, say
from explore_cluster.reports.terminal import headline, progress_line, progress_view
from explore_cluster.runs.progress import Progress

_FIRST_INTERVAL_SECONDS = 2
_LONGEST_INTERVAL_SECONDS = 60


@contextlib.contextmanager
def shown_progress(*, plain: bool) -> Iterator[Callable[[Progress], None]]:
    if plain or not sys.stderr.isatty():
        yield _Lines()
        return
    with Live(
        console=console(stderr=True), transient=True, redirect_stdout=sys.stdout.isatty()
    ) as live:
        yield lambda progress: live.update(progress_view(progress))


class _Lines:
    """Prints progress as plain lines: when a track ends, and at intervals that grow to a minute."""

    def __init__(self) -> None:
        self._ended: set[str] = set()
        self._interval: float = _FIRST_INTERVAL_SECONDS
        self._due = time.monotonic()

    def __call__(self, progress: Progress) -> None:
        for track in progress.tracks:
            if track.stop_reason and track.title not in self._ended:
                self._ended.add(track.title)
                say(
                    f"{track.title}: stopped by {track.stop_reason} after epoch {track.epoch}"
                    + headline(track, ", with ")
                )
        if time.monotonic() >= self._due and any(track.units for track in progress.tracks):
            say(progress_line(progress))
            self._due = time.monotonic() + self._interval
            self._interval = min(2 * self._interval, _LONGEST_INTERVAL_SECONDS)
