"""Each episode in a report: its frames, and turn by turn its programs and their events."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

from explore_cluster.base.text import count, number, shortened
from explore_cluster.kinds.episodes.records import Execution, Turn
from explore_cluster.kinds.episodes.report.footage import VERDICTS, Footage
from explore_cluster.kinds.episodes.report.result import EpisodeResult
from explore_cluster.reports.html.page import (
    CodeBlock,
    Fold,
    Heading,
    Paragraph,
    Part,
    Table,
    TableCell,
    left_out,
)
from explore_cluster.reports.html.pictures import Picture, Pictures

_MOST_EPISODES, _MOST_TURNS, _MOST_EXECUTIONS = 300, 40, 30
_MOST_FRAMES, _MOST_FRAMES_AN_EPISODE = 1200, 12
_LONGEST_CODE = 4000

_Item = TypeVar("_Item")


def transcripts(footage: Footage, episodes: Sequence[EpisodeResult]) -> Iterator[Part]:
    """A collapsible transcript of each episode. If there are too many, failures are kept first."""
    ranked = sorted(range(len(episodes)), key=lambda place: bool(episodes[place].success))
    shown = [episodes[place] for place in sorted(ranked[:_MOST_EPISODES])]
    frames = min(_MOST_FRAMES_AN_EPISODE, _MOST_FRAMES // len(shown))
    rest = left_out(len(shown), len(episodes), "episodes, failures first; episodes/ has them all")
    contents = "video" if shown[0].policy else "video, frames, programs and events"
    yield Paragraph(f"Open an episode for its {contents}.{rest}")
    for episode in shown:
        verdict, tone = VERDICTS[episode.success]
        figures = [episode.status, count(episode.steps, "tick")]
        name = f"{episode.task}, seed {episode.seed}"
        if not episode.policy:
            figures.append(count(episode.model_calls, "turn"))
        else:
            name += f", {episode.policy}"
            figures += [] if episode.reward is None else [f"reward {number(episode.reward)}"]
        line = [TableCell(name), TableCell(verdict, tone=tone)]
        parts = list(transcript(footage, episode, frames))
        yield Fold([*line, TableCell(" · ".join(figures))], parts, is_open=episode is shown[0])


def transcript(footage: Footage, episode: EpisodeResult, most_frames: int) -> Iterator[Part]:
    directory, trace = footage.directory, footage.trace(episode)
    if trace.instruction:
        yield Paragraph(f"Task: {trace.instruction}")
    if episode.error:
        yield Paragraph(shortened(episode.error, 1000), "bad")
    if episode.video:
        yield Pictures([footage.of(episode, "video")], large=True)
    pictures = [
        Picture.of(
            directory / f"{episode.folder}/{f.file}",
            f"tick {f.tick}",
            f.camera if episode.policy else f"turn {f.turn}, {f.camera}",
        )
        for f in _spread(trace.frames, most_frames)
    ]
    if pictures:
        yield Pictures(pictures)
    for place, turn in _ends([*enumerate(trace.turns, 1)], _MOST_TURNS):
        yield Heading(f"Turn {place}")
        yield from _turn(turn)
    turns = left_out(min(len(trace.turns), _MOST_TURNS), len(trace.turns), "turns")
    frames = left_out(len(pictures), len(trace.frames), "frames")
    yield Paragraph(f"It ran on {episode.node}, and is kept in {episode.folder}.{turns}{frames}")


def _turn(turn: Turn) -> Iterator[Part]:
    if turn.tag == "python":
        if thoughts := " ".join(turn.reply.partition("<python")[0].split()):
            yield Paragraph(shortened(thoughts, 1000))
        yield CodeBlock(shortened(turn.content, _LONGEST_CODE))
    else:
        yield CodeBlock(
            shortened(turn.reply, _LONGEST_CODE), "reply" if turn.tag else "reply, with no tag"
        )
    if turn.executions:
        shown = _ends(turn.executions, _MOST_EXECUTIONS)
        caption = left_out(len(shown), len(turn.executions), "motions")
        yield Table(["Motion", "Event", "Ticks"], [*map(_execution, shown)], caption)
    for call in _ends(turn.service_calls, 6):
        yield CodeBlock(shortened(call.reply, 1000), f"the {call.model}'s answer")
    if turn.stdout.strip():
        yield CodeBlock(shortened(turn.stdout, _LONGEST_CODE // 2), "printed")
    if turn.error and turn.status in ("error", "escalated"):
        yield CodeBlock(shortened(turn.error, _LONGEST_CODE // 2), turn.status)


def _execution(execution: Execution) -> list[TableCell | str]:
    event = execution.event
    is_plain = event.source == execution.skill or event.detail.startswith(event.source)
    source = "" if is_plain else f"{event.source}: "
    return [
        execution.call,
        TableCell(event.kind, source + event.detail, tone="plain" if execution.ok else "warning"),
        TableCell(f"{execution.start_tick:,} to {execution.end_tick:,}", numeric=True),
    ]


def _ends(items: list[_Item], most: int) -> list[_Item]:
    return items if len(items) <= most else items[: most // 2] + items[-(most // 2) :]


def _spread(items: list[_Item], most: int) -> list[_Item]:
    """Evenly chosen, with the first and the last."""
    if len(items) <= most:
        return items
    return [items[place * (len(items) - 1) // (most - 1)] for place in range(most)]
