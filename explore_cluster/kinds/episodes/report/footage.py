"""Episodes' videos in a report. They are inside the page, so only so many fit."""

from dataclasses import replace

from explore_cluster.base.text import count
from explore_cluster.kinds.episodes.jobs import TRACE
from explore_cluster.kinds.episodes.records import Trace
from explore_cluster.kinds.episodes.report.result import EpisodeResult
from explore_cluster.reports.html.page import Tone
from explore_cluster.reports.html.pictures import Picture, video_url
from explore_cluster.runs.storage.directory import RunDirectory, read_stored, reading

VERDICTS: dict[bool | None, tuple[str, Tone]] = {
    True: ("success", "good"),
    False: ("no success", "bad"),
    None: ("no score", "warning"),
}
_MOST_VIDEOS, _MOST_MIB = 100, 16


class Footage:
    """Gives videos until the page is full, so ask first for those that matter most."""

    def __init__(self, directory: RunDirectory) -> None:
        self.directory = directory
        self._videos_left, self._bytes_left = _MOST_VIDEOS, _MOST_MIB * 2**20

    def trace(self, episode: EpisodeResult) -> Trace:
        path = self.directory / f"{episode.folder}/{TRACE}"
        may_lack = episode.success is None or episode.policy is not None
        return Trace() if may_lack and not path.exists() else read_stored(Trace, path)

    def of(self, episode: EpisodeResult, caption: str) -> Picture:
        """The episode's last frame, which plays its video if it has one that fits."""
        note = f"{VERDICTS[episode.success][0]}, {count(episode.steps, 'tick')}"
        picture = Picture("", caption, note)
        if frames := self.trace(episode).frames:
            last = next(each for each in reversed(frames) if each.camera == frames[0].camera)
            picture = Picture.of(self.directory / f"{episode.folder}/{last.file}", caption, note)
        if not episode.video:
            return picture
        with reading(path := self.directory / episode.video):
            size = path.stat().st_size
        if not self._videos_left or size > self._bytes_left:
            return replace(picture, note=f"{note}; see {episode.video}")
        self._videos_left, self._bytes_left = self._videos_left - 1, self._bytes_left - size
        return replace(picture, video=video_url(path))
