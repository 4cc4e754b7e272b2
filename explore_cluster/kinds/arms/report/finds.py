"""Pictures of what each arm found: the PNG artifacts of its most novel records."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from explore_cluster.base.errors import DamagedRunError
from explore_cluster.base.text import count, number
from explore_cluster.reports.html.page import Heading, Paragraph, Part
from explore_cluster.reports.html.pictures import Picture, Pictures
from explore_cluster.runs.storage.directory import RunDirectory

MOST_AN_ARM = 12


@dataclass(frozen=True)
class Find:
    file: str
    novel_value: float
    family: str
    replicate: int
    epoch: int


class Finds:
    def __init__(self) -> None:
        self._best: dict[str, list[Find]] = defaultdict(list)

    def add(self, arm: str, find: Find) -> None:
        """Keep the find if it is among the arm's best. Its first record keeps a picture, and wins
        ties."""
        best = self._best[arm]
        if all(each.file != find.file for each in best):
            best.append(find)
            best.sort(key=lambda each: -each.novel_value)
            del best[MOST_AN_ARM:]

    def parts(self, directory: RunDirectory, arms: Sequence[str]) -> Iterator[Part]:
        """Nothing, if none of these arms has a frame."""
        shown = [arm for arm in arms if self._best[arm]]
        if shown:
            yield Paragraph(f"Up to {MOST_AN_ARM} records an arm, from the most novel down.")
        for arm in shown:
            pictures = list(_pictures(directory, self._best[arm]))
            yield Heading(arm)
            yield Pictures(pictures)
            if lost := len(self._best[arm]) - len(pictures):
                yield Paragraph(f"{count(lost, 'file')} could not be read as PNG.", "warning")


def _pictures(directory: RunDirectory, finds: Sequence[Find]) -> Iterator[Picture]:
    for find in finds:
        where = f"replicate {find.replicate}, epoch {find.epoch}, {find.family}"
        with contextlib.suppress(DamagedRunError):  # An adapter may call any file a PNG.
            yield Picture.of(directory / find.file, f"{number(find.novel_value)} new", where)
