"""What a fleet, or one run on it, is doing now. It says what `status` says."""

import time
from collections.abc import Iterable, Iterator

import rich.console
import rich.table
import rich.text

from explore_cluster.reports.html.page import Heading, Paragraph, Part, Table, TableCell, Tone
from explore_cluster.reports.status import read_status
from explore_cluster.reports.target import Target
from explore_cluster.reports.terminal import status_parts
from explore_cluster.view.latest import Latest

_TONES: dict[object, Tone] = {"yellow": "warning", "red": "bad"}
_FLOWER = "http://127.0.0.1:5555"


class FleetView:
    """Redis is asked in the background, so a fleet that is down delays no page for long."""

    def __init__(self) -> None:
        self._latest = Latest[list[Part]]()

    def parts(self, target: Target) -> list[Part]:
        reading = self._latest.get(int(time.monotonic()), lambda: _read(target))
        if reading.error:
            return [Paragraph(f"The fleet cannot be read: {reading.error}", "bad")]
        return reading.value or [Paragraph("Asking the fleet…")]


def flower_link(command: str) -> Table:
    link = TableCell("Flower", "Celery's tasks and workers", link=_FLOWER)
    return Table(["See also", "If it is not running, start it with"], [[link, command]])


def _read(target: Target) -> list[Part]:
    with target.consult() as store:
        return [*_converted(status_parts(read_status(target, store)))]


def _converted(parts: Iterable[rich.console.RenderableType]) -> Iterator[Part]:
    for part in parts:
        if isinstance(part, rich.console.Group):
            yield from _converted(part.renderables)
        elif isinstance(part, rich.table.Table):
            columns = [
                [TableCell(str(cell), numeric=column.justify == "right") for cell in column.cells]
                for column in part.columns
            ]
            head = [str(column.header) for column in part.columns]
            yield Table([n[:1].upper() + n[1:] for n in head], [*zip(*columns, strict=True)])
        elif isinstance(part, rich.text.Text) and part.plain:
            tone = _TONES.get(part.style, "plain")
            yield Heading(part.plain) if part.style == "bold" else Paragraph(part.plain, tone)
