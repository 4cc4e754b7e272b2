"""The runs under a folder, their fleet, and which page each name leads to."""

import functools
import os
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import quote

from explore_cluster.base.errors import DamagedRunError, InputError
from explore_cluster.base.files import inside
from explore_cluster.base.text import count, duration
from explore_cluster.fleet.store.address import Address
from explore_cluster.reports.html.page import Paragraph, Section, Table, TableCell, Tone
from explore_cluster.reports.listing import ListedRun, list_runs
from explore_cluster.reports.target import Target
from explore_cluster.runs.storage.directory import RunDirectory
from explore_cluster.view.fleet import FleetView, flower_link
from explore_cluster.view.run import NotFound, RunPages, RunState
from explore_cluster.view.screen import Screen, command_line

_MOST_OPEN_RUNS = 4
_TONES: dict[str, Tone] = {"passed": "good", "failed": "bad", "unreadable": "bad"}


class Site:
    def __init__(self, root: Path, address: Address | None) -> None:
        """`root` holds run directories, or is one."""
        self._address, self._root = address, root.expanduser().resolve()
        if not self._root.is_dir():
            raise InputError(f"{root} is not a folder; name a run, or a folder that holds runs")
        self._is_one_run = RunDirectory(self._root).looks_like_run
        self._fleet = FleetView()
        self._pages = functools.lru_cache(_MOST_OPEN_RUNS)(
            lambda *_: RunPages(address.url if address else None)
        )

    @property
    def first_page(self) -> str:
        return self._url(self._root) if self._is_one_run else "/"

    @property
    def tabs(self) -> list[tuple[str, str]]:
        """The pages that every other leads to: each one's title and link."""
        first = "Run" if self._is_one_run else "Runs", self.first_page
        return [first, ("Fleet", "/fleet")] if self._address else [first]

    def runs(self) -> Screen:
        runs = list_runs(self._root)[::-1]
        head = ["Directory", "Name", "Kind", "Status", "Started", "Active time"]
        table = Table(head, [*map(self._row, runs)], "The newest come first.")
        return Screen(
            count(len(runs), "run"),
            name=str(self._root),
            tab="Runs",
            sections=[Section("Runs", [table if runs else Paragraph("There are none here yet.")])],
            commands=[command_line("list", self._root)],
            is_live=True,
        )

    def fleet(self) -> Screen:
        if self._address is None:
            raise NotFound("No fleet is named. Start the viewer with --redis URL.")
        named = "--redis", self._address
        parts = self._fleet.parts(Target(self._address))
        return Screen(
            "The fleet",
            name=str(self._address),
            tab="Fleet",
            sections=[Section("Now", [*parts, flower_link(command_line("flower", *named))])],
            commands=[command_line("status", *named, "--watch")],
            is_live=True,
        )

    def run(self, name: str, listing: str, arguments: Mapping[str, str]) -> Screen:
        directory = self._directory(name)
        try:
            run = RunState(directory)
        except InputError as error:  # such as a newer format, which is no fault of the URL
            raise DamagedRunError(str(error)) from None
        pages = self._pages(directory.path, run.manifest.run_id)
        return pages.listing(run, listing, arguments) if listing else pages.overview(run)

    def file(self, name: str, relative: str) -> Path:
        directory = self._directory(name)
        folder, _, rest = relative.partition("/")
        if folder in RunState(directory).contents.folders:
            path = _within(directory / folder, rest)
            if path and path.is_file():
                return path
        raise NotFound(f"The run has no file {relative} to show.")

    def _directory(self, name: str) -> RunDirectory:
        if self._is_one_run:
            path = self._root if name == self._root.name else None
        else:
            path = _within(self._root, name)
        if not (path and RunDirectory(path).looks_like_run):
            raise NotFound(f"There is no run {name} under {self._root}.")
        return RunDirectory(path)

    def _name(self, path: Path) -> str:
        return path.name if self._is_one_run else str(path.relative_to(self._root))

    def _url(self, path: Path) -> str:
        return f"/runs/{quote(os.fsencode(self._name(path)), safe='')}/"

    def _row(self, run: ListedRun) -> list[TableCell | str]:
        minutes = run.active_minutes
        return [
            TableCell(self._name(run.run_dir), link=self._url(run.run_dir)),
            run.name or "–",
            run.kind or "–",
            TableCell(run.status, run.error or "", tone=_TONES.get(run.status, "warning")),
            f"{run.started_at.astimezone():%Y-%m-%d %H:%M}" if run.started_at else "–",
            TableCell("–" if minutes is None else duration(minutes), numeric=True),
        ]


def _within(root: Path, relative: str) -> Path | None:
    try:
        return inside(root, relative)
    except (DamagedRunError, ValueError):
        return None
