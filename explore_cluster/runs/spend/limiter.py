"""The one place where a run's calls are checked against its caps, and journalled."""

import contextlib
import logging
import threading
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from explore_cluster.base.errors import ExploreClusterError
from explore_cluster.base.files import drop_tail
from explore_cluster.fleet.protocol.units import Sender
from explore_cluster.runs.caps import Caps, Spend
from explore_cluster.runs.clock import Clock
from explore_cluster.runs.spend import totals
from explore_cluster.runs.spend.journal import (
    JOURNAL,
    JournalEntry,
    SpendChange,
    append_to_journal,
    read_journal,
)
from explore_cluster.runs.spend.pacing import Pacer
from explore_cluster.runs.spend.reservations import Account, LimiterAnswer, Reservation, Settlement
from explore_cluster.runs.storage.directory import RunDirectory
from explore_cluster.runs.storage.manifest import Manifest, now

_NO_CAPS = Caps()
_PACING_SECONDS = 0.05

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Obstacle:
    """A cap that a reservation does not fit."""

    track: str | None
    """Whose cap it is. None stands for the run."""
    cap: str
    passing: bool = False
    """Whether the obstacle is temporary: an open call may cost less than it reserved."""

    def __str__(self) -> str:
        return f"{'the run' if self.track is None else self.track} reached its cap, {self.cap}"


class SpendLimiter:
    """Grants or denies reservations, and journals them. Any thread may use it.

    It is also the `LimiterChannel` for calls that the coordinator itself makes to models.
    """

    def __init__(
        self,
        directory: RunDirectory,
        counted: int,
        caps: Caps,
        track_caps: Mapping[str, Caps],
        clock: Clock,
    ) -> None:
        """Take over the journal. `counted` is how many of its entries the manifest has counted."""
        self._caps, self._track_caps, self._clock = caps, track_caps, clock
        self._totals, self._directory, path = totals.SpendTotals(), directory, directory / JOURNAL
        drop_tail(path, read_journal(path, counted, self._totals.fold))
        self._condition = threading.Condition()
        self._unwritten: list[JournalEntry] = []
        self._waiting: dict[str, tuple[Reservation, Sender | None]] = {}
        self._answers: dict[Sender | None, dict[str, LimiterAnswer]] = {}
        self._reached: dict[str | None, _Obstacle] = {}
        self._spend, self._summed = self._totals.spend(), self._totals.count
        self._pacers = defaultdict[str, Pacer](Pacer)
        self._granting = True
        self._failure: BaseException | None = None
        self.lasting_refusal: str | None = None
        """What a provider said when it refused a unit's key or account. The run must then fail."""
        self._inherited = set(self._totals.open)
        """Attempts that an earlier coordinator granted. A lasting refusal of one of these does not
        fail the run, as the user may have fixed its cause before resuming."""
        with self._writing():
            self._abandon([None])  # The last coordinator's own calls died with it.
        for wanted in self._totals.denied.values():
            if (obstacle := self._obstacle(wanted)) and not obstacle.passing:
                self._reached[obstacle.track] = obstacle

    def ask(self, question: bytes) -> bytes:
        wanted = Reservation.model_validate_json(question)
        with self._writing():
            self._enqueue(wanted, None)
        with self._condition:
            while (answer := self._answers.get(None, {}).pop(wanted.attempt, None)) is None:
                self.check()
                if not self._condition.wait(_PACING_SECONDS if self._pacers else None):
                    with self._writing():  # Time alone can make room under a rate.
                        pass
            self.check()
        return answer.model_dump_json().encode()

    def tell(self, news: bytes) -> None:
        with self._writing():
            self._close(Settlement.model_validate_json(news))

    def serve(
        self,
        wanted: Collection[tuple[Reservation, Sender]],
        settlements: Collection[Settlement],
        ended: Collection[Sender],
    ) -> dict[str, LimiterAnswer]:
        """Handle units' reservations and settlements, which may be repeats, and abandon the calls
        of the grants that have `ended`. Returns the answers that are now due, by attempt."""
        with self._condition:
            with self._writing():
                for each in settlements:
                    self._close(each)
                for reservation, grant in wanted:
                    self._enqueue(reservation, grant)
                self._abandon(ended)
            due = [self._answers.pop(grant) for grant in list(self._answers) if grant]
        return {attempt: answer for answers in due for attempt, answer in answers.items()}

    def grants(self) -> set[Sender]:
        """The grants of the units that hold a reservation, or wait for one."""
        with self._condition:
            holding = {hold.grant for hold in self._totals.open.values()}
            waiting = {grant for _, grant in self._waiting.values()}
        return {grant for grant in holding | waiting if grant}

    def count_cells(self, name: str, account: Account, cells: int) -> None:
        """Journal scoring cells. The same `name` counts once, across resumes too."""
        change = SpendChange(scoring_cells=cells)
        with self._writing():
            self._enter(
                JournalEntry(
                    id=f"{name}:count", step="count", at=now(), account=account, change=change
                )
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
        """The run's spend, as of the last entry on disk."""
        with self._condition:
            if self._summed != self._totals.count and not self._unwritten:
                self._spend, self._summed = self._totals.spend(), self._totals.count
            return self._spend

    def stamped(self, manifest: Manifest) -> Manifest:
        """A copy of the manifest with the journal's totals, or the same one if it is up to date."""
        with self._condition:
            if self._unwritten or manifest.journal_entries == self._totals.count:
                return manifest
            return self._totals.stamp(manifest)

    def check(self) -> None:
        """Raise what has stopped the limiter, if anything has."""
        if self._failure:
            raise self._failure

    def stop(self, failure: BaseException) -> None:
        """Grant and write nothing more. Callers that wait get `failure`."""
        with self._condition:
            self._failure = self._failure or failure
            self._condition.notify_all()

    def grant_no_more(self) -> None:
        """The run is ending. Calls may still settle."""
        self._granting = False

    def close(self, *, for_good: bool) -> None:
        """Stop the limiter, and count the coordinator's open calls as lost.

        Units' open calls are left for a resume to settle, unless the run has ended `for_good`.
        """
        with self._condition:
            self.grant_no_more()
            try:
                if not self._failure:
                    with self._writing():
                        self._abandon({None, *(self.grants() if for_good else ())})
            finally:
                self.stop(ExploreClusterError("the run has ended, so no model is called"))

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        """Hold the lock during changes, then decide the waiting reservations and write the journal.

        No caller sees an answer before its entry is on disk.
        """
        with self._condition:
            self.check()
            try:
                yield
                self._admit()
                if self._unwritten:
                    append_to_journal(self._directory / JOURNAL, self._unwritten)
                    self._unwritten = []
            except BaseException as error:
                # The totals in memory may now be ahead of the disk, and only a resume can mend
                # that.
                self.stop(error)
                raise
            self._condition.notify_all()

    def _enqueue(self, wanted: Reservation, grant: Sender | None) -> None:
        if f"{wanted.attempt}:reserve" in self._totals.ids:  # A repeat of a granted request.
            self._answer(wanted, grant, LimiterAnswer())
        else:
            self._waiting.setdefault(wanted.attempt, (wanted, grant))

    def _admit(self) -> None:
        """Grant or deny waiting reservations in order under each cap and rate, so none starves."""
        paced: set[str] = set()
        blocked: set[str | None] = set()
        for wanted, grant in list(self._waiting.values()):
            if None in blocked or not self._granting:
                break
            if wanted.account.track in blocked or wanted.model in paced:
                continue
            obstacle = self._obstacle(wanted)
            if obstacle and obstacle.passing:
                blocked.add(obstacle.track)
                continue
            if obstacle is None and not self._fits_rates(wanted):
                paced.add(wanted.model)
                continue
            del self._waiting[wanted.attempt]
            if obstacle is None:
                self._enter(totals.reserving(wanted, self._totals.padded(wanted), grant))
            elif obstacle.track not in self._reached:
                self._enter(totals.denying(wanted))
                self._reached[obstacle.track] = obstacle
                log.warning("Stopping, as %s.", obstacle)
            self._answer(wanted, grant, LimiterAnswer(refusal=obstacle and str(obstacle)))

    def _fits_rates(self, wanted: Reservation) -> bool:
        if wanted.requests_per_minute or wanted.tokens_per_minute:
            return self._pacers[wanted.model].try_start(wanted, time.monotonic())
        return True

    def _obstacle(self, wanted: Reservation) -> _Obstacle | None:
        track, wanted = wanted.account.track, self._totals.padded(wanted)
        own = self._totals.tracks.get(track) or totals.AccountTotals()
        for whose, account in [(track, own), (None, self._totals.run)]:
            if late := self._out_of_time(whose):
                return late
            if cap := account.cap_in_the_way(self._caps_of(whose), wanted):
                return _Obstacle(whose, cap, passing=account.total.open_calls > 0)
        return None

    def _out_of_time(self, track: str | None) -> _Obstacle | None:
        minutes = self._caps_of(track).max_minutes
        if minutes is None:
            return None
        seconds = self._clock.reading()[0] if track is None else self._clock.seconds(track)
        return _Obstacle(track, f"max_minutes = {minutes:g}") if seconds >= minutes * 60 else None

    def _caps_of(self, track: str | None) -> Caps:
        return self._caps if track is None else self._track_caps.get(track, _NO_CAPS)

    def _answer(self, wanted: Reservation, grant: Sender | None, answer: LimiterAnswer) -> None:
        self._answers.setdefault(grant, {})[wanted.attempt] = answer

    def _close(self, settlement: Settlement) -> None:
        if (hold := self._totals.open.get(settlement.attempt)) is None:
            return
        if settlement.lasting_refusal and hold.grant and settlement.attempt not in self._inherited:
            self.grant_no_more()
            self.lasting_refusal = self.lasting_refusal or settlement.lasting_refusal
        model = hold.asked.model
        if model in self._pacers:
            self._pacers[model].settle(settlement)
        warned = model in self._totals.excess
        self._enter(totals.settling(hold, settlement))
        if model in self._totals.excess and not warned:
            log.warning(
                "A call to models.%s used more than its worst case, so later ones reserve more. "
                "Check its prices, extra_input_tokens and max_image_tokens.",
                model,
            )

    def _abandon(self, grants: Collection[Sender | None]) -> None:
        if not grants:
            return
        self._waiting = {a: each for a, each in self._waiting.items() if each[1] not in grants}
        for attempt, hold in list(self._totals.open.items()):
            if hold.grant in grants:
                self._close(Settlement(attempt=attempt, ending="lost"))

    def _enter(self, entry: JournalEntry) -> None:
        if entry.id not in self._totals.ids:
            entry.number = self._totals.count + 1
            self._totals.fold(entry)
            self._unwritten.append(entry)
