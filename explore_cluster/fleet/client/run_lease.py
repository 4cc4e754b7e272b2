"""A coordinator's calls to Redis, under a lease on its run that outlasts outages and flushes."""

import contextlib
import io
import logging
import math
import secrets
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, TypeVar

from pydantic import BaseModel

from explore_cluster.base.errors import ExploreClusterError, InputError
from explore_cluster.base.threads import repeating_thread
from explore_cluster.fleet.client import control
from explore_cluster.fleet.protocol.messages import Coordinator
from explore_cluster.fleet.protocol.program import Program
from explore_cluster.fleet.protocol.units import FromLua, PlanOptions, Result, Unit
from explore_cluster.fleet.store import blobs
from explore_cluster.fleet.store.connection import RETRY_SECONDS, ScriptReply, Store, Unreachable
from explore_cluster.fleet.store.encoding import piece_in, results_in, submissions
from explore_cluster.fleet.store.streams import StreamReader
from explore_cluster.fleet.store.survey import FULL_REASON, Fleet, survey_fleet

_BEAT_SECONDS = 0.2
# While `read` listens for news of a pause, a cancel or a halt, the beat need not look for them.
_CALM_BEAT_SECONDS = 1.0
# One call carries at most this many, so that it never holds Redis for long.
_ENTRIES_A_CALL = 2000
# Code that needs more than this share of Redis's memory would never fit beside the rest.
_MOST_MEMORY_FOR_CODE = 0.7

log = logging.getLogger(__name__)
Value = TypeVar("Value")


class Superseded(InputError):
    """Another coordinator has the run. This one must write nothing more."""


class Halt(BaseModel):
    """A unit that stopped its run."""

    plan_label: dict[str, str | int]
    label: str
    node: str
    reason: str
    trace: str | None = None


class RunReply(ScriptReply):
    rival: Coordinator | None = None
    generation: str = ""
    quiet: bool = False
    paused: bool = False
    cancelled: bool = False
    running: int = 0
    longest_lease: int = 0
    halt: Halt | None = None
    plans: Annotated[list[str], FromLua] = []
    settled: bool = False
    dropped: bool = False
    firsts: str = ""
    size: int = 0


class RunLease:
    """Calls wait for Redis as long as it takes.

    Between tries they call `while_waiting` and, if Redis answers but is full, `while_full`.
    """

    def __init__(
        self, store: Store, program: Program, contents: Mapping[str, bytes], me: Coordinator
    ) -> None:
        self.store, self.program, self.program_name = store, program, program.digest()
        self.while_waiting: Callable[[], None] = lambda: None
        self.while_full: Callable[[], None] = lambda: None
        self.progress = b"{}"
        """What monitors are shown. The next beat carries it."""
        self.state = RunReply()
        self.reachable = True
        self.full = False
        """Whether a call is waiting for Redis to have memory."""
        self._contents, self._me = contents, me
        self.names = {"run": program.run, "owner": secrets.token_hex(8)}
        self._owners: dict[str, str] = {}
        self._openings = 0
        self._held_until = self._calm_until = self._listened = -math.inf
        self._reader, self._news_cursor = StreamReader(store, lambda: self.generation), b"0"
        self._closing = threading.Event()
        self._heart_store = Store(store.address)
        self._heart = repeating_thread(
            "Renewing the run's lease", lambda: not self._closing.wait(_BEAT_SECONDS), self._beat
        )

    @property
    def generation(self) -> tuple[int, str]:
        """Changes when Redis may have forgotten something, and plans must be submitted again."""
        return self._openings, self.state.generation

    @property
    def held(self) -> bool:
        """Whether the lease is known not to have lapsed. It does not ask Redis."""
        return time.monotonic() < self._held_until

    def acquire(self) -> None:
        """Take the run. A dead coordinator on another host keeps it until its lease ends."""
        give_up = time.monotonic() + self.store.lease * 1.2
        while (reply := self._with_retry(lambda: self._open(again=False))).rival:
            if time.monotonic() > give_up:
                raise self._superseded(reply.rival)
            time.sleep(_BEAT_SECONDS)
        self.confirm()
        self._heart.start()

    def release(self, *, clear: bool) -> None:
        """Let go of the run, and perhaps remove it from Redis. It does not wait out an outage."""
        self._closing.set()
        self._reader.close()
        if self._heart.is_alive():
            self._heart.join(1)
        if not self._heart.is_alive():
            self._heart_store.close()
        try:
            if clear:
                control.clear_run(self.store, **self.names)
            elif self.reachable:
                self.store.call("release", ScriptReply, **self.names)
        except ExploreClusterError as error:
            if clear:
                log.warning("%s. Later, run: explore-cluster clear %s", error, self.program.run)

    def confirm(self) -> RunReply:
        """Prove now that the run is ours, and refresh `state`."""
        until = time.monotonic() + self.store.lease
        reply = self._call("beat", self.progress, longest_lease=self.state.longest_lease)
        self.state, self._held_until = reply, until
        return self.state

    def cancel(self) -> None:
        """Kill the run's units, and wait up to two leases for them to stop."""
        give_up = time.monotonic() + 2 * self.store.lease
        with contextlib.suppress(ExploreClusterError):
            control.flag_run(self.store, self.program.run, "cancelled", True)
            while self.store.call("beat", RunReply, **self.names).running:
                if time.monotonic() > give_up:
                    break
                time.sleep(0.05)

    def survey(self) -> Fleet:
        fleet = self._with_retry(lambda: survey_fleet(self.store, self.state.longest_lease))
        if not (fleet.quiet or self.state.refused):
            self._owners = fleet.owners
        return fleet

    def publish(self) -> None:
        """Put the run's program and files where nodes find them. Do it in each generation."""
        self._check_code_fits()
        for path, facts in self.program.code.files.items():
            file = io.BytesIO(self._contents[path])
            for piece, content in blobs.split(facts.sha256, facts.size, file):
                self._call("store_piece", content, piece=piece)
        self._call("publish", self.program.model_dump_json().encode(), program=self.program_name)

    def submit(
        self, plan: str, plan_options: PlanOptions, units: Mapping[int, Unit], *, closed: bool
    ) -> None:
        """Queue the units, by position, that Redis does not have. A closed plan starts none."""
        for content, arguments in submissions(units, self.program.resources):
            self._call(
                "submit",
                *content,
                **arguments,
                plan=plan,
                plan_options=plan_options,
                closed=closed or None,
            )

    def confine(self, nodes: Mapping[str, Sequence[str]]) -> None:
        """Say which nodes each share's confined plans may start on. Do it in each generation."""
        allowed = {share: dict.fromkeys(names, True) for share, names in nodes.items()}
        self._call("confine", allowed=allowed)

    def attach(self, plan: str, digest: str, path: Path) -> None:
        """Put a file where the units of a submitted plan can fetch it by its SHA-256."""
        size = path.stat().st_size
        with path.open("rb") as file:
            for piece, content in blobs.split(digest, size, file):
                self._call("store_piece", content, plan=plan, piece=piece)
        self._call("store_piece", b"%d" % size, plan=plan, piece=digest)

    def read(
        self, cursors: dict[str, bytes], wait: float
    ) -> tuple[list[tuple[str, Result]], list[blobs.Piece]]:
        """The results after each plan's cursor, which is moved on, and the uploaded pieces.

        It waits briefly for the first of either. Every piece of a result's files comes with that
        result, or has been dropped before.
        """
        uploads, news = (f"xc:{kind}:{self.program.run}" for kind in ("uploads", "news"))
        streams = {f"xc:results:{plan}": cursor for plan, cursor in cursors.items()}
        streams |= {uploads: b"0", news: self._news_cursor}
        found = self._with_retry(lambda: self._reader.read(streams, 1000, wait))
        self._listened = time.monotonic()
        if entries := found.pop(news, None):
            self._news_cursor, self._calm_until = entries[-1][0], -math.inf
        results, pieces = [], [piece_in(*entry) for entry in found.pop(uploads, ())]
        for stream, entries in found.items():
            plan = stream.removeprefix("xc:results:")
            cursors[plan] = entries[-1][0]
            results += [(plan, result) for _, fields in entries for result in results_in(fields)]
        return results, pieces

    def drop_pieces(self, pieces: Iterable[blobs.Piece]) -> None:
        """Make room for more uploads. Call it once these are on disk."""
        self._call("drop_uploads", pieces={piece.entry: len(piece.body) for piece in pieces})

    def forget_results(self, plan: str, cursor: bytes, positions: Sequence[int]) -> None:
        """Remove the results up to a cursor, which are those of the units at `positions`."""
        for start in range(0, len(positions), _ENTRIES_A_CALL):
            part = list(map(str, positions[start : start + _ENTRIES_A_CALL]))
            self._call("forget_results", plan=plan, positions=part)
        # Last, so that a crash never leaves a unit that counts as finished and has no result.
        millisecond, _, sequence = cursor.decode().partition("-")
        before = f"{millisecond}-{int(sequence or 0) + 1}"
        self._call("forget_results", plan=plan, positions=[], before=before)

    def close(self, plan: str) -> bool:
        """Start no more of a plan's units. Returns whether none is running."""
        return self._call("close", plan=plan).settled

    def plans(self) -> list[str]:
        """The run's plans that Redis holds."""
        return self._call("list_plans").plans

    def drop(self, plan: str) -> bool:
        """Remove a plan. Returns False if it must be asked again later."""
        return self._call("drop", plan=plan).dropped

    def remember(self, table: str, claims: Sequence[tuple[str, str]]) -> tuple[list[bool], int]:
        """Store each (entry, value), unless the table already has that entry.

        Returns for each claim whether the stored value is its own, and then the table's size.
        """
        firsts: list[bool] = []
        for start in range(0, len(claims) or 1, _ENTRIES_A_CALL):
            part = claims[start : start + _ENTRIES_A_CALL]
            entries, values = [entry for entry, _ in part], [value for _, value in part]
            reply = self._call("remember", table=table, entries=entries, values=values)
            firsts += (mark == "1" for mark in reply.firsts)
        return firsts, reply.size

    def forget(self, table: str) -> None:
        self._call("forget_table", table=table)

    def _call(self, operation: str, /, *content: bytes, **given: object) -> RunReply:
        def attempt() -> RunReply:
            while True:
                reply = self.store.call(operation, RunReply, *content, **self.names, **given)
                if reply.refused != "missing":
                    return reply
                if (opened := self._open(again=True)).refused:
                    return opened

        waited = False  # `while_full` makes calls too, and those do not end the wait.
        while (reply := self._with_retry(attempt)).refused == "full":
            if not self.full:
                log.warning("%s. The run waits, and its budget stands still.", FULL_REASON)
            self.full = True
            self.while_waiting()
            self.while_full()
            time.sleep(RETRY_SECONDS)
            waited = True
        self.full = self.full and not waited
        if reply.rival:
            raise self._superseded(reply.rival)
        if reply.refused == "cleared":
            raise Superseded(
                f"run {self.program.run} was cleared, or finished by another coordinator, while "
                "this one was silent; to go on with this directory anyway, run the command again"
            )
        return reply

    def _open(self, *, again: bool) -> RunReply:
        self._openings += 1
        return self.store.call(
            "open",
            RunReply,
            **self.names,
            coordinator=self._me,
            program=self.program_name,
            again=again or None,
            generation=self.state.generation,
            paused=self.state.paused or None,
            owners=self._owners,
            longest_lease=self.state.longest_lease,
        )

    def _check_code_fits(self) -> None:
        size = sum(facts.size for facts in self.program.code.files.values())
        limit = self.survey().memory.limit if size > 2**20 else 0
        if 0 < limit * _MOST_MEMORY_FOR_CODE < size:
            raise ExploreClusterError(
                f"the run's files take {size / 2**20:,.0f} MiB, and would run Redis out of memory "
                f"at its maxmemory of {limit / 2**20:,.0f} MiB; raise that to twice their size"
            )

    def _with_retry(self, attempt: Callable[[], Value]) -> Value:
        value = self.store.call_with_retry(attempt, self._note_outage)
        if not self.reachable:
            log.info("Redis answers again.")
        self.reachable = True
        return value

    def _note_outage(self, error: Unreachable) -> None:
        if self.reachable:
            log.warning("%s. The run waits, and its budget stands still.", error)
        self.reachable, self._calm_until = False, -math.inf
        self.while_waiting()

    def _beat(self) -> None:
        now, known = time.monotonic(), self.state.longest_lease
        settled = not (self.state.quiet or self.state.refused)
        if settled and now < min(self._calm_until, self._listened + _BEAT_SECONDS):
            return
        self._calm_until = now + min(_CALM_BEAT_SECONDS, self.store.lease / 5)
        try:
            reply = self._heart_store.call(
                "beat", RunReply, self.progress, **self.names, longest_lease=known
            )
        except Unreachable:
            self._calm_until = -math.inf
            return
        if reply.refused:
            self.state = self.state.model_copy(update={"refused": reply.refused})
        else:
            self.state, self._held_until = reply, now + self.store.lease

    def _superseded(self, rival: Coordinator) -> Superseded:
        return Superseded(
            f"run {self.program.run} belongs to another coordinator, pid {rival.pid} on "
            f"{rival.host}, which works on a copy of this directory; stop one of the two"
        )
