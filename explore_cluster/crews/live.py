"""The crews of a live run. Every change is on disk before the fleet hears of it."""

import logging
import shlex
import threading
from collections import deque
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import Future

from explore_cluster.base.files import drop_tail
from explore_cluster.base.text import count
from explore_cluster.crews.decisions import CrewChoice
from explore_cluster.crews.history import SELECTOR
from explore_cluster.crews.log import (
    CREW_LOG,
    CrewLog,
    CrewLogEntry,
    CrewLogHeader,
    append_to_crew_log,
    read_crew_log,
)
from explore_cluster.crews.roster import ChurnEvent, EventKind, Roster, Vacancy
from explore_cluster.crews.selectors import Selector
from explore_cluster.crews.watcher import ChurnWatcher
from explore_cluster.fleet.client.run_lease import RunLease
from explore_cluster.fleet.store.survey import BlockedReason, Fleet, join_command
from explore_cluster.runs.loop.crews import CrewAssignment
from explore_cluster.runs.spend.reservations import Account, LimiterChannel
from explore_cluster.runs.storage.directory import RunDirectory, write_stored
from explore_cluster.runs.tracks import Track

_ABOUT_TO_BE_CHOSEN = CrewAssignment(
    blocked_reason=BlockedReason(reason="a crew is being chosen", passing=True)
)

log = logging.getLogger(__name__)


class LiveCrews:
    """Implements `runs.loop.crews.Crews`. `selectors` are by arm, which is also a track's share."""

    def __init__(
        self,
        selectors: Mapping[str, Selector],
        seed: int,
        directory: RunDirectory,
        lease: RunLease,
        channel: LimiterChannel,
    ) -> None:
        self._selectors, self._directory = selectors, directory
        self._lease, self._channel = lease, channel
        self._watcher = ChurnWatcher(
            lease.program_name, lease.store.lease, lease.program.resources.needs()
        )
        self._accounts: dict[str, Account] = {}
        self._backlog: deque[ChurnEvent] = deque()
        self._choosing: Future[CrewChoice] | None = None
        self._unwritten: list[CrewLogEntry] = []
        stored = read_crew_log(directory)
        drop_tail(directory / CREW_LOG, stored.length if stored else 0)
        if stored:
            _keep_pins(stored, selectors)
        provenance = {arm: selector.provenance for arm, selector in selectors.items()}
        self._header: CrewLogHeader | None = CrewLogHeader(
            seed=seed, began=0, provenance=provenance
        )
        """This coordinator's header for the crew log. It is None once written."""
        self._crew_log = stored or CrewLog.headed(self._header)

    @property
    def _roster(self) -> Roster:
        return self._crew_log.history.roster

    def assign(
        self, fleet: Fleet, tracks: Sequence[Track], queues: Collection[str]
    ) -> dict[str, CrewAssignment]:
        arms = {track.plan_options.share: track for track in tracks if track.plan_options.confined}
        self._accounts |= {arm: Account(track=each.folder, arm=arm) for arm, each in arms.items()}
        # While `fleet.quiet`, nodes are still reconnecting to Redis, and none can be called dead.
        if fleet.quiet or not self._watcher.has_gathered(fleet, queues):
            return {arm: self._assignment(arm, settled=False) for arm in arms}
        self._take_over(fleet)
        self._advance(wait=False)
        if not self._choosing:
            self._observe(fleet, arms, queues)
            self._advance(wait=False)
        return {arm: self._assignment(arm, settled=not self._choosing) for arm in arms}

    def finish(self) -> None:
        self._take_over(fleet := self._lease.survey())
        self._advance(wait=True)
        t = self._time(fleet)
        self._backlog += (ChurnEvent(t, "close", arm) for arm in sorted(self._roster.open))
        self._advance(wait=True)
        history = self._crew_log.history
        # One is there already if the run has grown since it passed, and this one continues it.
        content = history.selector_file(history.events_sha256())
        write_stored(self._directory / SELECTOR, content)

    def _take_over(self, fleet: Fleet) -> None:
        """Log this coordinator's header, once. A new run's `t` starts now, with its nodes ready."""
        if self._header:
            self._crew_log.began = self._header.began = self._crew_log.began or fleet.now
            self._unwritten.append(CrewLogEntry(heading=self._header))
            self._crew_log.follow(self._unwritten[-1])
            self._header = None

    def _observe(self, fleet: Fleet, arms: Collection[str], queues: Collection[str]) -> None:
        """Queue the latest churn. Ended arms close first and new ones open last, so that an ended
        arm gets no more drops and a new one sees every node."""
        changes: list[tuple[EventKind, str]] = []
        changes += (("close", arm) for arm in sorted(self._roster.open.difference(arms)))
        changes += self._watcher.churn(fleet, self._roster, queues)
        changes += (("open", arm) for arm in arms if arm not in self._roster.open)
        self._backlog += (ChurnEvent(self._time(fleet), *change) for change in changes)

    def _time(self, fleet: Fleet) -> int:
        return max(self._roster.t, fleet.now - self._crew_log.began)  # A clock can be set back.

    def _advance(self, *, wait: bool) -> None:
        """Apply queued events and fill vacancies. Without `wait`, stop at a choice still being
        made."""
        roster = self._roster
        while (vacancy := roster.vacancy()) or self._backlog:
            if vacancy is None:
                self._note(self._backlog.popleft())
                continue
            self._choosing = self._choosing or self._begin_choosing(vacancy)
            if not (wait or self._choosing.done()):
                break
            choice, self._choosing = self._choosing.result(), None
            decision = self._crew_log.history.decide(vacancy.arm, choice)
            self._unwritten.append(CrewLogEntry(decision=decision))
            log.info("The crew of arm %s is %s.", vacancy.arm, ", ".join(choice.choice))
        if self._unwritten:
            self._lease.confirm()
            append_to_crew_log(self._directory, self._unwritten)
            self._unwritten = []

    def _note(self, event: ChurnEvent) -> None:
        if event.kind in ("kill", "drain") and (arm := self._roster.arm_of.get(event.name)):
            how = "died" if event.kind == "kill" else "has left"
            log.warning("Node %s of arm %s's crew %s.", event.name, arm, how)
        self._roster.note(event)
        self._unwritten.append(CrewLogEntry(event=event))

    def _begin_choosing(self, vacancy: Vacancy) -> Future[CrewChoice]:
        """A model is asked in a thread, so that other arms go on and the run can be cancelled."""
        selector, chosen = self._selectors[vacancy.arm], Future[CrewChoice]()
        account = self._accounts.get(vacancy.arm) or Account(arm=vacancy.arm)

        def choose() -> None:
            try:
                chosen.set_result(selector.choose(vacancy.pool, self._channel, account))
            except Exception as error:
                chosen.set_exception(error)

        if selector.provenance.backend == "model":
            threading.Thread(target=choose, daemon=True).start()
        else:
            choose()
        return chosen

    def _assignment(self, arm: str, *, settled: bool) -> CrewAssignment:
        crews = self._roster.arms[arm]
        if crews.crew:
            return CrewAssignment(crews.crew)
        if not settled:
            return _ABOUT_TO_BE_CHOSEN
        join = join_command(self._lease.store.address, self._lease.program.code)
        queues = "".join(f" --queue {shlex.quote(queue)}" for queue in sorted(self._watcher.queues))
        taken = len(self._roster.arm_of)
        reason = (
            f"arm {arm} has no crew, and spends no budget: it needs {count(crews.size, 'node')}, "
            f"and the fleet has {self._roster.free_count} that can run its work"
            f"{f', besides {taken} in other crews' if taken else ''}; "
            f"undrain one, or start one with: {join}{queues} --name NAME"
        )
        return CrewAssignment(blocked_reason=BlockedReason(reason=reason))


def _keep_pins(stored: CrewLog, selectors: Mapping[str, Selector]) -> None:
    """Pin a resumed run to the model weights that it began with, whatever is served by now."""
    for arm, (*_, latest) in stored.history.provenance.items():
        if latest.weights_digest:
            provenance = selectors[arm].provenance
            provenance.weights_digest, provenance.exploratory = latest.weights_digest, False
