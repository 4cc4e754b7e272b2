"""The archive of follow-up items that the adaptive planner can draw. It has a size limit."""

import hashlib
import json
import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from statistics import median

from explore_cluster.kinds.arms.items import Fields, Item
from explore_cluster.kinds.arms.records import Record

_MOST_CHARACTERS = 16 * 2**20
# A unit has a cost of its own, so below this many characters no item counts as smaller.
_LEAST_SIZE = 32
# How many of a family's newest follow-ups set its usual size.
_NEWEST = 16
# The most that size multiplies or divides a cost by, so that no follow-up starves.
_MOST_COST = 4


@dataclass(slots=True)
class FollowUp:
    family: str
    item: str
    """JSON, so that a checkpoint need not validate it."""
    size: int = 0
    """Characters of JSON, as the adapter offered it. It is 0 if a checkpoint did not say."""


@dataclass(slots=True)
class Archive:
    follow_ups: dict[str, FollowUp] = field(default_factory=dict)
    """By a digest of the item, oldest first."""

    def add(self, item: Fields, family: str) -> None:
        """Keep an item once. It is of `family`, unless it names another."""
        fields: Fields = {"family": family} | item
        name = hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()[:16]
        fields.setdefault("item_id", f"follow-up:{name}")
        size = max(len(json.dumps(item)), _LEAST_SIZE)
        follow_up = FollowUp(Item.read(fields).identity.family, json.dumps(fields), size)
        self.follow_ups.setdefault(name, follow_up)

    def add_offers_of(self, record: Record) -> None:
        """Keep its follow-ups, if it was novel."""
        for item in (record.follow_ups or ()) if record.novel_value > 0 else ():
            self.add(item, record.family)

    def item(self, name: str) -> Item:
        return Item.read(json.loads(self.follow_ups[name].item))

    def costs(self) -> dict[str, float]:
        """What a try of each follow-up counts for: the square of its size, against that of its
        family's newest.

        A small item tends to run faster, and a change to it is likelier to touch what made it
        novel. But items may have to grow to get further. So the newest set the standard, and the
        very newest costs no more than any other.
        """
        families: defaultdict[str, dict[str, int]] = defaultdict(dict)
        for name, each in self.follow_ups.items():
            if each.size:
                families[each.family][name] = each.size
        costs = dict.fromkeys(self.follow_ups, 1.0)
        for sizes in families.values():
            usual = median([*sizes.values()][-_NEWEST:])
            sizes[next(reversed(sizes))] = min(sizes.values())
            costs |= {name: _cost(size / usual) for name, size in sizes.items()}
        return costs

    def trim(self, size: int, tries: Mapping[str, float]) -> None:
        """Evict from whichever family has the most: the most tried for its cost, and then the
        oldest."""
        held: Counter[str] = Counter()
        places = {}
        newest_first, costs = reversed(self.follow_ups), self.costs()
        for name in sorted(newest_first, key=lambda name: (1 + tries.get(name, 0)) * costs[name]):
            held[self.follow_ups[name].family] += 1
            places[name] = held[self.follow_ups[name].family]
        kept, room = 0, _MOST_CHARACTERS
        for name in sorted(places, key=places.__getitem__):
            length = len(self.follow_ups[name].item)
            if kept < size and length <= room:
                kept, room = kept + 1, room - length
            else:
                del self.follow_ups[name]


def _cost(relative_size: float) -> float:
    """A power of two, so that items of about one size stay tied, and the newest wins."""
    return min(max(2.0 ** round(2 * math.log2(relative_size)), 1 / _MOST_COST), _MOST_COST)
