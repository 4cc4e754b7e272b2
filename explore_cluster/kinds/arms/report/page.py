"""What a report on arms says, and in which order."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC

from explore_cluster.base.text import count, duration, shortened
from explore_cluster.crews.log import read_crew_log
from explore_cluster.kinds.arms.report import plots, tables
from explore_cluster.kinds.arms.report.arms import ShownArm, shown_arms
from explore_cluster.kinds.arms.report.crews import crew_parts
from explore_cluster.kinds.arms.report.findings import FindingIndex
from explore_cluster.kinds.arms.report.findings_section import finding_parts, record_blocks
from explore_cluster.kinds.arms.report.replicates import experiment_of, stored_replicates
from explore_cluster.kinds.arms.report.result import ArmsResult, best_replicates, missing_values
from explore_cluster.kinds.arms.report.tally import RecordTally
from explore_cluster.reports.html.page import (
    Page,
    Paragraph,
    Part,
    Section,
    TableCell,
    Tone,
    left_out,
)
from explore_cluster.reports.html.spend import spend_sections
from explore_cluster.reports.readers import read_result
from explore_cluster.runs.storage.directory import RunDirectory

_MOST_WARNINGS = 30
_LONGEST_WARNING = 600
_TONES: dict[str, Tone] = {"passed": "good", "failed": "bad"}


def arms_page(directory: RunDirectory) -> Page:
    result = read_result(directory)
    assert isinstance(result, ArmsResult)
    seed = experiment_of(directory, directory.read_manifest()).seed
    arms = shown_arms(result)
    return Page(
        name=result.name,
        verdict=result.comparison.verdict,
        decided=result.comparison.winner is not None,
        notices=list(_notices(result, arms)),
        facts=_facts(result),
        sections=_sections(directory, result, arms, seed) if arms else [],
        footer=f"Run {result.run_id}, started {result.started_at.astimezone(UTC):%F %H:%M} UTC.",
    )


def _sections(
    directory: RunDirectory, result: ArmsResult, arms: list[ShownArm], seed: int
) -> list[Section]:
    tally = RecordTally(directory, result.arms)
    by_key, plotted = {arm.key: arm for arm in arms}, [arm for arm in arms if arm.plotted]
    colors = {arm.key: arm.color for arm in plotted}
    timeline: list[Part] = [*filter(None, [tally.timeline.chart("arm", colors)])]
    if crew_log := read_crew_log(RunDirectory(result.run_dir)):
        timeline += crew_parts(crew_log, colors, tally.last_work)
    variants = [tables.variants(by_key, tally)] if tally.variants else []
    errors = [tables.errors(tally)] if tally.errors else []
    ran = any(arm.summary.nodes for arm in arms)
    nodes = [tables.nodes(arms), tables.nodes_by_arm(arms)] if ran else []
    nodes += [tables.software(result.nodes)] if result.nodes else []
    curves = [plot(plotted, plots.NOVELTY, seed) for plot in (plots.by_time, plots.by_units)]
    index = FindingIndex(directory, stored_replicates(directory, directory.read_manifest()))
    findings, novel = list(finding_parts(index, plotted)), result.comparison.has_novelty()
    finds = list(tally.finds.parts(directory, [arm.key for arm in plotted]))
    return [
        *([Section("Findings", findings)] if findings else []),
        *_objective(result, plotted, seed),
        *([_section("Novelty", curves if ran else [], "No unit has run.")] if novel else []),
        *([Section("Finds", finds)] if finds else []),
        Section("Comparison", list(_comparison(result, by_key, plotted))),
        *spend_sections(result.spend, result.comparison.novelty_per_usd()),
        *([_section("Families", _families(plotted), "No family has a record.")] if novel else []),
        *(
            [_section("Variants", variants, "No arm took a spec from a catalog.")]
            if novel or variants
            else []
        ),
        _section("Errors", errors, "No record is an error."),
        _section("Warnings", _warnings(result), "There were none."),
        _section("Nodes", nodes, "No unit has run."),
        _section("Timeline", timeline, "No unit has run."),
    ]


def _section(title: str, parts: Sequence[Part], if_empty: str) -> Section:
    return Section(title, parts or [Paragraph(if_empty)])


def _objective(result: ArmsResult, plotted: list[ShownArm], seed: int) -> Iterator[Section]:
    if (objective := result.comparison.objective) is None:
        return
    series, ranked = plots.best_so_far(objective), best_replicates(result)
    parts: list[Part] = [Paragraph(text, "warning") for text in missing_values(result)]
    if any(arm.summary.objective for arm in plotted):
        parts += [plots.by_time(plotted, series, seed), plots.by_units(plotted, series, seed)]
    for arm in plotted:
        for best in [each for each in ranked if each.arm_key == arm.key][:1]:
            parts += record_blocks(f"The best record of {arm.key}", best.best_record or {})
    yield _section("Objective", parts, "No unit has run.")


def _comparison(
    result: ArmsResult, arms: dict[str, ShownArm], plotted: list[ShownArm]
) -> Iterator[Part]:
    comparison = result.comparison
    yield tables.measures(list(arms.values()), comparison)
    if any(len(arm.replicates) > 1 for arm in plotted):
        yield plots.replicate_spread(plotted, comparison.measure, comparison.metric)
    if comparison.pairs:
        yield tables.pairs(arms, comparison)
    yield tables.replicates(arms, result.arms, comparison)


def _families(arms: list[ShownArm]) -> list[Part]:
    novelty: dict[str, float] = defaultdict(float)
    for name, mean in (each for arm in arms for each in arm.family_novelty.items()):
        novelty[name] += mean
    names = sorted(novelty, key=lambda name: (-novelty[name], name))
    return [plots.family_novelty(arms, names), tables.families(arms, names)] if names else []


def _warnings(result: ArmsResult) -> list[Part]:
    texts = [*dict.fromkeys(f"Arm {a.arm_key}: {text}" for a in result.arms for text in a.warnings)]
    if skipped := sum(arm.skipped_count for arm in result.arms):
        texts.insert(0, f"{count(skipped, 'item')} met a deadline or a cap, and ended as skipped.")
    shown = [Paragraph(shortened(t, _LONGEST_WARNING), "warning") for t in texts[:_MOST_WARNINGS]]
    rest = left_out(len(shown), len(texts), "warnings; show --json has them all")
    return [*shown, Paragraph(rest)] if rest else [*shown]


def _notices(result: ArmsResult, arms: list[ShownArm]) -> Iterator[Paragraph]:
    if result.status == "failed":
        yield Paragraph(f"The run failed: {result.error}", "bad")
    if result.status != "passed":
        state = {
            "running": "is still going",
            "interrupted": "was interrupted, and can be resumed",
            "aborted": f"was stopped early ({result.reason})",
            "failed": "can be resumed",
        }[result.status]
        extent = (
            "This report goes up to its last boundaries. Curves and measures count an arm's "
            "finished replicates, or those under way if none has finished."
            if arms
            else "No epoch has reached its boundary, so there is nothing to show yet."
        )
        yield Paragraph(f"The run {state}. {extent}", "warning")
    if result.started_from:
        yield Paragraph(f"Nothing that run {result.started_from} had seen counts as new here.")
    for extension in result.extensions:
        yield Paragraph(f"Extended on {extension.at:%F}: {extension}.")
    if (plotted := sum(arm.plotted for arm in arms)) < len(arms):
        yield Paragraph(
            f"Charts and families show the best {plotted} of {len(arms)} arms. "
            "The comparison's table has them all.",
            "warning",
        )


def _facts(result: ArmsResult) -> list[tuple[str, TableCell]]:
    replicates = result.arms
    keys = {replicate.arm_key for replicate in replicates}
    planned = len(replicates) // len(keys)
    unfinished = {r.replicate for r in replicates if not r.has_finished}
    return [
        ("Status", TableCell(result.status, tone=_TONES.get(result.status, "warning"))),
        ("Arms", TableCell.of(len(keys))),
        (
            "Replicates",
            TableCell.of(planned - len(unfinished), f"of {planned:,}" if unfinished else ""),
        ),
        ("Active time", TableCell(duration(result.active_minutes))),
        ("Records", TableCell.of(sum(replicate.record_count for replicate in replicates))),
        ("Errors", TableCell.of_errors(sum(replicate.error_count for replicate in replicates))),
        (
            "Nodes",
            TableCell.of(len({name for replicate in replicates for name in replicate.nodes})),
        ),
    ]
