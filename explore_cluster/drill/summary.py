"""A drill's report, for a terminal."""

from collections.abc import Iterator

from rich.console import RenderableType

from explore_cluster.base.text import count, duration
from explore_cluster.drill.comparison import Difference
from explore_cluster.drill.drill import DrillReport
from explore_cluster.drill.trial import InjectedFault
from explore_cluster.reports.crews import crew_parts, rebuild_parts
from explore_cluster.reports.terminal import line, table

_COLUMNS = (">at", "fault", "target", ">lasted", ">units redone", ">redone after", ">back after")


def report_parts(report: DrillReport) -> Iterator[RenderableType]:
    if report.faults:
        yield table(_COLUMNS, map(_row, report.faults))
        yield line("")
    yield from rebuild_parts(report.crews)
    yield from crew_parts(report.crews)
    if missed := report.faults_planned - len(report.faults):
        yield line(f"The run ended before {missed} of {count(report.faults_planned, 'fault')}.")
    if report.compared.limited and report.verdict != "failed":
        yield line(
            "The experiment is limited by time or by a cap, so only what both runs completed "
            "can be compared. To compare all, raise its caps, and stop any arms with max_epochs."
        )
    yield line(_verdict(report), "bold")
    yield line(f"The runs and their logs are in {report.run_dir}")


def _row(strike: InjectedFault) -> list[str]:
    return [
        _seconds(strike.at_seconds),
        strike.kind,
        strike.target,
        _seconds(strike.outage_seconds or None),
        str(strike.units_redone or "-"),
        _seconds(strike.redone_after_seconds),
        _seconds(strike.back_after_seconds),
    ]


def _seconds(seconds: float | None) -> str:
    return "-" if seconds is None else duration(seconds / 60)


def _verdict(report: DrillReport) -> str:
    compared = report.compared
    if report.verdict == "failed":
        return f"The run failed under faults: {report.error}"
    if report.verdict == "not_deterministic" and compared.difference:
        return (
            f"The records differ {_place(compared.difference)}, but two undisturbed runs differ "
            "too: the experiment is not deterministic, so a drill cannot tell what faults changed. "
            "Draw its randomness from `seed`, and keep times and paths out of its records."
        )
    if compared.difference:
        return f"Faults changed the records, first {_place(compared.difference)}."
    if not report.faults:
        return "No fault struck, so nothing was shown. Give the experiment more work."
    if not compared.records:
        return "The runs have no complete epoch in common. Give the experiment a larger budget."
    return (
        f"After {count(len(report.faults), 'fault')}, the records equal the undisturbed run's "
        f"({compared.records:,} compared)."
    )


def _place(difference: Difference) -> str:
    return f"at {difference.place} ({', '.join(difference.fields) or 'in one run only'})"
