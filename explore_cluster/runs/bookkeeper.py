"""The one place where a run's calls are checked against its caps, and journalled."""

import contextlib
import logging
import threading
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from explore_cluster.errors import ExploreClusterError
from explore_cluster.files import drop_tail
from explore_cluster.fleet.mail import Sender
from explore_cluster.runs import books
from explore_cluster.runs.clock import Clock
from explore_cluster.runs.directory import RunDirectory
from explore_cluster.runs.journal import JOURNAL, Change, Entry, append_to_journal, read_journal
from explore_cluster.runs.manifest import Manifest, now
from explore_cluster.runs.reserving import Account, Answer, Closing, Reservation
from explore_cluster.runs.spend import Caps, Spend

_NO_CAPS = Caps()

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Obstacle:
    track: str | None
    """Whose cap it is. None stands for the run."""
    cap: str
    passing: bool = False
    """An open call may yet make room."""

    def __str__(self) -> str:
        return f"{'the run' if self.track is None else self.track} reached its cap, {self.cap}"


class Bookkeeper:
    """Any thread may use it. To the coordinator's own callers of models it is a `Line`."""

    def __init__(
        self,
        directory: RunDirectory,
        counted: int,
        caps: Caps,
        track_caps: Mapping[str, Caps],
        clock: Clock,
    ) -> None:
        """Take over the journal, of which the manifest has `counted` so many entries."""
        self._caps, self._track_caps, self._clock = caps, track_caps, clock
        self._books, self._path = books.Books(), directory / JOURNAL
        drop_tail(self._path, read_journal(self._path, counted, self._books.fold))
        self._turn = threading.Condition()
        self._unwritten: list[Entry] = []
        self._waiting: dict[str, tuple[Reservation, Sender | None]] = {}
        self._answers: dict[Sender | None, dict[str, Answer]] = {}
        self._reached: dict[str | None, _Obstacle] = {}
        self._spend, self._summed = self._books.spend(), self._books.count
        self._granting = True
        self._failure: BaseException | None = None
        self.lasting_refusal: str | None = None
        """What a provider said when it refused a unit's key or account. The run must then fail."""
        self._inherited = set(self._books.open)
        """Attempts that an earlier coordinator granted. Their refusals may have been mended."""
        with self._writing():
            self._abandon([None])  # The last coordinator's own calls died with it.
        for wanted in self._books.denied.values():
            if (obstacle := self._obstacle(wanted)) and not obstacle.passing:
                self._reached[obstacle.track] = obstacle

    def ask(self, question: bytes) -> bytes:
        wanted = Reservation.model_validate_json(question)
        with self._writing():
            self._enqueue(wanted, None)
        with self._turn:
            while (answer := self._answers.get(None, {}).pop(wanted.attempt, None)) is None:
                self.check()
                self._turn.wait()
            self.check()
        return answer.model_dump_json().encode()

    def tell(self, news: bytes) -> None:
        with self._writing():
            self._close(Closing.model_validate_json(news))

    def serve(
        self,
        wanted: Collection[tuple[Reservation, Sender]],
        closings: Collection[Closing],
        ended: Collection[Sender],
    ) -> dict[str, Answer]:
        """Take what units have sent, any of it perhaps again. Returns the answers now due."""
        with self._turn:
            with self._writing():
                for each in closings:
                    self._close(each)
                for reservation, grant in wanted:
                    self._enqueue(reservation, grant)
                self._abandon(ended)
            due = [self._answers.pop(grant) for grant in list(self._answers) if grant]
        return {attempt: answer for answers in due for attempt, answer in answers.items()}

    def grants(self) -> set[Sender]:
        """Those that hold a reservation, or wait for one."""
        with self._turn:
            holding = {hold.grant for hold in self._books.open.values()}
            waiting = {grant for _, grant in self._waiting.values()}
        return {grant for grant in holding | waiting if grant}

    def count_cells(self, name: str, account: Account, cells: int) -> None:
        """Journal scoring cells. The same `name` counts once, across resumes too."""
        change = Change(scoring_cells=cells)
        with self._writing():
            self._enter(
                Entry(id=f"{name}:count", step="count", at=now(), account=account, change=change)
            )

    def exhausted(self, track: str | None = None) -> str | None:
        """The cap that has stopped the run, or else this track, if one has."""
        for whose in (None, track):
            if obstacle := self._reached.get(whose) or self._out_of_time(whose):
                return str(obstacle)
        return None

    def is_out_of_time(self, track: str) -> bool:
        return bool(self._out_of_time(None) or self._out_of_time(track))

    def spend(self) -> Spend:
        """As of the last entry on disk."""
        with self._turn:
            if self._summed != self._books.count and not self._unwritten:
                self._spend, self._summed = self._books.spend(), self._books.count
            return self._spend

    def stamped(self, manifest: Manifest) -> Manifest:
        """The manifest with the journal folded into it."""
        with self._turn:
            if self._unwritten or manifest.journal_entries == self._books.count:
                return manifest
            return self._books.stamp(manifest)

    def check(self) -> None:
        """Raise what has stopped the bookkeeper, if anything has."""
        if self._failure:
            raise self._failure

    def stop(self, failure: BaseException) -> None:
        """Grant and write nothing more. Callers that wait get `failure`."""
        with self._turn:
            self._failure = self._failure or failure
            self._turn.notify_all()

    def grant_no_more(self) -> None:
        """The run is ending. Calls may still settle."""
        self._granting = False

    def close(self, *, for_good: bool) -> None:
        """A unit's open call is left for a resume to hear of, unless there will be none."""
        with self._turn:
            self.grant_no_more()
            try:
                if not self._failure:
                    with self._writing():
                        self._abandon({None, *(self.grants() if for_good else ())})
            finally:
                self.stop(ExploreClusterError("the run has ended, so no model is called"))

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        """After the changes inside, decide what waits. Nobody sees an answer before the sync."""
        with self._turn:
            self.check()
            try:
                yield
                self._admit()
                if self._unwritten:
                    append_to_journal(self._path, self._unwritten)
                    self._unwritten = []
            except BaseException as error:
                # The books may now be ahead of the disk, and only a resume can mend that.
                self.stop(error)
                raise
            self._turn.notify_all()

    def _enqueue(self, wanted: Reservation, grant: Sender | None) -> None:
        if f"{wanted.attempt}:reserve" in self._books.ids:  # It asked again before it heard.
            self._answer(wanted, grant, Answer())
        else:
            self._waiting.setdefault(wanted.attempt, (wanted, grant))

    def _admit(self) -> None:
        """First come, first served under each cap, so that small calls starve no large one."""
        blocked: set[str | None] = set()
        for wanted, grant in list(self._waiting.values()):
            if None in blocked or not self._granting:
                break
            if wanted.account.track in blocked:
                continue
            obstacle = self._obstacle(wanted)
            if obstacle and obstacle.passing:
                blocked.add(obstacle.track)
                continue
            del self._waiting[wanted.attempt]
            if obstacle is None:
                self._enter(books.reserving(wanted, self._books.padded(wanted), grant))
            elif obstacle.track not in self._reached:
                self._enter(books.denying(wanted))
                self._reached[obstacle.track] = obstacle
                log.warning("Stopping, as %s.", obstacle)
            self._answer(wanted, grant, Answer(refusal=obstacle and str(obstacle)))

    def _obstacle(self, wanted: Reservation) -> _Obstacle | None:
        track, wanted = wanted.account.track, self._books.padded(wanted)
        own = self._books.tracks.get(track) or books.Tally()
        for whose, tally in [(track, own), (None, self._books.run)]:
            if late := self._out_of_time(whose):
                return late
            if cap := tally.cap_in_the_way(self._caps_of(whose), wanted):
                return _Obstacle(whose, cap, passing=tally.total.open_calls > 0)
        return None

    def _out_of_time(self, track: str | None) -> _Obstacle | None:
        minutes = self._caps_of(track).max_minutes
        if minutes is None:
            return None
        seconds = self._clock.reading()[0] if track is None else self._clock.seconds(track)
        return _Obstacle(track, f"max_minutes = {minutes:g}") if seconds >= minutes * 60 else None

    def _caps_of(self, track: str | None) -> Caps:
        return self._caps if track is None else self._track_caps.get(track, _NO_CAPS)

    def _answer(self, wanted: Reservation, grant: Sender | None, answer: Answer) -> None:
        self._answers.setdefault(grant, {})[wanted.attempt] = answer

    def _close(self, how: Closing) -> None:
        if (hold := self._books.open.get(how.attempt)) is None:
            return
        if how.lasting_refusal and hold.grant and how.attempt not in self._inherited:
            self.grant_no_more()
            self.lasting_refusal = self.lasting_refusal or how.lasting_refusal
        model = hold.asked.model
        warned = model in self._books.excess
        self._enter(books.closing(hold, how))
        if model in self._books.excess and not warned:
            log.warning(
                "A call to models.%s used more than its worst case, so later ones reserve more. "
                "Check its prices, extra_input_tokens and max_image_tokens.",
                model,
            )

    def _abandon(self, grants: Collection[Sender | None]) -> None:
        if not grants:
            return
        self._waiting = {a: each for a, each in self._waiting.items() if each[1] not in grants}
        for attempt, hold in list(self._books.open.items()):
            if hold.grant in grants:
                self._close(Closing(attempt=attempt, ending="lost"))

    def _enter(self, entry: Entry) -> None:
        if entry.id not in self._books.ids:
            entry.number = self._books.count + 1
            self._books.fold(entry)
            self._unwritten.append(entry)
