"""Reading a run of episodes."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from explore_cluster.base.text import count
from explore_cluster.kinds.episodes.experiment import EpisodesExperiment
from explore_cluster.kinds.episodes.folders import SUMMARY, folder_of
from explore_cluster.kinds.episodes.grid import Trial
from explore_cluster.kinds.episodes.jobs import TRACK, VIDEO
from explore_cluster.kinds.episodes.records import EpisodeSummary
from explore_cluster.kinds.episodes.report.comparison import compare_policies
from explore_cluster.kinds.episodes.report.notes import notes_on
from explore_cluster.kinds.episodes.report.result import (
    EpisodeResult,
    EpisodesResult,
    SuccessRate,
)
from explore_cluster.kinds.episodes.state import EpisodeEntry, EpisodesState, SuccessCount
from explore_cluster.reports.checks import Verified, check_track
from explore_cluster.reports.drill_records import ComparedRecord, ComparedTrack, UnitSetbacks
from explore_cluster.reports.item_history import ItemNames, PastResult, PendingWork, planned_state
from explore_cluster.reports.readers import Reader, Rows
from explore_cluster.runs.storage.directory import (
    MANIFEST,
    RunDirectory,
    damaged,
    read_stored,
    reading,
)
from explore_cluster.runs.storage.history import History
from explore_cluster.runs.storage.manifest import Manifest
from explore_cluster.runs.storage.seals import check_seal

if TYPE_CHECKING:
    from explore_cluster.reports.html.page import Page


class VerifiedEpisodes(Verified):
    epochs: int
    episodes: int
    files: int

    def sentence(self) -> str:
        checked = f"{count(self.episodes, 'episode')} and {count(self.files, 'file')}"
        return f"Verified {count(self.epochs, 'epoch')}, {checked}: hashes, totals and spend agree."


class PastEpisode(PastResult):
    success: bool | None
    error: str | None

    def outcome(self) -> str:
        verdict = {True: "success", False: "no success", None: "no score"}[self.success]
        return f"{verdict}: {self.error}" if self.error else verdict


class EpisodesReader(Reader):
    first_columns = ("task", "seed", "status", "success", "steps", "model_calls")

    def __init__(self, directory: RunDirectory, manifest: Manifest) -> None:
        super().__init__(directory, manifest)
        with reading(directory / MANIFEST):
            self.experiment = EpisodesExperiment.model_validate(manifest.experiment)
        self._history = History(directory, TRACK)
        self._checkpoint = self._history.read_checkpoint()

    def result(self) -> EpisodesResult:
        episodes, planned = self._episodes(), self.experiment.size
        by_task, by_policy, policies = (
            defaultdict(list),
            defaultdict(list),
            self.experiment.policies,
        )
        for episode in episodes:
            by_task[episode.task].append(episode)
            by_policy[episode.policy].append(episode)
        comparison = None
        if policies:
            finished = self.manifest.status == "passed"
            comparison = compare_policies([*policies], episodes, finished=finished)
            if comparison.pairs:
                comparison.verdict += self.manifest.extension_caveat()
        return EpisodesResult._read(
            self.directory,
            self.manifest,
            planned=planned,
            episodes=episodes,
            overall=SuccessRate.of(episodes),
            by_task={task: SuccessRate.of(own) for task, own in by_task.items()},
            by_policy={name: SuccessRate.of(by_policy[name]) for name in policies},
            comparison=comparison,
            warnings=list(notes_on(episodes, planned, self.experiment.robot.simulator)),
        )

    def rows(self) -> Rows:
        episodes = self._episodes()
        return lambda: (episode.model_dump(mode="json") for episode in episodes)

    def compared_tracks(self) -> list[ComparedTrack]:
        rows, limited = self.rows()(), self.manifest.status != "passed"
        if limited:  # A cap cuts episodes short, and those have no score.
            rows = itertools.takewhile(lambda row: row["success"] is not None, rows)
        return [ComparedTrack(map(_compared, rows), limited)]

    def setbacks(self) -> Iterator[UnitSetbacks]:
        history = History(self.directory, TRACK)
        for epoch in range(1, history.read_checkpoint().epoch + 1):
            yield from (UnitSetbacks(e.setbacks) for e in history.entries(epoch, EpisodeEntry))

    def verify(self) -> VerifiedEpisodes:
        check_track(self._history, self._checkpoint, self.manifest, "run of episodes")
        self._recount()
        latest = self._latest()
        for _, entry, summary in latest:
            self._check_folder(entry, summary)
        files = sum(len(entry.files) for _, entry, _ in latest)
        return VerifiedEpisodes(epochs=self._checkpoint.epoch, episodes=len(latest), files=files)

    def page(self) -> "Page":
        from explore_cluster.kinds.episodes.report.page import episodes_page

        return episodes_page(self.directory, self.experiment)

    def past(self, item: str, names: ItemNames) -> Iterator[PastResult]:
        for epoch, entry in self._entries():
            if summary := entry.summary:
                label = Trial(summary.task, summary.seed, summary.policy).label
                names.note(label)
                if label == item:
                    own = {"epoch": epoch, "execution_status": summary.status}
                    yield PastEpisode.model_validate(dict(summary) | dict(entry) | own)

    def planned(self, item: str, names: ItemNames) -> Iterator[tuple[PendingWork, str]]:
        state = planned_state(self.directory, self.manifest)
        for plan, _ in self._history.saved_plans(self._checkpoint):
            for unit in plan.units:
                names.note(unit.label)
                if unit.label == item:
                    yield PendingWork(epoch=plan.epoch, state=state), unit.label

    def _entries(self) -> Iterator[tuple[int, EpisodeEntry]]:
        for epoch in range(1, self._checkpoint.epoch + 1):
            yield from ((epoch, entry) for entry in self._history.entries(epoch, EpisodeEntry))

    def _latest(self) -> list[tuple[int, EpisodeEntry, EpisodeSummary]]:
        """Each episode's latest entry, with its epoch and summary, by task, seed and policy."""
        found = {e.position: (epoch, e, e.summary) for epoch, e in self._entries() if e.summary}
        experiment = self.experiment
        axes = experiment.tasks, experiment.seeds, [None, *experiment.policies]
        tasks, seeds, policies = ({name: n for n, name in enumerate(axis)} for axis in axes)

        def place(each: EpisodeSummary) -> tuple[int, int, int]:
            return tasks.get(each.task, 0), seeds.get(each.seed, 0), policies.get(each.policy, 0)

        return sorted(found.values(), key=lambda each: place(each[2]))

    def _episodes(self) -> list[EpisodeResult]:
        return [
            EpisodeResult(
                **dict(summary),
                folder=(folder := folder_of(summary.task, summary.seed, summary.policy)),
                video=f"{folder}/{VIDEO}" if VIDEO in entry.files else None,
                epoch=epoch,
                node=entry.node,
                attempt=entry.attempt,
            )
            for epoch, entry, summary in self._latest()
        ]

    def _recount(self) -> None:
        history, state = self._history, EpisodesState()
        for epoch in range(1, self._checkpoint.epoch + 1):
            for entry in history.entries(epoch, EpisodeEntry):
                state.add(entry)
            if history.summary(epoch, SuccessCount) != SuccessCount(
                scored=state.scored, successes=state.successes
            ):
                raise damaged(history.epoch_path(epoch), "has totals that its episodes do not have")
        if state != EpisodesState.of(self._checkpoint, history):
            raise damaged(history.checkpoint_path, "has totals that the episodes do not add up to")

    def _check_folder(self, entry: EpisodeEntry, summary: EpisodeSummary) -> None:
        if summary.success is None and self.manifest.status != "passed":
            return  # It is to run again, and a boundary that was cut short may have replaced it.
        folder = folder_of(summary.task, summary.seed, summary.policy)
        for name, seal in entry.files.items():
            check_seal(self.directory / f"{folder}/{name}", seal)
        path = self.directory / f"{folder}/{SUMMARY}"
        if read_stored(EpisodeSummary, path) != summary:
            raise damaged(path, "is not the summary that was folded")


def _compared(row: dict[str, Any]) -> ComparedRecord:
    varying = {"node", "attempt", "epoch", "seconds", "model_seconds", "program_seconds"}
    label = Trial(row["task"], row["seed"], row["policy"]).label
    return ComparedRecord.of(f"episode {label}", row, varying)
