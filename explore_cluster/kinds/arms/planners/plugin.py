"""A user's planner, behind the protocol of the built-in ones.

With k epochs in flight, it always sees its calls in one order: `ask` for epoch n comes straight
after `tell` for epoch n − k. A new process is brought up to date by repeating those calls, from the
start or from the planner's last saved state.
"""

import functools
import inspect
import json
import logging
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from explore_cluster.base.errors import InputError
from explore_cluster.base.methods import Method
from explore_cluster.base.plugins import PinnedModules
from explore_cluster.fleet.protocol.code import gather, hashes_of
from explore_cluster.fleet.protocol.data import data_keyword
from explore_cluster.kinds.arms import origins
from explore_cluster.kinds.arms.experiment import Arm
from explore_cluster.kinds.arms.groups import UnitDraft
from explore_cluster.kinds.arms.inheritance import inherited
from explore_cluster.kinds.arms.items import Fields, Item
from explore_cluster.kinds.arms.loading import find_plugin, unknown_option
from explore_cluster.kinds.arms.planners import built_in
from explore_cluster.kinds.arms.planners.archive import Archive
from explore_cluster.kinds.arms.planners.host import ItemResult, PlannerCode
from explore_cluster.kinds.arms.planners.process import PlannerProcess
from explore_cluster.kinds.arms.planners.protocol import Lesson, Planner, Question, Replicate
from explore_cluster.kinds.arms.records import UnitEntry
from explore_cluster.kinds.arms.state import ReplicateState, SavedPlanner
from explore_cluster.runs.tracks import Stop

_FINISHED = Stop(reason="planner_finished", final=True)
_EPOCH_SIZE_WITHOUT_SEEDS = 16
_LEAST_USUAL_TIMEOUT_SECONDS = 60  # A short limit for items is none for a library's import.

log = logging.getLogger(__name__)


class LoadedPlanner:
    """A planner's code, read and checked. Calling it makes the planner of one replicate."""

    takes_variants = False

    def __init__(self, arm: Arm, folder: Path) -> None:
        """It imports the code, and makes no instance. Raises `InputError`."""
        try:
            bundle = gather(folder, {"planner": arm.planner}, (), ())
            with PinnedModules(folder, bundle.origins, bundle.contents).active():
                factory = find_plugin(arm.planner)
            _check_methods(factory)
        except InputError as error:
            raise InputError(f"planner: {arm.planner}: {error}") from None
        if unknown := unknown_option(factory, arm.planner_options):
            raise InputError("planner_options.{}: {}".format(*unknown))
        self.hashes = hashes_of(bundle.code)
        self._code = PlannerCode(
            arm.planner, arm.planner_options, folder, bundle.origins, bundle.contents
        )

    def __call__(self, replicate: Replicate) -> Planner:
        return PluginPlanner(replicate, self._code)


class PluginPlanner(Planner):
    def __init__(self, replicate: Replicate, code: PlannerCode) -> None:
        super().__init__(replicate)
        self._code, self._lead = code, replicate.arm.epochs_in_flight
        self._process: PlannerProcess | None = None
        self._asked = self._told = 0
        self._has_state = self._has_strayed = False
        self._repeated: dict[int, list[Fields]] = {}
        """What it proposed when it was asked again, until it is told of those epochs."""

    def warm_up(self, state: ReplicateState, asked: int, told: int) -> None:
        self._catch_up(state, asked, min(told, max(0, asked + 1 - self._lead)))

    def ask(self, question: Question) -> list[UnitDraft] | Stop:
        epoch = question.epoch
        self._catch_up(question.state, epoch - 1, max(0, epoch - self._lead))
        if not (proposed := self._ask(epoch)):
            return _FINISHED
        self._asked = epoch
        items = [Item.read(fields) for fields in proposed]
        return built_in.sweep(items, [], grouped=self.replicate.adapter.grouped)

    def tell(self, lesson: Lesson) -> None:
        epoch = lesson.epoch
        self._catch_up(lesson.state, lesson.last_asked, epoch - 1)
        self._tell(lesson.state, epoch, lesson.entries)
        # An arm's last tells have no asks between them, which they must have if the run grows.
        if self._has_state and self._asked == epoch + self._lead - 1:
            lesson.state.planner = SavedPlanner(told=epoch, state=self._call("state", None, epoch))

    def close(self) -> None:
        process, self._process = self._process, None
        if process:
            process.close()

    def _catch_up(self, state: ReplicateState, asked: int, told: int) -> None:
        if self._process is None or self._told > told:
            saved = state.planner
            # After a refund, the saved state may have asks that are now to be made again.
            self._start(
                saved if saved and saved.told <= min(told, asked + 1 - self._lead) else None
            )
        while self._asked < asked or self._told < told:
            if self._asked < asked and self._asked < self._told + self._lead:
                self._asked += 1
                self._repeated[self._asked] = self._ask(self._asked)
            else:
                stored = state.stored_epoch(self._told + 1)
                self._tell(state, self._told + 1, self.replicate.history.entries(stored, UnitEntry))

    def _start(self, saved: SavedPlanner | None) -> None:
        self.close()
        replicate = self.replicate
        usual = max(_LEAST_USUAL_TIMEOUT_SECONDS, replicate.experiment.item_timeout_seconds)
        timeout = replicate.arm.planner_timeout_seconds or usual
        self._process = PlannerProcess(self._code.folder, timeout, replicate.while_waiting)
        self._asked = self._told = 0
        where = f"planner {self._code.plugin} of arm {replicate.title}, while it was made,"
        self._has_state = self._process.call("start", self._code, where)
        if saved and self._has_state:
            self._call("restore", saved.state, saved.told)
            self._asked, self._told = saved.told + self._lead - 1, saved.told

    @functools.cached_property
    def _inherited_follow_ups(self) -> list[Fields]:
        """Those that an `adaptive` arm would start with."""
        directory, archive = self.replicate.history.directory, Archive()
        for entry in inherited(directory, directory.read_manifest()):
            for record in entry.records:
                archive.add_offers_of(record)
        archive.trim(self.replicate.arm.archive_size, {})
        return [archive.item(name).fields for name in archive.follow_ups]

    def _ask(self, epoch: int) -> list[Fields]:
        seeds = [seed.fields for seed in self.replicate.list_seeds(epoch)]
        count = self.replicate.arm.epoch_size or len(seeds) or _EPOCH_SIZE_WITHOUT_SEEDS
        seeds += self._inherited_follow_ups
        context = {"seeds": seeds, "epoch": epoch, "seed": self.replicate.seed_of(epoch)}
        proposed: list[Fields] = self._call("ask", {"count": count, **context}, epoch)
        return proposed

    def _tell(self, state: ReplicateState, epoch: int, entries: Iterable[UnitEntry]) -> None:
        results = list(self._results(state.stored_epoch(epoch), entries))
        repeated = self._repeated.pop(epoch, None)
        if repeated is not None and not self._has_strayed and _differ(repeated, results):
            self._has_strayed = True
            log.warning(
                "Arm %s: asked again for epoch %d, %s proposed other items. It is told of those "
                "that ran. To resume exactly, draw its luck from `seed`, or give it state() and "
                "restore().",
                *(self.replicate.title, epoch, self._code.plugin),
            )
        self._call("tell", results, epoch)
        self._told = epoch

    def _results(self, stored_epoch: int, entries: Iterable[UnitEntry]) -> Iterator[ItemResult]:
        replicate = self.replicate
        for position, entry in enumerate(entries):
            unit = origins.UnitId(replicate.arm_key, replicate.number, stored_epoch, position)
            rows = list(origins.exported(unit, entry))
            if (job := origins.job_of(replicate.history.directory, entry)) is None:
                yield ItemResult(entry.refused_item or {}, rows)
                continue
            owners = [origins.member_of(job, record) for record in entry.records]
            for member in job.members:
                own = [row for row, owner in zip(rows, owners, strict=True) if owner is member]
                yield ItemResult(member.item, own or rows[:1])  # Else its whole group failed.

    def _call(self, name: str, argument: object, epoch: int) -> Any:
        assert self._process is not None
        where = f"{self._code.plugin}.{name} (arm {self.replicate.title}, epoch {epoch})"
        return self._process.call(name, argument, where)


def _differ(items: Sequence[Fields], results: Sequence[ItemResult]) -> bool:
    """In any order, as episode groups change it."""
    ran = [result.item for result in results]
    first, second = (sorted(json.dumps(i, sort_keys=True) for i in each) for each in (items, ran))
    return first != second


def _check_methods(factory: Any) -> None:
    if not callable(factory):
        raise InputError("it cannot be called; name a class")
    if not inspect.isclass(factory):
        return
    methods = {name: getattr(factory, name, None) for name in ("ask", "tell", "state", "restore")}
    if not callable(methods["ask"]):
        raise InputError("it has no method ask; add one")
    if callable(methods["restore"]) and not callable(methods["state"]):
        raise InputError("it has restore but no method state; a checkpoint needs both")
    for name in (name for name, method in methods.items() if inspect.iscoroutinefunction(method)):
        raise InputError(f"{name} is async; make it a plain method that calls asyncio.run")
    if inspect.isfunction(ask := inspect.getattr_static(factory, "ask")):
        offered = ("seeds", "epoch", "seed", *data_keyword())
        try:
            Method(ask).check(2, offered)
        except TypeError as error:
            raise InputError(
                f"ask cannot be called: {error}; it gets a count, and the keywords on offer are "
                + ", ".join(offered)
            ) from None
