"""Writing a run's report, and its figures."""

from pathlib import Path

from pydantic import BaseModel

from explore_cluster.base.errors import InputError
from explore_cluster.base.files import make_folder, write_atomically
from explore_cluster.reports.html.charts import write_figures
from explore_cluster.reports.html.page import render
from explore_cluster.reports.readers import reader_of
from explore_cluster.runs.storage.directory import RunDirectory

REPORT = "report.html"


class WrittenReport(BaseModel):
    report: Path
    figures: list[Path]
    verdict: str


def write_report(directory: RunDirectory, figures: Path | None = None) -> WrittenReport:
    """Report the run as of its last boundaries. An earlier report is replaced."""
    page = reader_of(directory).page()
    path, written = directory / REPORT, []
    if figures is not None:
        figures = figures.expanduser().absolute()
        try:
            make_folder(figures)
            written = write_figures(page.charts(), figures)
        except OSError as error:
            raise InputError(
                f"cannot write figures in {figures}: {error.strerror}; "
                "give --figures a folder that you can write"
            ) from None
    try:
        write_atomically(path, render(page).encode(), durable=False)
    except OSError as error:
        raise InputError(
            f"cannot write {path}: {error.strerror}; report a copy of the run that you can write"
        ) from None
    return WrittenReport(report=path, figures=written, verdict=page.verdict)
