"""A journal's totals, the entries that change them, and whether a reservation fits. No I/O."""

from collections import defaultdict
from dataclasses import dataclass
from decimal import Decimal

from explore_cluster.fleet.protocol.units import Sender
from explore_cluster.runs.caps import ArmSpend, CallKind, Caps, Figures, Spend
from explore_cluster.runs.spend.journal import JournalEntry, SpendChange
from explore_cluster.runs.spend.reservations import Reservation, Settlement
from explore_cluster.runs.storage.manifest import Manifest


@dataclass(frozen=True)
class OpenReservation:
    """A reservation that was granted and is not yet settled."""

    asked: Reservation
    held: SpendChange
    grant: Sender | None


class AccountTotals:
    """The sums of a run, an arm or a track."""

    def __init__(self) -> None:
        self.total = SpendChange()
        self.by_kind: defaultdict[CallKind, SpendChange] = defaultdict(SpendChange)

    def add(self, entry: JournalEntry) -> None:
        self.total.add(entry.change)
        if entry.kind:
            self.by_kind[entry.kind].add(entry.change)

    def figures(self) -> ArmSpend:
        by_kind = {kind: Figures(**part.model_dump()) for kind, part in self.by_kind.items()}
        return ArmSpend(**self.total.model_dump(), by_kind=by_kind)

    def cap_in_the_way(self, caps: Caps, wanted: Reservation) -> str | None:
        """The first cap that the reservation would exceed, as `name = value`, if there is one."""
        used, kind = self.total, wanted.kind
        of_kind = self.by_kind.get(kind) or SpendChange()
        unpriced = used.unpriced_calls
        if caps.max_unpriced_calls or wanted.cost_usd is None:
            unpriced += used.open_calls + 1
        price = Decimal("Infinity") if wanted.cost_usd is None else wanted.cost_usd
        worst: list[tuple[str, float | None, Decimal | int]] = [
            ("max_cost_usd", caps.max_cost_usd, used.cost_usd + used.reserved_usd + price),
            (
                "max_tokens",
                caps.max_tokens,
                used.tokens.total + used.reserved_tokens + wanted.tokens,
            ),
            ("max_calls", caps.max_calls, used.calls + used.open_calls + 1),
            (
                f"max_calls_by_kind.{kind}",
                caps.max_calls_by_kind.get(kind),
                of_kind.calls + of_kind.open_calls + 1,
            ),
            ("max_unpriced_calls", caps.max_unpriced_calls, unpriced),
        ]
        for name, cap, amount in worst:
            if cap is not None and amount > Decimal(str(cap)):
                return f"{name} = {cap}"
        return None


class SpendTotals:
    """Everything that is worked out from a journal, one entry at a time."""

    def __init__(self) -> None:
        self.count = 0
        self.ids: set[str] = set()
        self.run = AccountTotals()
        self.arms: defaultdict[str, AccountTotals] = defaultdict(AccountTotals)
        self.tracks: defaultdict[str, AccountTotals] = defaultdict(AccountTotals)
        self.open: dict[str, OpenReservation] = {}
        """The open reservations, by attempt id."""
        self.excess: dict[str, tuple[int, Decimal]] = {}
        """For each model, the most tokens and dollars by which a call has passed its worst case."""
        self.denied: dict[str, Reservation] = {}
        """For each track, the last reservation that a cap denied."""

    def fold(self, entry: JournalEntry) -> None:
        self.count += 1
        self.ids.add(entry.id)
        self.run.add(entry)
        self.tracks[entry.account.track].add(entry)
        if entry.account.arm is not None:
            self.arms[entry.account.arm].add(entry)
        if entry.reservation and entry.step == "reserve":
            self.open[entry.reservation.attempt] = OpenReservation(
                entry.reservation, entry.change, entry.grant
            )
        elif entry.reservation:
            self.denied[entry.account.track] = entry.reservation
        elif entry.attempt in self.open:
            self._note_excess(self.open.pop(entry.attempt).asked, entry.change)

    def padded(self, wanted: Reservation) -> Reservation:
        """The reservation plus the most by which a call to its model has exceeded a worst case."""
        if wanted.model not in self.excess:
            return wanted
        tokens, cost = self.excess[wanted.model]
        dearer = None if wanted.cost_usd is None else wanted.cost_usd + cost
        return wanted.model_copy(update={"tokens": wanted.tokens + tokens, "cost_usd": dearer})

    def spend(self) -> Spend:
        by_arm = {arm: account.figures() for arm, account in self.arms.items()}
        return Spend(**dict(self.run.figures()), by_arm=by_arm)

    def stamp(self, manifest: Manifest) -> Manifest:
        """The manifest with these sums in it."""
        by_track = {track: account.figures() for track, account in self.tracks.items()}
        sums = {"spend": self.spend(), "spend_by_track": by_track, "journal_entries": self.count}
        return manifest.model_copy(update=sums)

    def _note_excess(self, asked: Reservation, used: SpendChange) -> None:
        tokens, cost = self.excess.get(asked.model, (0, Decimal(0)))
        tokens = max(tokens, used.tokens.total - asked.tokens)
        if asked.cost_usd is not None:
            cost = max(cost, used.cost_usd - asked.cost_usd)
        if tokens or cost:
            self.excess[asked.model] = tokens, cost


def reserving(wanted: Reservation, padded: Reservation, grant: Sender | None) -> JournalEntry:
    change = SpendChange(
        open_calls=1, reserved_tokens=padded.tokens, reserved_usd=padded.cost_usd or Decimal(0)
    )
    return JournalEntry.about(wanted, "reserve", change, reservation=wanted, grant=grant)


def denying(wanted: Reservation) -> JournalEntry:
    return JournalEntry.about(wanted, "deny", SpendChange(), reservation=wanted)


def settling(hold: OpenReservation, settlement: Settlement) -> JournalEntry:
    """The entry that settles a reservation. Tokens and dollars stay reserved unless their true
    amount is known."""
    free = settlement.ending in ("refused", "scripted")
    change = SpendChange(open_calls=-1, calls=1)
    change.refused_calls = int(settlement.ending == "refused")
    change.scripted_calls = int(settlement.ending == "scripted")
    if free or settlement.tokens:
        change.tokens = settlement.tokens or change.tokens
        change.reserved_tokens = -hold.held.reserved_tokens
    if free or settlement.cost_usd is not None:
        change.cost_usd = settlement.cost_usd or Decimal(0)
        change.reserved_usd -= hold.held.reserved_usd
    else:
        change.unpriced_calls = 1
    step = "abandon" if settlement.ending == "lost" else "settle"
    return JournalEntry.about(
        hold.asked, step, change, attempt=settlement.attempt, response_id=settlement.response_id
    )
