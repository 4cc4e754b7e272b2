"""What a report on episodes says, and in which order."""

from collections import Counter
from collections.abc import Iterator
from datetime import UTC

from explore_cluster.base.text import duration
from explore_cluster.kinds.episodes.experiment import EpisodesExperiment
from explore_cluster.kinds.episodes.report.footage import Footage
from explore_cluster.kinds.episodes.report.policies import policy_tables, side_by_side
from explore_cluster.kinds.episodes.report.result import EpisodesResult, SuccessRate
from explore_cluster.kinds.episodes.report.transcripts import transcripts
from explore_cluster.models.table import Hosted
from explore_cluster.reports.html.charts import GREY, PALETTE, Canvas, Chart
from explore_cluster.reports.html.page import (
    Page,
    Paragraph,
    Section,
    Table,
    TableCell,
    Tone,
    left_out,
)
from explore_cluster.reports.html.spend import spend_sections
from explore_cluster.reports.readers import read_result
from explore_cluster.runs.storage.directory import RunDirectory

_MOST_PLOTTED, _MOST_LISTED = 60, 500
_TONES: dict[str, Tone] = {"passed": "good", "failed": "bad"}


def episodes_page(directory: RunDirectory, experiment: EpisodesExperiment) -> Page:
    result = read_result(directory)
    assert isinstance(result, EpisodesResult)
    return Page(
        name=result.name,
        verdict=result._verdict(),
        decided=result.status == "passed" and not _is_undecided(result),
        notices=list(_notices(result)),
        facts=_facts(result, experiment),
        sections=list(_sections(directory, result)) if result.episodes else [],
        footer=f"Run {result.run_id}, started {result.started_at.astimezone(UTC):%F %H:%M} UTC.",
    )


def _is_undecided(result: EpisodesResult) -> bool:
    return bool(result.comparison and result.comparison.pairs and not result.comparison.winner)


def _sections(directory: RunDirectory, result: EpisodesResult) -> Iterator[Section]:
    chart = [_chart(result)] if result.overall.scored else []
    tables = policy_tables(result) if result.by_policy else [_rates(result)]
    yield Section("Success", [*chart, *tables])
    footage = Footage(directory)
    if differences := list(side_by_side(result, footage)):
        yield Section("Side by side", differences)
    yield Section("Episodes", list(transcripts(footage, result.episodes)))
    yield from spend_sections(result.spend, {})


def _notices(result: EpisodesResult) -> Iterator[Paragraph]:
    if result.error:
        yield Paragraph(f"The run failed: {result.error}", "bad")
    if result.status != "passed":
        state = f"{result.status} ({result.reason})" if result.reason else result.status
        yield Paragraph(
            f"The run's status is {state}. This goes up to its last boundary.", "warning"
        )
    if result.warnings:
        yield Paragraph(" ".join(note.rstrip(".") + "." for note in result.warnings), "warning")


def _facts(result: EpisodesResult, experiment: EpisodesExperiment) -> list[tuple[str, TableCell]]:
    done = len(result.episodes)
    return [
        ("Status", TableCell(result.status, tone=_TONES.get(result.status, "warning"))),
        ("Episodes", TableCell.of(done, f"of {result.planned:,}" if done < result.planned else "")),
        ("Robot", TableCell(str(experiment.robot.name or experiment.robot.simulator))),
        *_drivers(result, experiment),
        ("Left out", TableCell.of_errors(result.overall.infrastructure_errors)),
        ("Active time", TableCell(duration(result.active_minutes))),
    ]


def _drivers(
    result: EpisodesResult, experiment: EpisodesExperiment
) -> Iterator[tuple[str, TableCell]]:
    """The facts on who drove the robot."""
    if experiment.policies:
        yield "Policies", TableCell.of(len(experiment.policies))
        return
    main = experiment.called_models["main"]
    yield "Model", TableCell(main.model if isinstance(main, Hosted) else "a script")
    yield "Rung", TableCell(experiment.episode.rung)
    if leaning := sum("expert" in each.privileges_used for each in result.episodes):
        yield "Scripted expert", TableCell.of(leaning, f"of {len(result.episodes):,}", "warning")


def _chart(result: EpisodesResult) -> Chart:
    noun, nouns = ("policy", "policies") if result.by_policy else ("task", "tasks")
    rates = result.by_policy or result.by_task
    scored = [(name, rate) for name, rate in rates.items() if rate.scored]
    has_total = len(scored) > 1 and not result.by_policy
    plotted = scored[:_MOST_PLOTTED] + [("all tasks", result.overall)] * has_total

    def draw(canvas: Canvas) -> None:
        axes = canvas.figure.add_subplot()
        for row, (_, rate) in enumerate(plotted):
            color = PALETTE[1] if rate is result.overall else PALETTE[0]
            axes.plot([rate.low or 0, rate.high or 0], [row, row], color=GREY, linewidth=2)
            axes.plot([rate.rate or 0], [row], "o", color=color, markersize=5)
        axes.set_yticks(range(len(plotted)), [canvas.label(task) for task, _ in plotted])
        axes.set(xlim=(-0.02, 1.02), ylim=(len(plotted) - 0.4, -0.6), xlabel="success rate")
        axes.xaxis.set_major_formatter("{x:.0%}")
        axes.grid(axis="x")

    caption = "Success rates, with 95% Wilson intervals."
    return Chart(
        name="success",
        caption=caption + left_out(min(len(scored), _MOST_PLOTTED), len(scored), nouns),
        height_inches=0.6 + 0.2 * len(plotted),
        draw=draw,
        columns=[noun, "successes", "scored", "rate", "low", "high"],
        rows=lambda: ([task, r.successes, r.scored, r.rate, r.low, r.high] for task, r in plotted),
    )


def _rates(result: EpisodesResult) -> Table:
    endings: dict[str, Counter[str]] = {task: Counter() for task in result.by_task}
    for episode in result.episodes:
        endings[episode.task][episode.status] += 1
    rows = [_row(task, rate, endings[task]) for task, rate in result.by_task.items()][:_MOST_LISTED]
    caption = (
        "The robot's server judges success, and the model is never told. An episode is left out "
        "when its infrastructure failed."
    )
    head = ["Task", "Successes", "Rate", "Shield rejections", "Left out", "Endings"]
    return Table(head, rows, caption + left_out(len(rows), len(endings), "tasks"))


def _row(task: str, rate: SuccessRate, endings: Counter[str]) -> list[TableCell | str]:
    return [
        task,
        TableCell(f"{rate.successes:,} of {rate.scored:,}", numeric=True),
        TableCell(*rate.shown(), numeric=True),
        TableCell.of(rate.shield_rejections, tone="warning" if rate.shield_rejections else "plain"),
        TableCell.of_errors(rate.infrastructure_errors),
        ", ".join(f"{status} ×{times:,}" for status, times in endings.most_common()),
    ]
