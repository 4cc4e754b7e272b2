"""A run of episodes in the viewer."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property

from explore_cluster.base.text import duration
from explore_cluster.kinds.episodes.grid import Trial
from explore_cluster.kinds.episodes.jobs import TRACE, TRACK
from explore_cluster.kinds.episodes.report.footage import VERDICTS, Footage
from explore_cluster.kinds.episodes.report.result import EpisodeResult
from explore_cluster.kinds.episodes.report.transcripts import transcript
from explore_cluster.reports.contents import (
    Column,
    Contents,
    Detail,
    Listing,
    Row,
    all_at_once,
    file_parts,
    file_url,
    json_block,
    link_to,
    text_sections,
)
from explore_cluster.reports.html.page import Section, TableCell
from explore_cluster.reports.html.pictures import Picture

_MOST_FRAMES = 24
_EPISODES = (
    Column("episode"),
    Column("task", has_menu=True),
    Column("policy", has_menu=True),
    Column("outcome", has_menu=True),
    Column("ending", has_menu=True),
    Column("video", has_menu=True),
    Column("seed", numeric=True),
    Column("ticks", numeric=True),
    Column("reward", numeric=True),
)


class _ServedFootage(Footage):
    """The browser fetches a video when it is played, so one of any size fits."""

    def of(self, episode: EpisodeResult, caption: str) -> Picture:
        poster = super().of(episode.model_copy(update={"video": None}), caption)
        return replace(poster, video=file_url(episode.video) if episode.video else "")


class EpisodesContents(Contents):
    folders = (TRACK,)

    def listings(self) -> Mapping[str, Listing]:
        rows = all_at_once(self._episode_rows)
        return {"episodes": Listing(_EPISODES, ["export"], rows, self._episode)}

    @cached_property
    def _episodes(self) -> dict[str, EpisodeResult]:
        episodes = map(EpisodeResult.model_validate, self.reader.rows()())
        return {Trial(each.task, each.seed, each.policy).label: each for each in episodes}

    def _episode_rows(self) -> Iterator[Row]:
        for name, each in self._episodes.items():
            names = name, each.task, each.policy, VERDICTS[each.success][0], each.status
            values = *names, "yes" if each.video else "no", each.seed, each.steps, each.reward
            yield Row(name, values, " ".join([name, each.error or "", each.policy_fault or ""]))

    def _episode(self, name: str) -> Detail | None:
        if (episode := self._episodes.get(name)) is None:
            return None
        verdict, tone = VERDICTS[episode.success]
        facts = [
            ("Outcome", TableCell(verdict, episode.status, tone=tone)),
            ("Ticks", TableCell.of(episode.steps)),
            ("Time", TableCell(duration(episode.seconds / 60))),
        ]
        if episode.policy:
            link = link_to("episodes", task=episode.task, seed=str(episode.seed))
            facts.append(("This scene", TableCell("every policy", link=link)))
        footage = _ServedFootage(self.directory)
        trace, file = footage.trace(episode), f"{episode.folder}/{TRACE}"
        kept = {"The whole trace": file} if (self.directory / file).exists() else {}
        sections = [
            Section("Episode", [*transcript(footage, episode, _MOST_FRAMES)]),
            *text_sections({"Prompt": f"{trace.system_prompt}\n\n{trace.first_prompt}".strip()}),
            Section("Record", [json_block(episode.model_dump(mode="json")), *file_parts(kept)]),
        ]
        return Detail(f"Episode {name}", facts, sections, [["explain", name]])
