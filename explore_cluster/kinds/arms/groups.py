"""Drafts of units, and the sorting of an epoch's items into episode groups."""

from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import dataclass

from explore_cluster.kinds.arms.items import Item, text_of
from explore_cluster.kinds.arms.records import Record


@dataclass(slots=True)
class UnitDraft:
    """A planned entry of an epoch: an item or an episode group to run, or an invalid item's
    error."""

    members: list[Item]
    refusal: Record | None = None
    priority: float = 0


def alone(item: Item) -> UnitDraft:
    """A draft of one item by itself, or of its error record if it is invalid."""
    if item.flaw is None:
        return UnitDraft([item])
    kind = type(item.compile_error).__name__ if item.compile_error else "ValueError"
    return UnitDraft([item], Record.of_error(item.identity, kind, item.flaw[:240]))


def form_groups(listed: Sequence[Item], compiled: Sequence[Item]) -> list[UnitDraft]:
    """A group for each valid seed and its variants, in the seed's place. Invalid items stand alone.

    An item's own `is_variant` says whether it is a seed, so an adapter may list variants too.
    """
    items = [*listed, *compiled]
    seed_ids = Counter(_id(item) for item in items if not item.identity.is_variant)
    places = {
        place: _seed_draft(item, seed_ids)
        for place, item in enumerate(items)
        if not item.identity.is_variant
    }
    groups = {_id(draft.members[0]): draft for draft in places.values() if not draft.refusal}
    taken = set(seed_ids)
    for place, item in enumerate(items):
        if item.identity.is_variant:
            if refused := _refuse_variant(item, taken, groups):
                places[place] = refused
            else:
                groups[_seed_id(item)].members.append(item)
            taken.add(_id(item))
    return [places[place] for place in sorted(places)]


def _seed_draft(seed: Item, seed_ids: Counter[str]) -> UnitDraft:
    if not _id(seed):
        return _invalid(seed, "a seed needs an item_id that is not blank")
    if seed_ids[_id(seed)] > 1:
        return _invalid(seed, f"more than one seed has the item_id {_id(seed)!r}")
    return alone(seed)


def _refuse_variant(variant: Item, taken: set[str], seeds: Container[str]) -> UnitDraft | None:
    if variant.flaw is not None:
        return alone(variant)
    if not _id(variant):
        return _invalid(variant, "a variant needs an item_id that is not blank")
    if _id(variant) in taken:
        return _invalid(variant, f"another item already has the item_id {_id(variant)!r}")
    if (seed := _seed_id(variant)) not in seeds:
        return _invalid(variant, f"its seed_item_id {seed!r} is not that of one valid seed")
    return None


def _id(item: Item) -> str:
    return item.identity.item_id.strip()


def _seed_id(variant: Item) -> str:
    return text_of(variant.fields.get("seed_item_id")).strip()


def _invalid(item: Item, why: str) -> UnitDraft:
    refusal = Record.of_error(item.identity, "ValueError", why[:240])
    refusal.episode_stage, refusal.prefix_reused = "group_validation", False
    return UnitDraft([item], refusal)
