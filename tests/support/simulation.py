"""An arm with no fleet: the real planner and ledger, with the adapter called in this process."""

from collections import Counter

from explore_cluster.base.seeds import derived_seed
from explore_cluster.kinds.arms.items import Item
from explore_cluster.kinds.arms.ledger import MemoryLedger, credit
from explore_cluster.kinds.arms.planners import built_in
from explore_cluster.kinds.arms.planners.adaptive import Adaptive
from explore_cluster.kinds.arms.records import UnitEntry
from explore_workers.adapter.reading import read_records


class Simulation:
    """`execute(item, epoch=, seed=)` returns what an adapter would."""

    def __init__(self, seeds, execute, planner="adaptive", *, replicate=0, size=None, archive=256):
        self.seeds, self.adaptive, self.epochs = seeds, Adaptive(), []
        self._execute, self._planner, self._replicate = execute, planner, replicate
        self._size, self._archive, self._ledger = size, archive, MemoryLedger()

    @property
    def novelty(self):
        return sum(record.novel_value for records in self.epochs for record in records)

    def run(self, epochs):
        seeds = [Item.read(seed) for seed in self.seeds]
        for _ in range(epochs):
            if self._planner == "sweep":
                self._fold(built_in.sweep(seeds, [], grouped=False))
                continue
            drafts, draws = built_in.adapt(
                seeds, [], self.adaptive, size=self._size or len(seeds), pending=[], grouped=False
            )
            results = zip(draws, (entry.records for entry in self._fold(drafts)), strict=True)
            self.adaptive.learn(len(self.epochs), results, self._archive)
            self.adaptive.forget_all_but(built_in.listed_sources(seeds))
        return self

    def _fold(self, drafts):
        epoch, repeats, entries = len(self.epochs) + 1, Counter(), []
        for (item,) in (draft.members for draft in drafts):
            name = item.identity.item_id
            seed = derived_seed(0, self._replicate, epoch, name, repeats[name])
            repeats[name] += 1
            returned = self._execute(item.fields, epoch=epoch, seed=seed)
            entries.append(UnitEntry(records=read_records(returned, item.identity, 1, str)))
        credit(self._ledger, epoch, entries)
        self.epochs.append([record for entry in entries for record in entry.records])
        return entries
