"""The adaptive planner: it spends units where novelty has lately been found. It is pure.

Two choices make a draw. A family is picked by its weight (see `yields`), above a floor that serves
every family in turn. Within it, a source (a seed or an archived follow-up) is picked with a bias to
the least tried and the smallest. Only `learn` changes the state, so a plan depends on a checkpoint
and nothing else.
"""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from explore_cluster.kinds.arms.items import Item
from explore_cluster.kinds.arms.planners.archive import Archive
from explore_cluster.kinds.arms.planners.yields import Yield, weigh
from explore_cluster.kinds.arms.records import Record

# One unit in this many goes to the family that has waited longest. A lower value notices sooner
# when a family starts to yield novelty, and a higher one wastes less on families that yield none.
FLOOR_PERIOD = 6
# The share of a seed's tries that still counts a round later. They fade so that a seed is tried
# again even if another in its family yields more.
_SEED_MEMORY = 0.95
# The same share for the misses of a family's follow-ups, and how many tries each miss adds to every
# follow-up of the family.
_MISS_MEMORY, _TRIES_A_MISS = 0.85, 0.5

Key = TypeVar("Key")


@dataclass(frozen=True, slots=True)
class Draw:
    """The planner's choice of one source: a seed item or an archived follow-up."""

    source: str
    """Blank for a variant or a refused item, which the planner did not choose."""
    family: str
    follow_up: bool = False


@dataclass(slots=True)
class FamilyState:
    recent: Yield = field(default_factory=Yield)
    last_draw: int = 0
    """The value of `Adaptive.draw_count` when the family was last drawn."""
    misses: float = 0
    """Follow-ups that found nothing, since the last that did."""


@dataclass(slots=True)
class Adaptive:
    """The adaptive planner's state, which is kept in the checkpoint."""

    draw_count: int = 0
    families: dict[str, FamilyState] = field(default_factory=dict)
    archive: Archive = field(default_factory=Archive)
    tries: dict[str, float] = field(default_factory=dict)
    """How often each source was drawn. Novelty halves the count, but never to that of an untried
    source."""

    def draw(
        self, seeds: Sequence[Item], count: int, pending: Sequence[Draw]
    ) -> list[tuple[Draw, Item]]:
        """Choose `count` items. `pending` are earlier draws whose results are not known yet."""
        pending = [draw for draw in pending if draw.source]
        listed, taken = seed_sources(seeds), Counter(pending)
        sources = defaultdict(list)
        for draw in (*listed, *(draw for draw in self._follow_ups() if draw not in taken)):
            sources[draw.family].append(draw)
        seed_counts = Counter(draw.family for draw in listed)
        sizes = {family: seed_counts[family] or 1 for family in sources}
        drawn, costs = [], self.archive.costs()
        for family, share in self._shares(sizes, count, pending).items():
            weights = {
                draw: (self._load(draw, costs.get(draw.source, 1)) + taken[draw]) ** -2
                for draw in sources[family]
            }
            drawn += _apportion(weights, share, Counter())
        return [(draw, listed.get(draw) or self.archive.item(draw.source)) for draw in drawn]

    def learn(
        self, epoch: int, results: Iterable[tuple[Draw, Sequence[Record]]], archive_size: int
    ) -> None:
        """Update the state from one epoch, whose records the ledger has already credited."""
        results = list(results)
        self._fade(rounds=min(1, len(results) / max(1, len(self.families))))
        for draw, records in results:
            self.draw_count += bool(draw.source)
            if draw.source and records[0].execution_status != "skipped":
                self._note(epoch, draw, records)
            for record in records:
                self.archive.add_offers_of(record)
        self.archive.trim(archive_size, self.tries)

    def forget_all_but(self, seeds: Iterable[Draw]) -> None:
        """Drop what is known of sources and families that are neither listed nor archived."""
        living = [*seeds, *self._follow_ups()]
        sources, families = {draw.source for draw in living}, {draw.family for draw in living}
        self.tries = {name: tries for name, tries in self.tries.items() if name in sources}
        self.families = {name: each for name, each in self.families.items() if name in families}

    def _follow_ups(self) -> list[Draw]:
        """Newest first, so that they win ties: they have usually got furthest."""
        kept = self.archive.follow_ups
        return [Draw(name, kept[name].family, follow_up=True) for name in reversed(kept)]

    def _shares(
        self, sizes: Mapping[str, int], count: int, pending: Sequence[Draw]
    ) -> Counter[str]:
        """Units for each family. With equal weights they follow `sizes`, as in a sweep."""
        last = {name: each.last_draw for name, each in self.families.items()}
        last |= {draw.family: place for place, draw in enumerate(pending, self.draw_count + 1)}
        now = self.draw_count + len(pending)
        new = [name for name in sizes if name not in last]
        waiting = sorted((name for name in sizes if name in last), key=last.__getitem__)
        floor = (now + count) // FLOOR_PERIOD - now // FLOOR_PERIOD
        overdue = [name for name in waiting[:floor] if now - last[name] >= len(sizes) - 1]
        shares = Counter([*overdue, *new][:count])
        names = new + waiting
        merits = weigh([self.families.get(name, FamilyState()).recent for name in names])
        weights = {name: sizes[name] * merit for name, merit in zip(names, merits, strict=True)}
        return shares + Counter(_apportion(weights, count - shares.total(), shares))

    def _load(self, draw: Draw, cost: float) -> float:
        """The cost of a source's tries, with the next one. Follow-ups add their family's misses, or
        useless ones would crowd out seeds."""
        family = self.families.get(draw.family)
        shared = _TRIES_A_MISS * family.misses if family and draw.follow_up else 0
        return (1 + self.tries.get(draw.source, 0)) * cost + shared

    def _note(self, epoch: int, draw: Draw, records: Sequence[Record]) -> None:
        novelty = max(0, sum(record.novel_value for record in records))
        # A measured duration would make plans depend on the machine.
        reported = [record.duration_minutes for record in records if record.duration_reported]
        family = self.families.setdefault(draw.family, FamilyState())
        family.recent.add(epoch, novelty, sum(reported) if reported else None)
        family.last_draw = self.draw_count
        if draw.follow_up:
            family.misses = 0 if novelty else family.misses + 1
        tries = self.tries.get(draw.source, 0)
        self.tries[draw.source] = (tries + 0.5) / 2 if novelty else tries + 1

    def _fade(self, rounds: float) -> None:
        """Discount old statistics. A round is as many units as there are families."""
        for family in self.families.values():
            family.recent.fade(rounds)
            family.misses *= _MISS_MEMORY**rounds
        for seed in self.tries.keys() - self.archive.follow_ups.keys():
            self.tries[seed] *= _SEED_MEMORY**rounds


def seed_sources(seeds: Sequence[Item]) -> Mapping[Draw, Item]:
    """Each seed under a name that no other seed or follow-up has, and that lasts across epochs."""
    repeats: Counter[str] = Counter()
    sources = {}
    for seed in seeds:
        name = seed.identity.item_id
        repeats[name] += 1
        sources[Draw(f"{repeats[name]}:{name}", seed.identity.family)] = seed
    return sources


def _apportion(weights: Mapping[Key, float], count: int, held: Counter[Key]) -> list[Key]:
    """Pick `count` keys, with repeats, so that `held` plus the picks follow `weights`
    (Sainte-Laguë)."""
    queue = [((held[key] + 0.5) / weights[key], place, key) for place, key in enumerate(weights)]
    heapq.heapify(queue)
    picked = []
    for _ in range(count if queue else 0):
        turn, place, key = queue[0]
        picked.append(key)
        heapq.heapreplace(queue, (turn + 1 / weights[key], place, key))
    return picked
