"""The three planners: from an epoch's seeds and variants to its drafts, in fold order."""

from collections.abc import Sequence

from explore_cluster.kinds.arms.groups import UnitDraft, alone, form_groups
from explore_cluster.kinds.arms.items import Item
from explore_cluster.kinds.arms.planners.adaptive import Adaptive, Draw, seed_sources
from explore_cluster.kinds.arms.planners.router import Router


def sweep(seeds: Sequence[Item], variants: Sequence[Item], *, grouped: bool) -> list[UnitDraft]:
    """The `sweep` planner: every item once, in the order in which it was listed."""
    return (
        form_groups(seeds, variants) if grouped else [alone(item) for item in (*seeds, *variants)]
    )


def route(
    seeds: Sequence[Item], variants: Sequence[Item], router: Router, *, grouped: bool
) -> list[UnitDraft]:
    """The `router` planner: a sweep whose most promising families get the highest priority."""
    seen: set[str] = set()
    firsts: list[Item] = []
    repeats: list[Item] = []
    for seed in seeds:
        (repeats if seed.identity.item_id in seen else firsts).append(seed)
        seen.add(seed.identity.item_id)
    drafts = sweep(firsts + repeats, variants, grouped=grouped)
    for draft in drafts:
        draft.priority = router.routing_value(draft.members[0].identity.family)
    return drafts


def adapt(
    seeds: Sequence[Item],
    variants: Sequence[Item],
    adaptive: Adaptive,
    *,
    size: int,
    pending: Sequence[Draw],
    grouped: bool,
) -> tuple[list[UnitDraft], list[Draw]]:
    """The `adaptive` planner. Draws fill what the variants leave of `size` units.

    It returns the drafts, and the draw behind each.
    """
    listed = sweep(seeds, variants, grouped=grouped)
    valid = [d.members[0] for d in listed if not (d.refusal or d.members[0].compiled)]
    fixed = [d for d in listed if d.refusal or d.members[0].compiled or len(d.members) > 1]
    room = max(0, size - sum(draft.refusal is None for draft in fixed))
    drawn = adaptive.draw(valid, room, pending)
    drafts = [alone(item) for _, item in drawn] + fixed
    undrawn = [Draw("", draft.members[0].identity.family) for draft in fixed]
    return drafts, [draw for draw, _ in drawn] + undrawn


def listed_sources(seeds: Sequence[Item]) -> list[Draw]:
    return list(seed_sources(seeds))
