"""The archive of follow-up items that the adaptive planner can draw. It has a size limit."""

import hashlib
import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from explore_cluster.kinds.arms.items import Fields, Item

_MOST_CHARACTERS = 16 * 2**20


@dataclass(slots=True)
class FollowUp:
    family: str
    item: str
    """JSON, so that a checkpoint need not validate it."""


@dataclass(slots=True)
class Archive:
    follow_ups: dict[str, FollowUp] = field(default_factory=dict)
    """By a digest of the item, oldest first."""

    def add(self, item: Fields, family: str) -> None:
        """Keep an item once. It is of `family`, unless it names another."""
        fields: Fields = {"family": family} | item
        name = hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()[:16]
        fields.setdefault("item_id", f"follow-up:{name}")
        follow_up = FollowUp(Item.read(fields).identity.family, json.dumps(fields))
        self.follow_ups.setdefault(name, follow_up)

    def item(self, name: str) -> Item:
        return Item.read(json.loads(self.follow_ups[name].item))

    def trim(self, size: int, tries: Mapping[str, float]) -> None:
        """Evict the most tried, and then the oldest, from whichever family has the most."""
        held: Counter[str] = Counter()
        places = {}
        newest_first = reversed(self.follow_ups)
        for name in sorted(newest_first, key=lambda name: tries.get(name, 0)):
            held[self.follow_ups[name].family] += 1
            places[name] = held[self.follow_ups[name].family]
        kept, room = 0, _MOST_CHARACTERS
        for name in sorted(places, key=places.__getitem__):
            length = len(self.follow_ups[name].item)
            if kept < size and length <= room:
                kept, room = kept + 1, room - length
            else:
                del self.follow_ups[name]
