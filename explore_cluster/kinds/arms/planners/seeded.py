"""The built-in planners, which work from the adapter's seeds and the catalog's variants."""

import logging
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from explore_cluster.base.errors import describe, short_message
from explore_cluster.kinds.arms import status_files, stopping, variants
from explore_cluster.kinds.arms.catalog import Catalog, Spec
from explore_cluster.kinds.arms.groups import UnitDraft
from explore_cluster.kinds.arms.items import Item, text_of
from explore_cluster.kinds.arms.planners import built_in
from explore_cluster.kinds.arms.planners.adaptive import Draw
from explore_cluster.kinds.arms.planners.protocol import Lesson, Planner, Question, Replicate
from explore_cluster.kinds.arms.records import UnitEntry
from explore_cluster.kinds.arms.state import EpochNotes, ReplicateState, SeedSketch
from explore_cluster.runs.tracks import Stop

_LONGEST_SEED_TEXT = 2000

log = logging.getLogger(__name__)


class SweepPlanner(Planner):
    runs_every_seed = True

    def ask(self, question: Question) -> list[UnitDraft] | Stop:
        if not (seeds := self.replicate.list_seeds(question.epoch)):
            return stopping.NO_SEEDS
        if question.skipped is not None and not (seeds := _among(seeds, question.skipped)):
            return stopping.MAX_EPOCHS
        return self._drafts(seeds, question)

    def _drafts(self, seeds: list[Item], question: Question) -> list[UnitDraft]:
        return built_in.sweep(seeds, [], grouped=self.replicate.adapter.grouped)


class RouterPlanner(SweepPlanner):
    takes_variants = True

    def __init__(self, replicate: Replicate) -> None:
        super().__init__(replicate)
        self._families: dict[str, SeedSketch] = {}
        self._seedless: set[str] = set()

    def tell(self, lesson: Lesson) -> None:
        lesson.state.router.learn(lesson.samples)
        lesson.state.taken_specs += (choice.spec_id for choice in lesson.notes.choices)
        status_files.sample_keys(lesson.state.sample_keys, lesson.entries)
        self._families = lesson.notes.families

    def announce(self, state: ReplicateState, epoch: int) -> None:
        self.replicate.status_files.post("router_state", {"epoch": epoch, **dict(state.router)})
        self._post_frontier(state, epoch, self._families)

    def _drafts(self, seeds: list[Item], question: Question) -> list[UnitDraft]:
        items, grouped = self._variants(seeds, question), self.replicate.adapter.grouped
        return built_in.route(seeds, items, question.state.router, grouped=grouped)

    def _variants(self, seeds: list[Item], question: Question) -> list[Item]:
        """The epoch's variants. A spec that does not compile becomes an item with a `flaw`."""
        state, notes, watched = question.state, question.notes, self.replicate.catalog
        for seed in seeds:
            if seed.identity.family not in notes.families:
                text = text_of(seed.fields.get("text"))[:_LONGEST_SEED_TEXT]
                notes.families[seed.identity.family] = SeedSketch(
                    item_id=seed.identity.item_id, text=text
                )
        if question.epoch == 1:
            self._post_frontier(state, 0, notes.families)
        if watched is None:
            return []
        catalog = watched.current()
        in_flight = (choice.spec_id for each in question.earlier for choice in each.choices)
        pending = variants.pending_specs(catalog, {*state.taken_specs, *in_flight})
        notes.warnings += filter(None, [watched.problem])
        for family in sorted(pending.keys() - notes.families.keys() - self._seedless):
            self._seedless.add(family)
            waiting = pending[family][0].spec_id
            self._warn(notes, f'spec "{waiting}" waits, as no seed has its family "{family}"')
        items, lanes = [], self.replicate.arm.frontier_max_lanes
        for spec, seed, gain in variants.choose(
            pending, seeds, state.router, question.epoch, lanes
        ):
            intent = text_of(catalog.written[spec.spec_id].get("intent"))[:_LONGEST_SEED_TEXT]
            notes.choices.append(
                variants.SpecChoice(
                    spec_id=spec.spec_id, family=spec.seed_family, gain=gain, intent=intent
                )
            )
            if spec.seed_item_id and spec.seed_item_id != seed.identity.item_id:
                self._warn(
                    notes,
                    f'spec "{spec.spec_id}" names the seed "{spec.seed_item_id}", which is not '
                    f'listed, so it is compiled against "{seed.identity.item_id}"',
                )
            items.append(self._compile(catalog, spec, seed))
        return items

    def _warn(self, notes: EpochNotes, warning: str) -> None:
        notes.warnings.append(warning)
        log.warning("Arm %s: %s.", self.replicate.title, warning)

    def _compile(self, catalog: Catalog, spec: Spec, seed: Item) -> Item:
        written = catalog.written[spec.spec_id]
        defaults = variants.variant_defaults(written, spec.seed_family, seed)
        try:
            item = Item.read({**defaults, **self.replicate.adapter.compile(written, seed)})
            if item.flaw:
                raise ValueError(item.flaw)
        except (Exception, SystemExit) as error:
            title, why = self.replicate.title, describe(error)
            log.warning('Arm %s: spec "%s" did not compile: %s', title, spec.spec_id, why)
            return replace(Item.read(defaults), flaw=short_message(error), compile_error=error)
        return replace(item, compiled=True)

    def _post_frontier(
        self, state: ReplicateState, epoch: int, families: dict[str, SeedSketch]
    ) -> None:
        watched = self.replicate.catalog
        catalog = watched.current() if watched else Catalog.empty()
        pending = variants.pending_specs(catalog, set(state.taken_specs))
        requests = status_files.frontier_requests(state, epoch, families, pending, watched)
        self.replicate.status_files.post("frontier_requests", requests)


class AdaptivePlanner(RouterPlanner):
    """It chooses variants as the router does."""

    runs_every_seed = False

    def inherit(self, state: ReplicateState, entries: Iterable[UnitEntry]) -> None:
        undrawn = ((Draw("", entry.records[0].family), entry.records) for entry in entries)
        state.adaptive.learn(0, undrawn, self.replicate.arm.archive_size)

    def tell(self, lesson: Lesson) -> None:
        super().tell(lesson)
        adaptive, notes = lesson.state.adaptive, lesson.notes
        results = zip(notes.draws, (entry.records for entry in lesson.entries), strict=False)
        adaptive.learn(lesson.epoch, results, self.replicate.arm.archive_size)
        adaptive.forget_all_but(notes.sources)

    def _drafts(self, seeds: list[Item], question: Question) -> list[UnitDraft]:
        question.notes.sources = built_in.listed_sources(seeds)
        drafts, question.notes.draws = built_in.adapt(
            seeds,
            self._variants(seeds, question),
            question.state.adaptive,
            size=self.replicate.arm.epoch_size or len(seeds),
            pending=[draw for each in question.earlier for draw in each.draws],
            grouped=self.replicate.adapter.grouped,
        )
        return drafts


BUILT_IN: dict[str, type[Planner]] = {
    "sweep": SweepPlanner,
    "router": RouterPlanner,
    "adaptive": AdaptivePlanner,
}


def _among(seeds: list[Item], ids: Counter[str]) -> list[Item]:
    left, owed = ids.copy(), []
    for seed in seeds:
        if left[seed.identity.item_id] > 0:
            left[seed.identity.item_id] -= 1
            owed.append(seed)
    return owed
