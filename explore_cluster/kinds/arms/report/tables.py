"""The tables of a report on arms. Each has a limit on rows, and says when it leaves some out."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from explore_cluster.base.text import count, duration, number
from explore_cluster.kinds.arms.report.arms import ShownArm
from explore_cluster.kinds.arms.report.comparison import Comparison
from explore_cluster.kinds.arms.report.replicates import ArmResult
from explore_cluster.kinds.arms.report.tally import ErrorGroup, RecordTally, VariantTotals
from explore_cluster.kinds.arms.totals import FamilyTotals
from explore_cluster.reports.comparison import SIGNIFICANCE, Estimate, Pair
from explore_cluster.reports.html.page import Table, TableCell, left_out
from explore_cluster.runs.storage.nodes import NodeSoftware

_MOST_ROWS = 100
_MOST_ERRORS = 30
_MOST_OPEN_PAIRS = 10


def measures(arms: Sequence[ShownArm], comparison: Comparison) -> Table:
    def row(arm: ShownArm) -> list[TableCell]:
        summary, won = arm.summary, arm.key == comparison.winner
        about = f"{arm.replicates[0].planner} × {summary.replicates}"
        share = summary.coverage_share
        of_objective = [_estimate(summary.objective), TableCell.of(summary.missing_objective_count)]
        of_novelty = [
            _estimate(summary.endpoint),
            _estimate(summary.area),
            TableCell.of(summary.raw_value),
            TableCell.of(summary.coverage_count, "" if share is None else f"{share:.0%}"),
            TableCell.of(summary.novelty_per_worker_minute),
            TableCell.of(summary.novelty_per_compute_minute),
        ]
        return [
            TableCell(arm.key, about, color=arm.color, tone="good" if won else "plain"),
            *(of_objective if objective else ()),
            *(of_novelty if comparison.has_novelty() else ()),
            TableCell.of_errors(summary.error_count),
        ]

    def title(text: str, metric: str = "") -> TableCell:
        return TableCell(text, "judged" if comparison.metric == metric else "")

    objective, head = comparison.objective, [TableCell("Arm", "planner × replicates")]
    caption = "Interquartile means over replicates, with 95% intervals; errors are summed."
    if objective:
        head += [title(f"Best {objective.field}", "objective"), title("Records with no value")]
    if comparison.has_novelty():
        head += [title("Final novelty", "endpoint"), title("Area under curve", "area")]
        head += [title("Raw value"), title("Families covered")]
        head += [title("Novelty per worker minute"), title("Novelty per compute minute")]
        caption += (
            " Area is novelty × minutes, up to the budget. Worker minutes are those that the arm "
            "asked for, and compute minutes those that its records took."
        )
    head.append(title("Errors"))
    return Table(head, [row(arm) for arm in arms], caption)


def pairs(arms: Mapping[str, ShownArm], comparison: Comparison) -> Table:
    def row(pair: Pair) -> list[TableCell]:
        ahead, behind = (pair.first, pair.second) if pair.a12 >= 0.5 else (pair.second, pair.first)
        clear = pair.p_holm < SIGNIFICANCE
        return [
            arms[ahead].cell,
            arms[behind].cell,
            TableCell(f"{max(pair.a12, 1 - pair.a12):.2f}", numeric=True),
            TableCell(f"{pair.p_value:.2g}", numeric=True),
            TableCell(f"{pair.p_holm:.2g}", numeric=True, tone="good" if clear else "plain"),
        ]

    ranks = {key: rank for rank, key in enumerate(arms)}
    ranked = sorted(comparison.pairs, key=lambda p: sorted([ranks[p.first], ranks[p.second]]))
    return Table(
        ["Ahead", "Behind", "A12", "p", "p after Holm's correction"],
        [row(pair) for pair in ranked[:_MOST_ROWS]],
        "Two-sided Mann-Whitney tests. A12 is the chance that a replicate of the arm ahead beats "
        f"one of the arm behind. A winner must be ahead of every other arm at a corrected p below "
        f"{SIGNIFICANCE}." + left_out(_MOST_ROWS, len(ranked), "pairs, the leaders' first"),
        f"Tests of {len(ranked):,} pairs" if len(ranked) > _MOST_OPEN_PAIRS else "",
    )


def replicates(
    arms: Mapping[str, ShownArm], results: Sequence[ArmResult], comparison: Comparison
) -> Table:
    objective = comparison.objective if comparison.metric == "objective" else None
    begun = [result for result in results if result.arm_key in arms and result.has_begun]
    rows = [
        [
            arms[result.arm_key].cell,
            TableCell(result.stop_reason)
            if result.stop_reason
            else TableCell("unfinished", tone="warning"),
            *map(TableCell.of, (result.replicate, result.epoch_count, result.unit_count)),
            TableCell(duration(result.elapsed_minutes), numeric=True),
            TableCell(duration(result.budget_minutes), numeric=True),
            TableCell.of(result.best_objective if objective else result.novel_value_total),
            TableCell.of_errors(result.error_count),
        ]
        for result in begun[:_MOST_ROWS]
    ]
    head = ["Arm", "Stopped by", "Replicate", "Epochs", "Units", "Active", "Budget"]
    head.append(f"Best {objective.field}" if objective else "Novelty")
    caption = left_out(_MOST_ROWS, len(begun), "replicates, the earliest")
    return Table([*head, "Errors"], rows, caption, "Each replicate, and why it stopped")


def families(arms: Sequence[ShownArm], names: Sequence[str]) -> Table:
    def row(name: str) -> list[TableCell]:
        totals = [r.families.get(name, FamilyTotals()) for arm in arms for r in arm.replicates]
        return [
            TableCell(name),
            *(TableCell.of(arm.family_novelty.get(name)) for arm in arms),
            TableCell.of(sum(each.record_count for each in totals)),
            TableCell.of_errors(sum(each.error_count for each in totals)),
        ]

    return Table(
        ["Family", *(arm.cell for arm in arms), "Records", "Errors"],
        [row(name) for name in names[:_MOST_ROWS]],
        "Mean novelty per replicate; records and errors are summed. A dash: the arm never ran it."
        + left_out(_MOST_ROWS, len(names), "families, the richest; --figures writes them all"),
        "The families in figures",
    )


def variants(arms: Mapping[str, ShownArm], tally: RecordTally) -> Table:
    def mean(variant: VariantTotals) -> float:
        return variant.novel_value / variant.replicates

    def row(variant: VariantTotals) -> list[TableCell]:
        choice, arm = variant.first_choice, arms[variant.arm_key]
        share = mean(variant) / most if most > 0 else 0
        return [
            TableCell(choice.spec_id, choice.intent),
            TableCell(choice.family),
            arm.cell,
            TableCell.of(choice.epoch, f"gain {number(choice.gain)}"),
            TableCell.of(variant.records),
            TableCell.of_errors(variant.errors),
            TableCell.of(variant.raw_value / variant.replicates),
            TableCell(number(mean(variant)), numeric=True, color=arm.color, share=share),
        ]

    ranked = sorted(tally.variants.values(), key=lambda variant: -mean(variant))
    most = mean(ranked[0])
    return Table(
        ["Spec", "Family", "Arm", "Epoch", "Records", "Errors", "Raw value", "Novelty"],
        [row(variant) for variant in ranked[:_MOST_ROWS]],
        "Raw value and novelty are means over the replicates that chose the spec; records and "
        "errors are summed. Epoch and gain are those of its first choice."
        + left_out(_MOST_ROWS, len(ranked), "variants, those that earned most"),
    )


def errors(tally: RecordTally) -> Table:
    def row(group: ErrorGroup) -> list[TableCell]:
        varied = "; the numbers in the message vary" if group.varied else ""
        by_arm = ", ".join(f"{arm} ({times:,})" for arm, times in group.arms.most_common())
        return [
            TableCell(group.first.type, group.status, tone="bad"),
            TableCell(group.first.message, f"In {by_arm}{varied}"),
            TableCell(group.first_item),
            TableCell.of(group.arms.total()),
        ]

    ranked = sorted(tally.errors.values(), key=lambda group: -group.arms.total())
    caption = "For an item's traceback, run: explore-cluster explain RUN_DIR ITEM."
    if len(ranked) > _MOST_ERRORS:
        rest = sum(group.arms.total() for group in ranked[_MOST_ERRORS:]) + tally.ungrouped_errors
        caption += f" Shown: the {_MOST_ERRORS} largest groups, without {count(rest, 'record')}."
    rows = [row(group) for group in ranked[:_MOST_ERRORS]]
    return Table(["Error", "Message", "First item", "Records"], rows, caption)


def nodes(arms: Sequence[ShownArm]) -> Table:
    busy: dict[str, float] = defaultdict(float)
    units, failures = Counter[str](), Counter[str]()
    for name, totals in (each for arm in arms for each in arm.summary.nodes.items()):
        busy[name] += totals.busy_minutes
        units[name] += totals.unit_count
        failures[name] += totals.error_count
    ranked = sorted(busy, key=lambda name: (-failures[name], -busy[name]))
    most = max(busy.values()) or 1
    rows = [
        [
            TableCell(name),
            TableCell.of(units[name]),
            TableCell.of_errors(failures[name]),
            TableCell(duration(busy[name]), numeric=True, share=busy[name] / most),
        ]
        for name in ranked[:_MOST_ROWS]
    ]
    caption = "Busy time is summed over slots. Errors include retried attempts and lost leases."
    caption += left_out(_MOST_ROWS, len(ranked), "nodes, by errors and then busy time")
    return Table(["Node", "Units", "Errors", "Busy time"], rows, caption)


def nodes_by_arm(arms: Sequence[ShownArm]) -> Table:
    rows = [
        [
            arm.cell,
            TableCell(name),
            TableCell.of(totals.unit_count),
            TableCell.of_errors(totals.error_count),
            TableCell(duration(totals.busy_minutes), numeric=True),
        ]
        for arm in arms
        for name, totals in arm.summary.nodes.items()
    ]
    caption = left_out(_MOST_ROWS, len(rows), "rows; show --json has them all")
    head = ["Arm", "Node", "Units", "Errors", "Busy time"]
    return Table(head, rows[:_MOST_ROWS], caption, "The same for each arm")


def software(nodes: Sequence[NodeSoftware]) -> Table:
    alike: dict[tuple[str, str], list[str]] = defaultdict(list)
    for each in nodes:
        packages = ", ".join(f"{name} {version}" for name, version in each.packages.items())
        alike[each.python, packages or "none"].append(each.node)
    rows = [[", ".join(names), *versions] for versions, names in alike.items()]
    caption = "The packages that the adapter imports or requires."
    if len(rows) > 1:
        caption += " The nodes differed, so a record may depend on where it ran."
    return Table(["Nodes", "Python", "Packages"], rows[:_MOST_ROWS], caption)


def _estimate(estimate: Estimate | None) -> TableCell:
    if estimate is None:
        return TableCell.of(None)
    if estimate.low is None or estimate.high is None:
        return TableCell.of(estimate.iqm)
    return TableCell.of(estimate.iqm, f"{number(estimate.low)} – {number(estimate.high)}")
