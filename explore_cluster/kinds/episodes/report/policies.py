"""The parts of a report that set policies beside each other."""

from collections import defaultdict
from collections.abc import Iterator

from explore_cluster.base.text import count
from explore_cluster.kinds.episodes.report.comparison import shown_p
from explore_cluster.kinds.episodes.report.footage import Footage
from explore_cluster.kinds.episodes.report.result import EpisodeResult, EpisodesResult, SuccessRate
from explore_cluster.reports.html.page import Heading, Paragraph, Part, Table, TableCell, left_out
from explore_cluster.reports.html.pictures import Pictures

_MOST_SCENES, _MOST_TASKS = 12, 500


def policy_tables(result: EpisodesResult) -> Iterator[Table]:
    head = ["Policy", "Successes", "Rate", "Mean reward", "Faults", "Out of range", "Left out"]
    caption = (
        "A fault is an action that was refused, which ends its episode. Out of range counts the "
        "actions that passed although they lay outside the action space."
    )
    yield Table(head, [_policy_row(*each) for each in result.by_policy.items()], caption)
    if result.comparison and result.comparison.pairs:
        head = ["First", "Second", "Paired seeds", "First won", "Second won", "Better"]
        rows: list[list[TableCell | str]] = [
            [
                *(pair.first, pair.second),
                *map(TableCell.of, (pair.paired, pair.first_only, pair.second_only)),
                TableCell(pair.better or "cannot tell", f"p {shown_p(pair.p_holm)}"),
            ]
            for pair in result.comparison.pairs
        ]
        caption = (
            "A policy wins a seed if only it succeeds there. The p-values are of McNemar's exact "
            "test, with Holm's correction for the number of pairs."
        )
        yield Table(head, rows, caption)
    if len(result.by_task) > 1:
        yield _by_task(result)


def side_by_side(result: EpisodesResult, footage: Footage) -> Iterator[Part]:
    """The policies on the same scene, wherever one succeeded and another did not."""
    scenes: dict[tuple[str, int], list[EpisodeResult]] = defaultdict(list)
    for episode in result.episodes:
        scenes[episode.task, episode.seed].append(episode)
    differing = [own for own in scenes.values() if {True, False} <= {e.success for e in own}]
    if not differing:
        return
    # Each way of differing takes its turn, so that the loser's few wins are seen too.
    ways = defaultdict(list)
    for place, own in enumerate(differing):
        ways[own[0].task, *(each.success for each in own)].append(place)
    ranked = sorted((rank, place) for way in ways.values() for rank, place in enumerate(way))
    shown = [differing[place] for place in sorted(place for _, place in ranked[:_MOST_SCENES])]
    lacking = any(not each.video for own in shown for each in own)
    advice = ' Set videos = "all" to have a video of every episode.' if lacking else ""
    rest = left_out(len(shown), len(differing), "seeds")
    yield Paragraph(f"The policies differ on {count(len(differing), 'seed')}.{rest}{advice}")
    for own in shown:
        yield Heading(f"{own[0].task}, seed {own[0].seed}")
        yield Pictures([footage.of(each, str(each.policy)) for each in own], large=True)


def _policy_row(name: str, rate: SuccessRate) -> list[TableCell | str]:
    return [
        name,
        TableCell(f"{rate.successes:,} of {rate.scored:,}", numeric=True),
        TableCell(*rate.shown(), numeric=True),
        TableCell.of(rate.mean_reward),
        TableCell.of_errors(rate.policy_faults),
        TableCell.of(rate.out_of_range_actions),
        TableCell.of_errors(rate.infrastructure_errors),
    ]


def _by_task(result: EpisodesResult) -> Table:
    own = defaultdict(list)
    for episode in result.episodes:
        own[episode.task, episode.policy].append(episode)
    rows: list[list[TableCell | str]] = []
    for task in list(result.by_task)[:_MOST_TASKS]:
        rates = (SuccessRate.of(own[task, policy]) for policy in result.by_policy)
        rows.append(
            [task, *(TableCell(f"{r.successes} of {r.scored}", numeric=True) for r in rates)]
        )
    caption = "Successes by task." + left_out(len(rows), len(result.by_task), "tasks")
    return Table(["Task", *result.by_policy], rows, caption)
