"""One run's pages, and what is kept between visits to make them quickly."""

import contextlib
import secrets
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from explore_cluster.base.plugins import load_plugin
from explore_cluster.reports.checks import check_track
from explore_cluster.reports.contents import Command, Contents
from explore_cluster.reports.html.page import Page, Paragraph, Section
from explore_cluster.reports.readers import reader_of
from explore_cluster.reports.target import Target
from explore_cluster.runs.registry import KINDS
from explore_cluster.runs.storage.directory import MANIFEST, RunDirectory
from explore_cluster.view.fleet import FleetView, flower_link
from explore_cluster.view.latest import Latest, Reading
from explore_cluster.view.lists import list_page, parse_query
from explore_cluster.view.row_index import RowIndex
from explore_cluster.view.screen import Drawn, Screen, command_line, draw

_OVERVIEW = "Overview"
_READING = "The run is still being read. This page fills in by itself."


class NotFound(Exception):
    """A URL names nothing that is there."""


@dataclass(frozen=True)
class _Report:
    page: Page
    """Without its sections, which are drawn."""
    drawn: Drawn


class RunState:
    """A run at the moment of one request."""

    def __init__(self, directory: RunDirectory) -> None:
        self.directory, self.reader = directory, reader_of(directory)
        self.manifest = self.reader.manifest
        self.contents: Contents = load_plugin(KINDS[self.manifest.kind].contents)(self.reader)
        self.status = directory.shown_status(self.manifest)
        self.is_running = self.status == "running"

    @cached_property
    def stamp(self) -> object:
        """It changes at each boundary, and when the run's status does."""
        paths = [self.directory / MANIFEST]
        for track in self.contents.tracks():
            paths += [track.checkpoint_path, track.epoch_path(1).parent]
        return self.status, [*map(_modified, paths)]

    def check(self) -> bool:
        """Check the hashes of the epochs. `verify` also recounts them, which takes far longer."""
        for track in self.contents.tracks():
            check_track(track, track.read_checkpoint(), self.manifest, "track")
        return True


class RunPages:
    def __init__(self, redis_url: str | None) -> None:
        self._redis_url = redis_url
        self._report, self._check, self._fleet = Latest[_Report](), Latest[bool](), FleetView()
        self._indexes: dict[str, RowIndex] = {}
        self._indexed: dict[str, Latest[Contents]] = defaultdict(Latest)

    def overview(self, run: RunState) -> Screen:
        screen = self._screen(run, _OVERVIEW, run.manifest.name, [["report"]])
        reading = self._report.get(run.stamp, lambda: _report(run), now=not run.is_running)
        if report := reading.value:
            page, screen.drawn = report.page, report.drawn
            screen.title, screen.decided, screen.facts = page.verdict, page.decided, page.facts
            screen.notices += page.notices
        self._note(screen, run, reading)
        if not run.is_running:
            return screen
        path = run.directory.path
        now = self._fleet.parts(Target.find(str(path), self._redis_url))
        screen.sections.append(Section("Now", [*now, flower_link(command_line("flower", path))]))
        screen.commands = [*screen.commands, _line(run, ["status", "--watch"])]
        return screen

    def listing(self, run: RunState, name: str, arguments: Mapping[str, str]) -> Screen:
        if (listing := run.contents.listings().get(name)) is None:
            raise NotFound(f"This run has no {name}.")
        if "id" in arguments:
            return self._detail(run, name, arguments["id"])
        query = parse_query(arguments, listing.columns)
        index = self._indexes.setdefault(name, RowIndex(listing.columns))

        def update() -> Contents:
            index.update(listing.batches())
            return run.contents

        screen = self._screen(run, name.capitalize(), name.capitalize(), [listing.command])
        self._note(screen, run, self._indexed[name].get(run.stamp, update, now=not run.is_running))
        screen.rows = list_page(name, listing.columns, query, index.find(query))
        return screen

    def _detail(self, run: RunState, name: str, row: str) -> Screen:
        # What made the list has read much already. Only a newer row needs it all read again.
        listed, detail = self._indexed[name].last, None
        if listed.value and (run.is_running or listed.stamp == run.stamp):
            detail = listed.value.listings()[name].detail(row)
        detail = detail or run.contents.listings()[name].detail(row)
        if detail is None:
            raise NotFound(f"The run's {name} do not include {row}.")
        screen = self._screen(run, name.capitalize(), detail.title, [*detail.commands])
        screen.facts, screen.sections, screen.is_live = detail.facts, [*detail.sections], False
        return screen

    def _note(self, screen: Screen, run: RunState, reading: Reading[object]) -> None:
        """Say if the run is damaged, or if the reading is not of the run as it is now."""
        readings = [reading]
        if not run.is_running:
            readings.append(self._check.get(run.stamp, run.check, now=True))
            if any(each.stamp != run.stamp for each in readings):
                screen.is_live, screen.status = True, 202
        if reading.stamp is None or screen.status == 202:
            screen.notices.insert(0, Paragraph(_READING, "warning"))
        if error := next((each.error for each in readings if each.error), None):
            screen.notices.insert(0, Paragraph(error, "bad"))
            screen.commands, screen.decided = [*screen.commands, _line(run, ["verify"])], False

    def _screen(self, run: RunState, tab: str, title: str, commands: list[Command]) -> Screen:
        tabs = [(_OVERVIEW, "./"), *((n.capitalize(), n) for n in run.contents.listings())]
        return Screen(
            title,
            name=f"{run.manifest.name} · {run.status}",
            tabs=tabs,
            tab=tab,
            commands=[_line(run, each) for each in commands],
            is_live=run.status != "passed",  # A run that has stopped early may be resumed.
        )


def _report(run: RunState) -> _Report:
    page = run.reader.page()
    titles = [section.title for section in page.sections]
    return _Report(
        replace(page, sections=()), Drawn(draw(page.sections), titles, secrets.token_hex(8))
    )


def _line(run: RunState, command: Command) -> str:
    return command_line(command[0], run.directory.path, *command[1:])


def _modified(path: Path) -> int | None:
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        return path.stat().st_mtime_ns
    return None
