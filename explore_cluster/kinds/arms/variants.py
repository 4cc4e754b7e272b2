"""Choosing which specs an epoch tries, and turning them into items."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from pydantic import BaseModel

from explore_cluster.kinds.arms.catalog import Catalog, Spec
from explore_cluster.kinds.arms.items import Fields, Item
from explore_cluster.kinds.arms.planners.router import Router


class SpecChoice(BaseModel):
    """A spec that an epoch took from the catalog, with its family's gain at the time."""

    spec_id: str
    family: str
    gain: float
    intent: str = ""


def pending_specs(catalog: Catalog, taken: Collection[str]) -> dict[str, list[Spec]]:
    """The specs that are left, by family."""
    pending = defaultdict(list)
    for spec in catalog.specs:
        if spec.spec_id not in taken:
            pending[spec.seed_family].append(spec)
    return dict(pending)


def choose(
    pending: Mapping[str, list[Spec]], seeds: Sequence[Item], router: Router, epoch: int, lanes: int
) -> list[tuple[Spec, Item, float]]:
    """Up to `lanes` specs, at most one of each family, each with its seed and its family's gain."""
    firsts: dict[str, Item] = {}
    for seed in seeds:
        firsts.setdefault(seed.identity.family, seed)
    chosen = []
    for family, gain in router.ranked(pending.keys() & firsts.keys(), epoch)[:lanes]:
        spec = min(pending[family], key=lambda spec: (-(spec.priority or 0), spec.spec_id))
        named = (seed for seed in seeds if seed.identity.item_id == spec.seed_item_id)
        chosen.append((spec, next(named, firsts[family]), gain))
    return chosen


def variant_defaults(spec: Fields, family: str, seed: Item) -> Fields:
    return {
        "item_id": f"variant:{spec['spec_id']}",
        "family": family,
        "is_variant": True,
        "variant_spec": spec,
        "seed_item_id": seed.identity.item_id,
    }
